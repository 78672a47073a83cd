"""Each labelling tool's format, generated with the same points, and with the tool's own library where there is one."""

import csv
import io
import json
import os

import h5py
import numpy as np
import pytest
import roifile
import tifffile
from PIL import Image, ImageDraw

from tests.study.commands import extract_code_blocks
from tests.trainable.data.reading.dataset_factories import (
    SIZE,
    list_errors,
    read_points_by_name,
    write_image,
    write_mat,
    write_text,
)
from trainable import read_dataset, register_reader
from trainable.data.loading import read_dataset_cached
from trainable.data.reading import documents, formats
from trainable.data_config import DataConfig
from trainable.errors import UserError

POINTS = [[12, 30], [150, 8], [101, 70]]
CLASSES = ["adult", "child", "adult"]
ROWS = [(x, y, name) for (x, y), name in zip(POINTS, CLASSES, strict=True)]
WIDTH, HEIGHT = SIZE


def join_rows(template):
    return "".join(
        template.format(
            x=x, y=y, c=name, l=x - 2, t=y - 3, r=x + 2, b=y + 3, u=x / WIDTH, v=y / HEIGHT, i=int(name == "child")
        )
        for x, y, name in ROWS
    )


def format_csv(*rows):
    buffer = io.StringIO()
    csv.writer(buffer).writerows(rows)
    return buffer.getvalue()


KEYPOINTS = [
    {"x": 100 * x / WIDTH, "y": 100 * y / HEIGHT, "keypointlabels": [name], "width": 0.4}
    | {"original_width": WIDTH, "original_height": HEIGHT}
    for x, y, name in ROWS
]
VIA_REGIONS = [
    {"shape_attributes": {"name": "point", "cx": x, "cy": y}, "region_attributes": {"age": name}} for x, y, name in ROWS
]
FILES_WITH_CLASSES = {
    "voc": {
        "a.xml": "<annotation>"
        + join_rows(
            "<object><name>{c}</name><bndbox><xmin>{l}</xmin><ymin>{t}</ymin><xmax>{r}</xmax><ymax>{b}</ymax></bndbox></object>"
        )
        + "</annotation>"
    },
    "cell_counter": {
        "CellCounter_a.xml": "<CellCounter_Marker_File><Marker_Data>"
        + join_rows(
            "<Marker_Type><Name>{c}</Name><Marker><MarkerX>{x}</MarkerX><MarkerY>{y}</MarkerY></Marker></Marker_Type>"
        )
        + "</Marker_Data></CellCounter_Marker_File>"
    },
    "yolo box": {"labels/a.txt": join_rows("{i} {u} {v} 0.1 0.1\n"), "classes.txt": "adult\nchild\n"},
    "yolo keypoint": {
        "a.txt": join_rows("{i} 0.5 0.5 0.1 0.1 {u} {v}\n"),
        "data.yaml": "names: {0: adult, 1: child}\nkpt_shape: [1, 2]",
    },
    "yolo polygon": {"a.txt": join_rows("{i} {u} {v} {u} {v} {u} {v}\n"), "data.yaml": "names: [adult, child]"},
    "makesense": {"export.csv": join_rows("{c},{x},{y},a.png,160,80\n")},
    "makesense box": {"export.csv": join_rows("{c},{l},{t},4,6,a.png,160,80\n")},
    "dotdotgoose_csv": {"export.csv": "survey id,image,class,x,y" + join_rows("\n,a.png,{c},{x},{y}")},
    "dotdotgoose": {
        "survey.pnt": {"points": {"a.png": {c: [{"x": x, "y": y} for x, y, n in ROWS if n == c] for c in CLASSES}}}
    },
    "label_studio_min": {
        "export.json": [
            {"img": "/data/upload/1/0a1b2c3d-a.png", "annotation_id": 1, "kp": KEYPOINTS, "updated_at": "2"},
            {"img": "/data/upload/1/0a1b2c3d-a.png", "annotation_id": 2, "kp": KEYPOINTS[:1], "updated_at": "1"},
        ]
    },
    "label_studio_csv": {
        "export.csv": format_csv(["annotation_id", "img", "kp", "lead_time"], [1, "a.png", json.dumps(KEYPOINTS), 4])
    },
    "via": {"export.json": {"a.png1": {"filename": "a.png", "regions": VIA_REGIONS}}},
    "via project": {"export.json": {"_via_img_metadata": {"1": {"filename": "a.png", "regions": VIA_REGIONS}}}},
    "via_csv": {
        "export.csv": format_csv(
            ["filename", "region_shape_attributes", "region_attributes"],
            *(["a.png", *map(json.dumps, region.values())] for region in VIA_REGIONS),
        )
    },
    "geojson": {
        "a.geojson": [
            {"geometry": {"type": "Point", "coordinates": [x, y]}, "properties": {"classification": {"name": name}}}
            for x, y, name in ROWS
        ]
    },
    "qupath points": {"a-points.tsv": "x\ty\tclass\tname\tcolor\n" + join_rows("{x}\t{y}\t{c}\t\t-1\n")},
    "qupath measurements": {
        "cells.tsv": "Image\tName\tClassification\tCentroid X px\tCentroid Y px\n"
        + join_rows("a.png\t\t{c}\t{x}\t{y}\n")
    },
}
FILES_WITHOUT_CLASSES = {
    "carpk": {"Annotations/a.txt": join_rows("{l} {t} {r} {b} 1\n")},
    "fsc147": {"labels.json": {"a.png": {"H": 1, "points": POINTS}}},
    "imagej": {"Results.csv": " ,Label,X,Y\n" + join_rows("1,a.png:{y}-{x},{x},{y}\n")},
    "cclabeler": {
        "a.json": {
            "human_num": 3,
            "points": [{"x": x, "y": y} for x, y in POINTS[:2]],
            "boxes": [{"sx": 100, "sy": 68, "ex": 102, "ey": 72}],
        }
    },
    "coco with placeholder": {
        "coco.json": {
            "images": [{"id": 1, "file_name": "a.png"}],
            "annotations": [
                {"image_id": 1, "bbox": box} for box in [[0] * 4, *([x - 1, y - 1, 2, 2] for x, y in POINTS)]
            ],
        }
    },
}


