"""The VGG Image Annotator (VIA 1 and 2): JSON exports, saved projects and CSV exports."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

from trainable.data.reading.delimited.columns import find_columns
from trainable.data.reading.delimited.records import find_header, iter_records
from trainable.data.reading.documents import get_first_object, load_json
from trainable.data.reading.formats import register_reader
from trainable.data.reading.labels import Labels, PointAnnotation, describe_ignored_shapes, normalize_name


def _is_via_json(path: Path) -> bool:
    content = get_first_object(path)
    first_value = next(iter(content.values()), None)
    return "_via_img_metadata" in content or (isinstance(first_value, dict) and "regions" in first_value)


@register_reader("via", suffixes=[".json"], detect=_is_via_json)
def read_via(path: Path) -> list[Labels]:
    """Return the point regions of each image."""
    content = load_json(path)
    file_labels = []
    for image in content.get("_via_img_metadata", content).values():
        regions = image["regions"].values() if isinstance(image["regions"], dict) else image["regions"]  # VIA 1
        pairs = [(region["shape_attributes"], region.get("region_attributes") or {}) for region in regions]
        file_labels.append(_build_labels(path, image["filename"], pairs))
    return file_labels


@register_reader("via_csv", suffixes=[".csv"], detect=lambda path: bool(find_header(path, "region_shape_attributes")))
def read_via_csv(path: Path) -> list[Labels]:
    """Return the point regions of each image. An image without regions has one row with an empty shape."""
    images: dict[str, list[Any]] = defaultdict(list)
    for record in iter_records(path, "region_shape_attributes"):
        regions = images[record.get("filename") or record["#filename"]]
        if shape := json.loads(record["region_shape_attributes"] or "{}"):
            regions.append((shape, json.loads(record.get("region_attributes") or "{}")))
    return [_build_labels(path, image, regions) for image, regions in images.items()]


def _build_labels(path: Path, image: str, regions: list[tuple[dict[str, Any], dict[str, Any]]]) -> Labels:
    annotations = [
        PointAnnotation(shape["cx"], shape["cy"], _get_class_name(attributes))
        for shape, attributes in regions
        if normalize_name(shape["name"]) == "point"
    ]
    warning = describe_ignored_shapes(len(regions) - len(annotations))
    return Labels.from_annotations(path, annotations, image=image, warning=warning)


def _get_class_name(attributes: dict[str, Any]) -> str:
    """Return the attribute that is named like a class column, or else the only attribute."""
    values = list(attributes.values())
    indices = find_columns(list(attributes)).get("class", [0] if len(values) == 1 else [])
    value = values[indices[0]] if indices else ""
    return ", ".join(value) if isinstance(value, dict) else value  # checkboxes are a dict
