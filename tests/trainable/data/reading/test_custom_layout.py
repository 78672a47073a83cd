import hashlib
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

from tests.trainable.data.reading.dataset_factories import (
    POINTS,
    list_errors,
    list_warnings,
    read_names_by_split,
    read_points_by_name,
    write_image,
    write_pair,
    write_text,
)
from trainable.data.reading import read_dataset
from trainable.errors import UserError


def test_split_directories_ignore_unrelated_files(tmp_path):
    for name in ("Train/b.JPG", "Train/a.png", "validation/a.jpg", "test/scene/a.tif"):
        write_pair(tmp_path / name)
    np.save(tmp_path / "Train/a_densitymap.npy", np.zeros((10, 20)))
    write_text(tmp_path / "README.txt", "1024 768")
    write_text(tmp_path / "cameras.csv", "camera,place\nA,gate\n")
    write_image(tmp_path / "overview.png")
    assert read_names_by_split(tmp_path) == {
        "train": ["Train/a.png", "Train/b.JPG"],
        "val": ["validation/a.jpg"],
        "test": ["test/scene/a.tif"],
    }
    assert {warning.partition(":")[0] for warning in list_warnings(tmp_path)} == {"overview.png", "cameras.csv"}


def test_sample_has_size_digest_and_float64_points(tmp_path):
    write_pair(tmp_path / "a.jpg", size=(161, 83))
    write_pair(tmp_path / "nobody.jpg", [])
    sample, empty = read_dataset(tmp_path).splits["all"]
    assert (sample.size, sample.open().size, sample.points.dtype) == ((161, 83), (161, 83), np.float64)
    assert sample.digest == hashlib.sha256((tmp_path / "a.jpg").read_bytes()).hexdigest()
    assert empty.points.shape == (0, 2)


@pytest.mark.parametrize(
    ("image", "file", "text"),
    [
        ("{}/images/a.jpg", "{}/labels/a.txt", "{} 9"),
        ("images/{}/a.jpg", "labels/{}/a.txt", "{} 9"),
        ("{}/a.jpg", "{}/labels.csv", "image,x,y\na,{},9"),
        ("{}2017/a.jpg", "annotations/heads_{}2017.csv", "image,x,y\nA.JPG,{},9"),
    ],
)
def test_same_name_in_two_splits(tmp_path, image, file, text):
    for split, x in (("train", 20), ("test", 30)):
        write_image(tmp_path / image.format(split))
        write_text(tmp_path / file.format(split), text.format(x))
    assert read_points_by_name(tmp_path) == {image.format("train"): [[20, 9]], image.format("test"): [[30, 9]]}


def test_split_column_defines_the_splits(tmp_path):
    write_image(tmp_path / "a.jpg")
    write_image(tmp_path / "b.jpg")
    write_text(tmp_path / "labels.csv", "image,x,y,split\na.jpg,5,5,test\nb.jpg,5,5,train\n")
    assert read_names_by_split(tmp_path) == {"train": ["b.jpg"], "test": ["a.jpg"]}


def test_ambiguous_image_name_requires_its_directory(tmp_path):
    write_image(tmp_path / "gate/a.jpg")
    write_image(tmp_path / "hall/a.jpg")
    write_text(tmp_path / "labels.csv", "image,x,y\na.jpg,5,5\n")
    (error,) = list_errors(tmp_path)
    assert error.startswith("labels.csv, line 2: the labels of a.jpg may belong to gate/a.jpg or hall/a.jpg")
    write_text(tmp_path / "labels.csv", "image,x,y\n/old/gate/a.jpg,5,5\nhall/a.jpg,,\n")
    assert read_points_by_name(tmp_path) == {"gate/a.jpg": [[5, 5]], "hall/a.jpg": []}


def test_two_label_files_must_agree(tmp_path):
    write_pair(tmp_path / "a.jpg")
    write_text(tmp_path / "a.json", json.dumps(POINTS))
    assert read_points_by_name(tmp_path) == {"a.jpg": POINTS}
    write_text(tmp_path / "a.json", json.dumps(POINTS[:2]))
    assert list_errors(tmp_path) == [
        "a.npy: labels the same image differently from a.json; keep one, or choose a reader with data.format"
    ]