def write_files(root, files):
    write_image(root / "a.png")
    for name, content in files.items():
        write_text(root / name, content if isinstance(content, str) else json.dumps(content))


def assert_points_equal(actual, expected):
    np.testing.assert_allclose(sorted(actual), sorted(expected), atol=1e-6)


@pytest.mark.parametrize("name", FILES_WITH_CLASSES | FILES_WITHOUT_CLASSES)
def test_text_format_gives_the_points(tmp_path, name):
    write_files(tmp_path, (FILES_WITH_CLASSES | FILES_WITHOUT_CLASSES)[name])
    assert_points_equal(read_points_by_name(tmp_path)["a.png"], POINTS)
    if name in formats.READERS:
        assert_points_equal(read_dataset(tmp_path, format=name).splits["all"][0].points.tolist(), POINTS)
    if name in FILES_WITH_CLASSES:
        assert_points_equal(read_points_by_name(tmp_path, ["child"])["a.png"], POINTS[1:2])


@pytest.mark.parametrize("name", ["a.roi", "a_RoiSet.zip"])
def test_imagej_point_roi(tmp_path, name):
    write_image(tmp_path / "a.png")
    roi = roifile.ImagejRoi.frompoints(POINTS)
    roi.roitype, roi.counters = roifile.ROI_TYPE.POINT, np.array([0, 1, 0], np.uint8)
    roi.tofile(tmp_path / name)
    assert read_points_by_name(tmp_path) == {"a.png": POINTS}
    assert read_points_by_name(tmp_path, [1]) == {"a.png": POINTS[1:2]}
    os.truncate(tmp_path / name, 70)
    assert list_errors(tmp_path)[0].startswith(name)


