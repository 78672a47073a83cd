"""The XML format 'CVAT for images'."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from trainable.data.reading.diagnostics import LabelFormatError
from trainable.data.reading.documents import load_xml
from trainable.data.reading.formats import register_reader
from trainable.data.reading.labels import (
    Labels,
    PointAnnotation,
    describe_ignored_shapes,
    parse_image_size,
)


@register_reader("cvat", suffixes=[".xml"], detect=lambda path: load_xml(path).tag == "annotations")
def read_cvat(path: Path) -> list[Labels]:
    """Return each image's points, and the mean of each skeleton's joints."""
    root = load_xml(path)
    if root.find("image") is None or root.find("track") is not None:
        raise LabelFormatError("is not in the format 'CVAT for images'; export the task in that format")
    return [_read_image(path, image) for image in root.findall("image")]


def _read_image(path: Path, image: ElementTree.Element) -> Labels:
    annotations = [
        PointAnnotation(x, y, shape.get("label", ""))
        for shape in image.findall("points")
        for x, y in _parse_points(shape)
    ]
    for skeleton in image.findall("skeleton"):
        if joints := [joint for shape in skeleton.findall("points") for joint in _parse_points(shape)]:
            x, y = np.mean(joints, axis=0)
            annotations.append(PointAnnotation(x, y, skeleton.get("label", "")))
    return Labels.from_annotations(
        path,
        annotations,
        image=image.attrib["name"],
        subset=image.get("subset", ""),
        size=parse_image_size(image.get("width"), image.get("height")),
        warning=describe_ignored_shapes(sum(shape.tag not in ("points", "skeleton", "tag") for shape in image)),
    )


def _parse_points(shape: ElementTree.Element) -> list[tuple[float, float]]:
    if shape.get("outside") == "1":
        return []
    pairs = (pair.split(",") for pair in shape.attrib["points"].split(";") if pair.strip())
    return [(float(x), float(y)) for x, y in pairs]
