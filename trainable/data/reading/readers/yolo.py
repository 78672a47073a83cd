"""YOLO text files: one row for each object, with a class index and coordinates from 0 to 1."""

import os
import re
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from trainable.data.reading.diagnostics import LabelFormatError
from trainable.data.reading.documents import ENCODING, iter_lines, read_top_lines
from trainable.data.reading.formats import register_reader
from trainable.data.reading.labels import (
    CoordinateUnit,
    Labels,
    PointAnnotation,
)
from trainable.storage.hashing import get_file_version

YOLO_YAML_NAMES = ("data.yaml", "dataset.yaml", "data.yml")
_DESCRIPTION_NAMES = (*YOLO_YAML_NAMES, "classes.txt", "obj.names")
_DESCRIPTION_DEPTH = 3  # labels/train/a.txt is described by data.yaml two directories above its own


class _Description(NamedTuple):
    class_names: dict[int, str]
    keypoint_shape: tuple[int, int] | None = None  # (keypoints per object, values per keypoint)
    is_yaml: bool = False


def _is_yolo(path: Path) -> bool:
    rows = [line.split() for line in read_top_lines(path) if not line.startswith("#")]
    first_row = rows[0] if rows else []
    return (
        len(first_row) >= 5
        and all(re.fullmatch(r"-?[\d.]+(e[-+]?\d+)?", cell, re.IGNORECASE) for cell in first_row)
        and float(first_row[0]).is_integer()
        and all(-0.1 <= float(cell) <= 1.1 for cell in first_row[1:5])
    )


@register_reader("yolo", suffixes=[".txt"], detect=_is_yolo)
def read_yolo(path: Path) -> list[Labels]:
    """Return each object's only keypoint, or else the center of its box or polygon."""
    description = _find_description(path)
    annotations, lines = [], []
    for line, text in enumerate(iter_lines(path), 1):
        if not text.strip() or text.startswith("#"):
            continue
        try:
            class_index, *values = map(float, text.split())
            x, y = _locate_object(values, description)
        except ValueError as error:
            raise LabelFormatError((line, f"is not a YOLO row (class x y width height): {error}")) from None
        annotations.append(PointAnnotation(x, y, description.class_names.get(int(class_index), str(int(class_index)))))
        lines.append(line)
    return [Labels.from_annotations(path, annotations, lines=lines, unit=CoordinateUnit.RELATIVE)]


def _locate_object(values: list[float], description: _Description) -> tuple[float, float]:
    if len(values) < 4 or not all(-0.1 <= value <= 1.1 for value in values[:4]):
        raise ValueError("expected four coordinates from 0 to 1")
    if len(values) <= 5:  # a box, possibly with a confidence
        return values[0], values[1]
    shape = description.keypoint_shape or ((1, 3) if len(values) == 7 and values[6] in (0, 1, 2) else None)
    if shape and len(values) == 4 + shape[0] * shape[1]:
        is_visible = values[6] > 0 if shape[1] == 3 else any(values[4:6])
        return (values[4], values[5]) if shape[0] == 1 and is_visible else (values[0], values[1])
    if description.is_yaml and not shape and len(values) % 2 == 0:
        return (min(values[::2]) + max(values[::2])) / 2, (min(values[1::2]) + max(values[1::2])) / 2
    raise ValueError(f"{len(values)} coordinates may be a polygon or keypoints; state kpt_shape, if any, in data.yaml")


def _find_description(path: Path) -> _Description:
    candidates = [
        file
        for name in _DESCRIPTION_NAMES
        for directory in path.parents[:_DESCRIPTION_DEPTH]
        if os.path.exists(file := f"{directory}/{name}")
    ]
    return _read_description(candidates[0], get_file_version(candidates[0])) if candidates else _Description({})


@lru_cache(maxsize=8)
def _read_description(file: str, version: tuple) -> _Description:
    """``version`` only invalidates the cache."""
    text = Path(file).read_text(encoding=ENCODING)
    if not file.endswith((".yaml", ".yml")):
        return _Description(dict(enumerate(map(str.strip, text.strip().splitlines()))))
    import yaml

    try:
        content = yaml.safe_load(text) or {}
    except yaml.YAMLError as error:
        raise LabelFormatError(f"its {Path(file).name} is not valid YAML: {error}") from None
    names = content.get("names") or {}
    class_names = {
        int(index): str(name) for index, name in (names.items() if isinstance(names, dict) else enumerate(names))
    }
    keypoint_count, value_count = content.get("kpt_shape") or (0, 0)
    return _Description(class_names, (keypoint_count, value_count) if keypoint_count else None, is_yaml=True)
