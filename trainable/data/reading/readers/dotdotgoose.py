"""DotDotGoose projects and point exports. The tool displays photos without their EXIF rotation."""

from pathlib import Path

from trainable.data.reading.delimited.dialect import infer_schema
from trainable.data.reading.delimited.reader import read_table
from trainable.data.reading.delimited.records import find_header
from trainable.data.reading.documents import load_json
from trainable.data.reading.formats import register_reader
from trainable.data.reading.labels import Labels, PointAnnotation


@register_reader("dotdotgoose", suffixes=[".pnt"])
def read_dotdotgoose(path: Path) -> list[Labels]:
    """Return the points of each image that was opened in the project."""
    return [
        Labels.from_annotations(
            path,
            [PointAnnotation(point["x"], point["y"], name) for name, points in classes.items() for point in points],
            image=image,
            ignores_exif=True,
        )
        for image, classes in load_json(path)["points"].items()
    ]


@register_reader("dotdotgoose_csv", suffixes=[".csv"], detect=lambda path: bool(find_header(path, "survey id")))
def read_dotdotgoose_csv(path: Path) -> list[Labels]:
    """Return the points of a table with the columns survey id, image, class, x and y."""
    return read_table(path, infer_schema(path), ignores_exif=True)
