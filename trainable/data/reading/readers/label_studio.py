"""Label Studio's exports: full JSON, JSON-MIN and CSV. Coordinates are percentages of the image's size."""

import json
import re
from collections import defaultdict
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from trainable.data.reading.delimited.columns import extract_image_name
from trainable.data.reading.delimited.records import find_header, iter_records
from trainable.data.reading.documents import get_first_object, load_json
from trainable.data.reading.formats import register_reader
from trainable.data.reading.labels import Labels, PointAnnotation, describe_ignored_shapes, parse_image_size

_BOX_KEYS = {"height", "points", "rle", "radiusX"}  # of rectangles, polygons, brushes and ellipses


@register_reader(
    "label_studio", suffixes=[".json"], detect=lambda path: {"data", "annotations"} <= get_first_object(path).keys()
)
def read_label_studio(path: Path) -> list[Labels]:
    """Return the keypoints of each annotated task. A skipped or unopened task is an image without labels."""
    content = load_json(path)
    file_labels = []
    for task in content if isinstance(content, list) else [content]:
        if annotations := [annotation for annotation in task["annotations"] if not annotation.get("was_cancelled")]:
            results = _select_annotation(annotations)["result"]
            regions = [result for result in results if "original_width" in result or "keypoint" in result["type"]]
            # With separate <KeyPoint> and <Labels> controls, a point's class is a second result with the same id.
            classes = {region.get("id"): region["value"]["labels"] for region in regions if region["type"] == "labels"}
            keypoints = [
                {"labels": classes.get(region.get("id"))} | region | region["value"]
                for region in regions
                if region["type"] in ("keypointlabels", "keypoint")
            ]
            ignored_count = len(regions) - len(keypoints) - len(classes)
            file_labels.append(_build_labels(path, task["data"], keypoints, ignored_count, len(annotations)))
    return file_labels


@register_reader("label_studio_min", suffixes=[".json"], detect=lambda path: "annotation_id" in get_first_object(path))
def read_label_studio_min(path: Path) -> list[Labels]:
    """Return the keypoints of a JSON-MIN export, which has one record for each annotation."""
    return _read_records(path, load_json(path))


@register_reader(
    "label_studio_csv",
    suffixes=[".csv", ".tsv"],
    detect=lambda path: bool(find_header(path, "annotation_id") and find_header(path, "lead_time")),
)
def read_label_studio_csv(path: Path) -> list[Labels]:
    """Return the keypoints of a CSV or TSV export, whose cells contain the regions as JSON."""
    rows = list(iter_records(path, "annotation_id"))
    json_columns = {name for row in rows for name, cell in row.items() if cell.startswith("[{")}
    records = [row | {name: json.loads(row[name] or "[]") for name in json_columns} for row in rows]
    return _read_records(path, records)


def _read_records(path: Path, records: list[dict[str, Any]]) -> list[Labels]:
    tasks = defaultdict(list)
    for record in records:
        if record.get("annotation_id") not in (None, ""):
            tasks[_get_image_name(record)].append(record)
    file_labels = []
    for annotations in tasks.values():
        record = _select_annotation(annotations)
        regions = [
            region
            for value in record.values()
            if isinstance(value, list)
            for region in value
            if isinstance(region, dict) and "original_width" in region
        ]
        points = [region for region in regions if "x" in region and not _BOX_KEYS & region.keys()]
        # A separate <Labels> control repeats each keypoint, with its class.
        classified = {(point["x"], point["y"]) for point in points if "labels" in point}
        keypoints = [point for point in points if "labels" in point or (point["x"], point["y"]) not in classified]
        file_labels.append(_build_labels(path, record, keypoints, len(regions) - len(points), len(annotations)))
    return file_labels


def _select_annotation(annotations: list[dict[str, Any]]) -> dict[str, Any]:
    return max(annotations, key=lambda item: (bool(item.get("ground_truth")), item.get("updated_at") or ""))


def _get_image_name(data: dict[str, Any]) -> str:
    # Local storage serves ?d=NAME, and cloud storage signs its URLs.
    names = {key: unquote(re.sub(r"^.*\?d=|\?.*$", "", url)) for key, url in data.items() if isinstance(url, str)}
    return names.get("image") or next(filter(extract_image_name, names.values()), next(iter(names.values()), ""))


def _build_labels(
    path: Path, data: dict[str, Any], keypoints: list[dict[str, Any]], ignored_count: int, annotation_count: int
) -> Labels:
    annotations = [
        PointAnnotation(
            float(keypoint["x"]) * float(keypoint["original_width"]) / 100,
            float(keypoint["y"]) * float(keypoint["original_height"]) / 100,
            (keypoint.get("keypointlabels") or keypoint.get("labels") or [""])[0],
        )
        for keypoint in keypoints
    ]
    warnings = [describe_ignored_shapes(ignored_count)]
    if annotation_count > 1:
        warnings.append(f"of {annotation_count} annotations, only the ground truth or else the latest is used")
    size = parse_image_size(keypoints[0]["original_width"], keypoints[0]["original_height"]) if keypoints else None
    warning = "; ".join(filter(None, warnings))
    return Labels.from_annotations(path, annotations, image=_get_image_name(data), size=size, warning=warning)
