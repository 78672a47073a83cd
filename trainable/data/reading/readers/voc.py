"""Pascal VOC XML, as labelImg and Roboflow write it."""

from pathlib import Path

from trainable.data.reading.diagnostics import LabelFormatError
from trainable.data.reading.documents import load_xml
from trainable.data.reading.formats import register_reader
from trainable.data.reading.labels import (
    Labels,
    annotate_box_center,
    parse_image_size,
)


@register_reader("voc", suffixes=[".xml"], detect=lambda path: load_xml(path).tag == "annotation")
def read_voc(path: Path) -> list[Labels]:
    """Return the center of each object's box. The parts of an object are not counted."""
    root = load_xml(path)
    annotations = []
    for number, item in enumerate(root.findall("object"), 1):
        edges = [item.findtext(f"bndbox/{edge}") for edge in ("xmin", "ymin", "xmax", "ymax")]
        if not all(edges):
            raise LabelFormatError(f"object {number} lacks a <bndbox> with xmin, ymin, xmax and ymax")
        left, top, right, bottom = edges
        annotations.append(annotate_box_center(left, top, right, bottom, item.findtext("name", "")))
    size = parse_image_size(root.findtext("size/width"), root.findtext("size/height"))
    return [Labels.from_annotations(path, annotations, image=root.findtext("filename", "").strip(), size=size)]
