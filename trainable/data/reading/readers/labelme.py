"""LabelMe JSON."""

from pathlib import Path

from trainable.data.reading.documents import get_first_object, load_json
from trainable.data.reading.formats import register_reader
from trainable.data.reading.labels import (
    Labels,
    PointAnnotation,
    describe_ignored_shapes,
    normalize_name,
    parse_image_size,
)


@register_reader("labelme", suffixes=[".json"], detect=lambda path: "shapes" in get_first_object(path))
def read_labelme(path: Path) -> list[Labels]:
    """Return the image's point shapes."""
    content = load_json(path)
    shapes = [
        shape for shape in content["shapes"] if normalize_name(shape.get("shape_type") or "") in ("point", "points")
    ]
    annotations = [PointAnnotation(x, y, shape.get("label") or "") for shape in shapes for x, y in shape["points"]]
    size = parse_image_size(content.get("imageWidth"), content.get("imageHeight"))
    warning = describe_ignored_shapes(len(content["shapes"]) - len(shapes))
    return [
        Labels.from_annotations(path, annotations, image=content.get("imagePath") or "", size=size, warning=warning)
    ]