def test_all_errors_are_reported_in_one_message(tmp_path):
    for name in ("train/good", "train/cut", "train/orphan", "extra/lost"):
        write_pair(tmp_path / f"{name}.jpg")
    os.truncate(tmp_path / "train/cut.jpg", 900)
    (tmp_path / "train/orphan.jpg").unlink()
    write_image(tmp_path / "train/bare.jpg")
    write_image(tmp_path / "train/typo.jpg")
    write_text(tmp_path / "train/typo.csv", "x,y\n1,2\n3,four\n5,\n")
    write_pair(tmp_path / "train/swapped.jpg", np.fliplr(POINTS))
    write_pair(tmp_path / "train/normalised.jpg", np.divide(POINTS, (160, 80)))
    write_pair(tmp_path / "train/shrunk.jpg", np.multiply(POINTS, 3))
    write_pair(tmp_path / "test/copy.jpg")
    shutil.copy(tmp_path / "train/good.jpg", tmp_path / "test/copy.jpg")
    with pytest.raises(UserError, match="10 problems") as raised:
        read_dataset(tmp_path)
    for expected in (
        "train/cut.jpg: the image is truncated",
        "train/orphan.npy: has no image",
        "train/bare.jpg: has no labels",
        "train/typo.csv, line 3: y is 'four'",
        "train/typo.csv, line 4: y is empty",
        "train/swapped.npy: x and y look swapped",
        "train/normalised.npy: the coordinates for train/normalised.jpg (160×80) look normalised",
        "train/shrunk.npy: 3 of 3 points lie outside",
        "test/copy.jpg: is the same image as train/good.jpg",
        "extra/lost.jpg: has labels, but is in none of train, val and test",
    ):
        assert expected in str(raised.value)


def test_error_list_is_truncated_per_kind(tmp_path):
    for number in range(14):
        write_image(tmp_path / f"{number}.jpg")
    write_pair(tmp_path / "z.jpg", np.fliplr(POINTS))
    with pytest.raises(UserError, match=r"(?s)and 4 more images without labels.*swapped.*bmcount check-data"):
        read_dataset(tmp_path)


def test_invalid_path_error_names_expected_suffixes(tmp_path):
    assert list_errors(tmp_path / "nowhere") == [f"{tmp_path}/nowhere does not exist"]
    assert "is a file" in list_errors(write_text(tmp_path / "IMG_1.HEIC", ""))[0]
    with pytest.raises(UserError, match=r"looked for \.jpg, .* found 1 \.heic files"):
        read_dataset(tmp_path)


def test_few_outside_points_are_counted_with_a_warning(tmp_path):
    write_image(tmp_path / "a.jpg")
    write_text(tmp_path / "a.txt", "0 0\n160 80\n\n161 40\n-1 3\n")
    assert len(read_points_by_name(tmp_path)["a.jpg"]) == 4
    assert list_warnings(tmp_path) == [
        "a.txt, line 4: 2 of 4 points lie outside a.jpg (160×80), the first at (161, 40); they still count"
    ]


def test_percentage_coordinates_give_a_warning(tmp_path):
    write_pair(tmp_path / "a.jpg", np.linspace((1, 2), (99, 97), 30), size=(400, 300))
    assert "percentages" in list_warnings(tmp_path)[0]


def write_labelme(image, shape_type, size, **options):
    write_image(image, **options)
    shapes = [{"shape_type": shape_type, "points": [[10, 20]]}]
    write_text(
        image.with_suffix(".json"), json.dumps({"shapes": shapes, "imageWidth": size[0], "imageHeight": size[1]})
    )


def test_labels_drawn_on_another_size_are_refused(tmp_path):
    write_labelme(tmp_path / "a.jpg", "point", (80, 40))
    assert "drawn on 80×40 pixels" in list_errors(tmp_path)[0]


def test_dataset_with_only_ignored_shapes_is_an_error(tmp_path):
    write_labelme(tmp_path / "a.jpg", "rectangle", (160, 80))
    assert list_errors(tmp_path)[0].startswith("no image has any point")


@pytest.mark.parametrize("expected", [(80, 160), (160, 80)])
def test_photo_orientation_follows_the_size_in_the_labels(tmp_path, expected):
    write_labelme(tmp_path / "a.jpg", "point", expected, orientation=6)
    (sample,) = read_dataset(tmp_path).splits["all"]
    assert sample.size == sample.open().size == expected


def test_photo_is_upright_unless_the_labels_give_a_size(tmp_path):
    write_pair(tmp_path / "a.jpg", np.fliplr(POINTS), orientation=6)
    assert read_dataset(tmp_path).splits["all"][0].open().size == (80, 160)
    write_pair(tmp_path / "a.jpg", POINTS, orientation=6)
    assert "EXIF" in list_errors(tmp_path)[0]


def test_class_selection_requires_classified_points(tmp_path):
    write_pair(tmp_path / "a.jpg")
    assert list_errors(tmp_path, ["head"]) == ["no point has the class 'head'; these labels have no classes"]
    write_image(tmp_path / "b.jpg")
    write_text(tmp_path / "b.txt", "10 20 head")
    assert list_errors(tmp_path, ["head"]) == ["a.npy: 3 points have no class, so data.classes cannot be applied"]


def test_checking_imports_no_heavy_library():
    code = (
        "import sys, study.cli.data_summary; sys.exit(bool({'torch', 'ray', 'optuna', 'pydantic'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
