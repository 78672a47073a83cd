"""COCO JSON. An object counts at its only keypoint, or else at the center of its box."""

from pathlib import Path
from typing import Any

import numpy as np

from trainable.data.reading.diagnostics import LabelFormatError
from trainable.data.reading.documents import get_first_object, load_json
from trainable.data.reading.formats import register_reader
from trainable.data.reading.labels import (
    Labels,
    PointAnnotation,
    parse_image_size,
)


@register_reader(
    "coco", suffixes=[".json"], detect=lambda path: {"images", "annotations"} <= get_first_object(path).keys()
)
def read_coco(path: Path) -> list[Labels]:
    """Return the labels of each image. Crowd regions and empty placeholder objects are not counted."""
    content = load_json(path)
    class_names = {str(category["id"]): category.get("name") or "" for category in content.get("categories") or []}
    objects: dict[str, list[dict[str, Any]]] = {str(image["id"]): [] for image in content["images"]}
    if len(objects) < len(content["images"]):
        raise LabelFormatError("gives two images the same id, so their objects cannot be distinguished")
    for item in content["annotations"]:
        if str(item["image_id"]) not in objects:
            raise LabelFormatError(f"annotation {item.get('id')} has image_id {item['image_id']}, which no image has")
        objects[str(item["image_id"])].append(item)
    file_labels = []
    for image in content["images"]:
        items = objects[str(image["id"])]
        instances = [item for item in items if item.get("iscrowd") not in (1, "1")]
        annotations = [
            PointAnnotation(*point, class_names.get(str(item.get("category_id")), ""))
            for item in instances
            if (point := _locate_object(item))
        ]
        ignored = {"iscrowd regions": len(items) - len(instances), "empty objects": len(instances) - len(annotations)}
        warning = "; ".join(f"{count} {kind} are not counted" for kind, count in ignored.items() if count)
        size = parse_image_size(image.get("width"), image.get("height"))
        file_labels.append(
            Labels.from_annotations(path, annotations, image=image["file_name"], size=size, warning=warning)
        )
    return file_labels


def _locate_object(item: dict[str, Any]) -> tuple[float, float] | None:
    box = [float(value) for value in item.get("bbox") or []]
    keypoints = np.array(item["keypoints"], dtype=float).reshape(-1, 3) if item.get("keypoints") else np.empty((0, 3))
    labelled = keypoints[keypoints[:, 2] > 0]
    if len(labelled) == 1 and (len(keypoints) == 1 or not any(box)):  # one joint of a skeleton is not its center
        return labelled[0, 0], labelled[0, 1]
    if any(box):
        x, y, width, height = box
        return x + width / 2, y + height / 2
    if "bbox" in item and not len(labelled) and not any(item.get("segmentation") or []):
        return None
    raise LabelFormatError(f"annotation {item.get('id')} has neither a single keypoint nor a bbox")
