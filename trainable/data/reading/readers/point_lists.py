"""JSON lists of points: plain ones, CCLabeler's, and FSC-147's object keyed by image name."""

import json
from collections import defaultdict
from functools import lru_cache
from pathlib import Path
from typing import Any

from trainable.data.reading.delimited.columns import extract_image_name, find_columns
from trainable.data.reading.diagnostics import LabelFormatError
from trainable.data.reading.documents import get_first_object, load_json
from trainable.data.reading.formats import register_reader
from trainable.data.reading.labels import (
    Labels,
    PointAnnotation,
    annotate_box_center,
    check_point_count,
)

_CORNER_KEYS = ("sx", "sy", "ex", "ey")


def _is_cclabeler(path: Path) -> bool:
    """NWPU-Crowd has the same keys, but its boxes are lists and describe the same objects as its points."""
    boxes = get_first_object(path).get("boxes")
    return isinstance(boxes, list) and any(isinstance(box, dict) and "sx" in box for box in boxes[:1])


@register_reader("cclabeler", suffixes=[".json"], detect=_is_cclabeler)
def read_cclabeler(path: Path) -> list[Labels]:
    """Return the points and the box centers: in CCLabeler, each object is one or the other."""
    content = load_json(path)
    annotations = [PointAnnotation(point["x"], point["y"]) for point in content.get("points") or []]
    annotations += [annotate_box_center(*(box[key] for key in _CORNER_KEYS)) for box in content["boxes"]]
    if int(content.get("human_num", len(annotations))) != len(annotations):
        raise LabelFormatError(f"has human_num={content['human_num']}, but {len(annotations)} points and boxes")
    return [Labels.from_annotations(path, annotations)]


def _is_keyed_by_image(path: Path) -> bool:
    return bool(extract_image_name(next(iter(get_first_object(path)), "").strip()))


@register_reader("fsc147", suffixes=[".json"], detect=_is_keyed_by_image)
def read_keyed_points(path: Path) -> list[Labels]:
    """Return the labels in ``{"a.jpg": {"points": [...]}}`` or ``{"a.jpg": [...]}``."""
    return [
        labels
        for image, value in load_json(path).items()
        for labels in _read_points(path, value["points"] if isinstance(value, dict) else value, image)
    ]


@register_reader("json", suffixes=[".json"])
def read_point_list(path: Path) -> list[Labels]:
    """Return the labels in a list of points, at the top level or under the key ``points``."""
    content = load_json(path)
    if isinstance(content, dict):
        content = next((value for key, value in content.items() if key.lower() == "points"), None)
    if not isinstance(content, list):
        raise LabelFormatError('is not a list of points, {"points": [...]}, or the JSON export of a supported tool')
    return _read_points(path, content)


def _read_points(path: Path, points: list[Any], image: str = "") -> list[Labels]:
    """Read items that are [x, y], or objects with the keys that a table has as columns."""
    if len(points) == 2 and all(isinstance(value, int | float) for value in points):
        points = [points]  # MATLAB writes a single point without the outer list
    if points and isinstance(points[0], list):
        check_point_count(len(points))
    groups: dict[tuple[str, str], list[PointAnnotation]] = defaultdict(list)
    for number, point in enumerate(points, 1):
        fields: dict[str, Any] = {}
        if isinstance(point, dict):
            fields = {role: point[key] for role, key in _find_keys(tuple(point)).items()}
        elif isinstance(point, list) and len(point) in (2, 3):
            fields = {"x": point[0], "y": point[1]}
        if any(fields.get(axis) is None or isinstance(fields[axis], bool) for axis in "xy"):
            raise LabelFormatError(
                f'point {number} is {json.dumps(point)[:60]}; expected [x, y] or {{"x": ..., "y": ...}}'
            )
        if fields.get("width") and fields.get("height"):
            raise LabelFormatError(
                f"point {number} has a width and a height, so x and y may be a box's corner; "
                "name the center's keys center_x and center_y"
            )
        class_name = "" if fields.get("class") is None else fields["class"]
        key = str(fields.get("image") or image), str(fields.get("split") or "")
        groups[key].append(PointAnnotation(fields["x"], fields["y"], class_name))
    return [
        Labels.from_annotations(path, annotations, image=name, subset=subset)
        for (name, subset), annotations in (groups or {(image, ""): []}).items()
    ]


@lru_cache(maxsize=64)
def _find_keys(keys: tuple[str, ...]) -> dict[str, str]:
    return {role: keys[indices[0]] for role, indices in find_columns(keys).items()}
