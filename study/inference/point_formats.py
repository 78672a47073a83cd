"""Predicted points in the import formats of labelling tools, so that users can correct them there."""

import json
from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import quote
from xml.etree import ElementTree

from study.output.csv_writer import format_csv
from trainable.text import escape_control_characters

if TYPE_CHECKING:
    import numpy as np


class PointFormat(StrEnum):
    """The values of ``--points-format``."""

    CSV = "csv"
    CVAT = "cvat"
    LABEL_STUDIO = "label-studio"


class ImagePoints(NamedTuple):
    """The predicted points of one image."""

    name: str
    size: tuple[int, int]  # (width, height)
    points: "np.ndarray"  # (n, 2) pixels as (x, y)

    def round_points(self) -> list[list[float]]:
        """Return the points, rounded to hundredths of a pixel."""
        return self.points.astype(float).round(2).tolist()


def format_point_files(images: Sequence[ImagePoints], point_format: PointFormat, class_name: str) -> dict[str, bytes]:
    """Return the content of points.csv and of the files of ``point_format``, by name."""
    rows = ((image.name, x, y) for image in images for x, y in image.round_points())
    files = {"points.csv": format_csv(["image", "x", "y"], rows)}
    return files | {name: formatter(images, class_name) for name, formatter in _FORMATTERS[point_format].items()}


def _format_cvat(images: Sequence[ImagePoints], class_name: str) -> bytes:
    root = ElementTree.Element("annotations")
    ElementTree.SubElement(root, "version").text = "1.1"
    for index, image in enumerate(images):
        name, (width, height) = escape_control_characters(image.name), map(str, image.size)
        element = ElementTree.SubElement(root, "image", id=str(index), name=name, width=width, height=height)
        for x, y in image.round_points():
            ElementTree.SubElement(element, "points", label=class_name, source="auto", occluded="0", points=f"{x},{y}")
    ElementTree.indent(root)
    return ElementTree.tostring(root, "utf-8", xml_declaration=True)


def _format_label_studio_tasks(images: Sequence[ImagePoints], class_name: str) -> bytes:
    tasks = []
    for image in images:
        width, height = image.size
        results = [
            {
                "id": f"point{index}",
                "type": "keypointlabels",
                "from_name": "points",
                "to_name": "image",
                "original_width": width,
                "original_height": height,
                "image_rotation": 0,
                "value": {"x": 100 * x / width, "y": 100 * y / height, "width": 0.4, "keypointlabels": [class_name]},
            }
            for index, (x, y) in enumerate(image.round_points())
        ]
        url = f"/data/local-files/?d={quote(image.name)}"
        tasks.append({"data": {"image": url}, "predictions": [{"model_version": "bmcount", "result": results}]})
    return json.dumps(tasks).encode()


def _format_label_studio_interface(images: Sequence[ImagePoints], class_name: str) -> bytes:
    view = ElementTree.Element("View")
    control = ElementTree.SubElement(view, "KeyPointLabels", name="points", toName="image")
    ElementTree.SubElement(control, "Label", value=class_name)
    ElementTree.SubElement(view, "Image", name="image", value="$image", zoom="true")
    ElementTree.indent(view)
    return ElementTree.tostring(view, "utf-8")


_FORMATTERS: dict[PointFormat, dict[str, Callable[[Sequence[ImagePoints], str], bytes]]] = {
    PointFormat.CSV: {},
    PointFormat.CVAT: {"cvat.xml": _format_cvat},
    PointFormat.LABEL_STUDIO: {
        "label-studio.json": _format_label_studio_tasks,
        "label-studio.xml": _format_label_studio_interface,
    },
}
