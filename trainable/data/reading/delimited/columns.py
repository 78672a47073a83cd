"""The role of a table's column or a JSON key, inferred from its heading."""

import re
from collections.abc import Sequence
from functools import lru_cache

from trainable.data.files import IMAGE_SUFFIXES

# An image's name, at the start of ImageJ's "a.tif:0043-0084", QuPath's "a.tif - Series 1" or a list's "a.jpg a.txt".
IMAGE_NAME_PATTERN = re.compile(rf".*?({'|'.join(map(re.escape, IMAGE_SUFFIXES))})(?=$|[:\s,;])", re.IGNORECASE)
_IMAGE_CELL_PATTERN = re.compile(
    rf"(.*?(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))}))(?::.*| - [^.]*)?", re.IGNORECASE
)

_CENTER_WORDS = frozenset({"center", "centre", "centroid", "point", "head", "cx", "cy", "xc", "yc", "xm", "ym"})
_PHYSICAL_UNITS = frozenset({"µm", "μm", "um", "micron", "microns", "nm", "mm", "cm"})
# Words that do not change the role of "X (px)", "center_x" or "Image Name".
_FILLER_WORDS = _PHYSICAL_UNITS | {
    *("px", "pixel", "pixels", "in", "coord", "coords", "coordinate", "pos", "position", "location", "loc"),
    *("center", "centre", "centroid", "point", "head", "name", "id"),
}
# The earlier spelling takes precedence: ImageJ writes both X and XM, and "row" beside "y" is a row number.
_SPELLINGS = {
    "x": ("x", "cx", "xc", "xm", "xpos", "xcoord", "xcenter", "col", "column"),
    "y": ("y", "cy", "yc", "ym", "ypos", "ycoord", "ycenter", "row"),
    "left": ("xmin", "x min", "min x", "x1", "x 1", "left", "xtl", "bbox x", "bbox left", "bx"),
    "top": ("ymin", "y min", "min y", "y1", "y 1", "top", "ytl", "bbox y", "bbox top", "by"),
    "right": ("xmax", "x max", "max x", "x2", "x 2", "right", "xbr"),
    "bottom": ("ymax", "y max", "max y", "y2", "y 2", "bottom", "ybr"),
    "width": ("bbox width", "box width", "bbox w", "w", "width"),
    "height": ("bbox height", "box height", "bbox h", "h", "height"),
    "image": (
        *("image", "filename", "file", "image file", "image filename", "image path", "file path", "filepath", "path"),
        *("imagename", "img", "photo", "picture", "images"),
    ),
    "class": ("class", "classification", "category", "label", "labels", "species", "type", "counter"),
    "split": ("split", "subset"),
}
_COORDINATE_SETS = (("x", "y"), ("left", "top", "right", "bottom"), ("left", "top", "width", "height"))


def find_columns(headings: Sequence[str]) -> dict[str, list[int]]:
    """Return the indices of the best-spelled columns of each role, with one set of coordinate roles at most.

    The coordinates are x and y, which width and height may accompany, or else the edges of a box.
    """
    keys = [_normalize_heading(heading) for heading in headings]
    columns = {}
    for role, spellings in _SPELLINGS.items():
        if best := next((spelling for spelling in spellings if spelling in keys), None):
            indices = [index for index, key in enumerate(keys) if key == best]
            in_pixels = [index for index in indices if not has_physical_unit(headings[index])]
            columns[role] = (
                [index for index in indices if headings[index].strip().lower() == best] or in_pixels or indices
            )
    # napari numbers its axes, of which the last two are y and x.
    axes = sorted((int(key[5:]), index) for index, key in enumerate(keys) if re.fullmatch(r"axis \d+", key))
    if len(axes) >= 2 and not {"x", "y"} <= columns.keys():
        columns |= {"y": [axes[-2][1]], "x": [axes[-1][1]]}
    roles = set(next((roles for roles in _COORDINATE_SETS if set(roles) <= columns.keys()), ()))
    # Beside a box's edges, or under a name such as center_x, x and y cannot be a corner.
    if "x" in roles and {"width", "height"} <= columns.keys() and "left" not in columns:
        is_center = _CENTER_WORDS & set(_split_heading(headings[columns["x"][0]])) or keys[columns["x"][0]] == "xcenter"
        roles |= set() if is_center else {"width", "height"}
    return {role: indices for role, indices in columns.items() if role in roles | {"image", "class", "split"}}


def has_coordinates(headings: Sequence[str]) -> bool:
    """Return whether the headings name the coordinates of a point or a box."""
    return bool({"x", "left"} & find_columns(headings).keys())


def has_physical_unit(heading: str) -> bool:
    """Return whether the heading contains a unit of length, such as µm."""
    return bool(_PHYSICAL_UNITS.intersection(_split_heading(heading)))


def extract_image_name(cell: str) -> str | None:
    """Return the name of the image file that a table's cell refers to, or None."""
    match = _IMAGE_CELL_PATTERN.fullmatch(cell)
    return match[1] if match else None


def _split_heading(heading: str) -> list[str]:
    return re.findall(r"[^\W_]+|%", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).lower())


@lru_cache(maxsize=1024)
def _normalize_heading(heading: str) -> str:
    return " ".join(word for word in _split_heading(heading) if word not in _FILLER_WORDS)