@pytest.mark.parametrize("points", [POINTS, POINTS[:2]])
def test_matlab_7_3_arrays_are_transposed(tmp_path, points):
    write_image(tmp_path / "a.png")
    with h5py.File(tmp_path / "a.mat", "w", userblock_size=512) as file:
        file["#refs#/b/location"] = np.array(points, float).T
        file["image_info"] = np.array([[file["#refs#/b"].ref]], dtype=h5py.ref_dtype)
    with open(tmp_path / "a.mat", "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    assert read_points_by_name(tmp_path) == {"a.png": points}


def test_mall_frames_are_numbered_from_one(tmp_path):
    frames = np.empty((1, 2), dtype=object)
    for index in range(2):
        write_image(tmp_path / f"frames/seq_00000{index + 1}.jpg")
        frames[0, index] = {"loc": np.array(POINTS[index:])}
    write_mat(tmp_path / "mall_gt.mat", frame=frames, count=[[3], [2]])
    assert list(read_points_by_name(tmp_path).values()) == [POINTS, POINTS[1:]]


@pytest.mark.parametrize(
    ("image", "mask", "mode", "background", "color", "radius"),
    [
        ("1cell.png", "1dots.png", "RGB", "black", "red", 0),
        ("a_1.png", "a_dots_1.png", "1", 0, 1, 0),
        ("images/a.png", "annotations/a.jpeg", "L", 0, 255, 0),
        ("a.png", "a_mask.tif", "I;16", 0, 1, 0),
        ("a.png", "a_dots.png", "RGBA", (255, 255, 255, 0), "white", 2),
        ("a.png", "a_gt.png", "L", 255, 0, 2),
    ],
)
def test_dot_mask(tmp_path, image, mask, mode, background, color, radius):
    write_image(tmp_path / image)
    canvas = Image.new(mode, SIZE, background)
    for x, y in POINTS:
        ImageDraw.Draw(canvas).rectangle((x - radius, y - radius, x + radius, y + radius), fill=color)
    (tmp_path / mask).parent.mkdir(exist_ok=True)
    canvas.save(tmp_path / mask, quality=100) if mask.endswith("jpeg") else canvas.save(tmp_path / mask)
    ((name, points),) = read_points_by_name(tmp_path).items()
    assert (name, sorted(points)) == (image, sorted(POINTS))


def test_adjacent_pixels_of_a_dot_mask_are_separate_objects(tmp_path):
    write_image(tmp_path / "a.png")
    mask = np.zeros((HEIGHT, WIDTH), np.uint8)
    mask[[5, 5, 20, 40], [5, 6, 20, 40]] = 255
    Image.fromarray(mask).save(tmp_path / "a_dots.png")
    assert len(read_points_by_name(tmp_path)["a.png"]) == 4
    write_image(tmp_path / "a_dots.png")
    assert "is not a uniform background" in list_errors(tmp_path)[0]


def test_dotdotgoose_points_ignore_the_exif_rotation(tmp_path):
    write_image(tmp_path / "a.jpg", orientation=3)
    write_text(tmp_path / "points.csv", "image,x,y\na.jpg,10,20")
    (rotated,) = read_dataset(tmp_path).splits["all"]
    write_text(tmp_path / "points.csv", "survey id,image,class,x,y\n,a.jpg,bird,10,20")
    (stored,) = read_dataset(tmp_path).splits["all"]
    np.testing.assert_array_equal(stored.open(), np.asarray(rotated.open())[::-1, ::-1])
    assert stored.digest != rotated.digest  # decoded pixels are cached by digest


@pytest.mark.parametrize(
    ("options", "table", "expected"),
    [
        ({"imagej": True, "resolution": (4, 4), "metadata": {"unit": "um"}}, " ,Area,X,Y\n1,0,10,5", [40, 20]),
        ({"imagej": True, "resolution": (4, 4), "metadata": {"unit": "um"}}, "x,y\n10,5", [10, 5]),
        ({"resolution": (100, 100), "resolutionunit": "INCH"}, " ,X,Y\n1,0.4,0.2", [40, 20]),
        ({"resolution": (100, 100), "resolutionunit": "INCH"}, " ,X,Y\n1,40,20", [40, 20]),
    ],
)
def test_imagej_results_follow_the_tiff_calibration(tmp_path, options, table, expected):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((HEIGHT, WIDTH), np.uint8), **options)
    write_text(tmp_path / "a.csv", table)
    assert_points_equal(read_points_by_name(tmp_path)["a.tif"], [expected])


def test_table_in_micrometers_requires_pixel_size(tmp_path):
    write_files(
        tmp_path, {"cells.tsv": "Image\tObject type\tCentroid X µm\tCentroid Y µm\na.png - Series 1\tCell\t10\t5"}
    )
    (error,) = list_errors(tmp_path)
    assert "set data.pixel_size" in error
    assert read_dataset(tmp_path, pixel_size=0.25).splits["all"][0].points.tolist() == [[40, 20]]


def test_json_past_the_limit_is_refused_before_parsing(tmp_path, monkeypatch):
    monkeypatch.setattr(documents, "MAX_JSON_CONTAINER_COUNT", 3)
    write_files(tmp_path, {"a.json": json.dumps(POINTS) + "not parsed"})
    assert list_errors(tmp_path) == ["a.json: has 4 JSON arrays and objects, and the limit is 3; split the file"]


def test_unknown_format_is_refused_with_a_suggestion(tmp_path):
    with pytest.raises(UserError, match=r"data\.format.*Did you mean yolo"):
        read_dataset(tmp_path, format="yolov")


@pytest.fixture
def isolated_readers(monkeypatch):
    """Remove the readers that a test registers."""
    formats.group_readers_by_suffix()
    for attribute in ("_components", "_defining_modules"):
        monkeypatch.setattr(formats.READERS, attribute, dict(getattr(formats.READERS, attribute)))


def test_plugin_reader_is_used_and_never_cached(tmp_path, isolated_readers):
    write_files(tmp_path, {"a.dots": "20 10"})
    for step, expected in ((1, [20, 10]), (-1, [10, 20])):
        register_reader("dots", suffixes=[".dots"])(lambda path, step=step: np.loadtxt(path, ndmin=2)[:, ::step])
        assert read_dataset_cached(DataConfig(str(tmp_path))).splits["all"][0].points.tolist() == [expected]


def test_documented_reader_reads_its_format(tmp_path, monkeypatch, capsys, isolated_readers):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cells/train").mkdir(parents=True)
    Image.new("L", (30, 10)).save("cells/train/a.png")
    (tmp_path / "cells/train/a.rc").write_text("5 25\n")
    exec(extract_code_blocks("docs/data.md")[0], {"__name__": "example"})
    assert capsys.readouterr().out == "train/a.png (1, 2) (30, 10)\n"
