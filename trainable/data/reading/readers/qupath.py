"""GeoJSON in pixel coordinates, as QuPath exports it."""

from pathlib import Path

import numpy as np

from trainable.data.reading.diagnostics import LabelFormatError
from trainable.data.reading.documents import get_first_object, load_json
from trainable.data.reading.formats import register_reader
from trainable.data.reading.labels import (
    Labels,
    PointAnnotation,
    annotate_box_center,
    describe_ignored_shapes,
)


def _is_geojson(path: Path) -> bool:
    return path.suffix.lower() == ".geojson" or get_first_object(path).get("type") in ("Feature", "FeatureCollection")


@register_reader("geojson", suffixes=[".geojson", ".json"], detect=_is_geojson)
def read_geojson(path: Path) -> list[Labels]:
    """Return each Point and MultiPoint, and the center of each detected cell. Region annotations are not counted."""
    content = load_json(path)
    if isinstance(content, dict) and "crs" in content:
        raise LabelFormatError("has map coordinates (a crs); convert them to the image's pixels")
    annotations, ignored_count = [], 0
    for feature in content if isinstance(content, list) else content.get("features", [content]):
        geometry, properties = feature["geometry"], feature.get("properties") or {}
        classification = properties.get("classification") or {}
        if isinstance(classification, dict):
            classification = classification.get("name") or ": ".join(classification.get("names", []))
        kind, coordinates = geometry["type"].lower(), geometry.get("coordinates")
        if kind in ("point", "multipoint"):
            points = [coordinates] if kind == "point" else coordinates
            annotations += [PointAnnotation(point[0], point[1], classification) for point in points]
        elif kind == "polygon" and properties.get("objectType", properties.get("object_type")) in ("cell", "detection"):
            outline = np.array(coordinates[0], dtype=float)[:, :2]
            (left, top), (right, bottom) = outline.min(axis=0), outline.max(axis=0)
            annotations.append(annotate_box_center(left, top, right, bottom, classification))
        else:
            ignored_count += 1
    return [Labels.from_annotations(path, annotations, warning=describe_ignored_shapes(ignored_count))]
