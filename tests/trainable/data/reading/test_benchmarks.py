import json
import re
import shutil

import numpy as np
import pytest

from tests.shared import shared
from tests.trainable.data.reading.dataset_factories import (
    POINTS,
    list_errors,
    list_warnings,
    read_names_by_split,
    read_points_by_name,
    write_image,
    write_mat,
    write_shanghai,
    write_text,
)
from trainable.data.reading import inspect_dataset, read_dataset
from trainable.data.splits import split_dataset
from trainable.data_config import DataConfig


def write_ucf(root, stems, points=POINTS, **options):
    for stem in stems:
        write_image(root / f"{stem}.jpg", **options)
        write_mat(root / f"{stem}_ann.mat", annPoints=points)


def write_nwpu(root, labels="jsons", parts=False):
    for number, (split, points) in enumerate({"train": POINTS, "val": [], "test": None}.items(), 1):
        write_image(root / (f"images_part{number}" if parts else "images") / f"000{number}.jpg")
        write_text(root / f"{split}.txt", f"000{number} 1 0\r\n\r\n")
        if points is not None and labels == "jsons":
            content = {"img_id": f"000{number}.jpg", "human_num": len(points), "points": points, "boxes": []}
            write_text(root / f"jsons/000{number}.json", json.dumps(content))
        elif points is not None:
            write_mat(root / f"mats/000{number}.mat", annPoints=points, annBoxes=np.zeros((len(points), 4)))


def test_shanghai_a_has_released_totals_and_six_test_copies():
    actual = inspect_dataset(shared("data/shanghaitech/part_A"))
    totals = {
        name: (len(split), sum(len(sample.points) for sample in split)) for name, split in actual.dataset.splits.items()
    }
    assert (actual.dataset.benchmark, totals) == ("shanghai_a", {"train": (300, 162_413), "test": (182, 78_862)})
    assert not actual.errors
    pairs = {tuple(map(int, re.findall(r"IMG_(\d+)", str(warning)))) for warning in actual.warnings}
    test_copies = {(98, 121), (82, 139), (173, 2), (40, 60), (142, 97), (181, 154)}
    assert pairs == test_copies | {(169, 167)}
    for split_seed in range(10):
        splits = split_dataset(actual.dataset, DataConfig(split_seed=split_seed)).splits
        assert len(splits["test"]) == 182 and len(splits["train"]) + len(splits["val"]) == 300
        assert not {sample.image.stem for sample in splits["val"]} & {f"IMG_{number}" for _, number in test_copies}


@pytest.mark.parametrize(
    ("name", "label_directory", "benchmark"),
    [
        ("part_A", "ground-truth", "shanghai_a"),
        ("part_B_final", "ground_truth", "shanghai_b"),
        ("a", "ground_truth", None),
    ],
)
def test_shanghai_layout_is_recognized_by_name(tmp_path, name, label_directory, benchmark):
    points = [*POINTS, *POINTS, [-30, 5]]  # duplicates and a point outside all count
    write_shanghai(tmp_path / name, label_directory, points)
    write_text(tmp_path / name / "train_data/images/Thumbs.db", "")
    dataset = read_dataset(tmp_path / name)
    assert dataset.benchmark == benchmark
    assert {split: [sample.points.tolist() for sample in samples] for split, samples in dataset.splits.items()} == {
        "train": [points, points],
        "test": [points],
    }


def test_wrapper_directory_is_entered_unless_it_has_several_datasets(tmp_path):
    write_shanghai(tmp_path / "ShanghaiTech/part_A")
    assert read_names_by_split(tmp_path)["test"] == ["ShanghaiTech/part_A/test_data/images/IMG_1.jpg"]
    write_shanghai(tmp_path / "ShanghaiTech/part_B")
    (error,) = list_errors(tmp_path)
    assert error.endswith(f"choose {tmp_path}/ShanghaiTech/part_A or {tmp_path}/ShanghaiTech/part_B")


def test_benchmark_reports_missing_images_and_labels(tmp_path):
    write_shanghai(tmp_path)
    (tmp_path / "train_data/images/IMG_1.jpg").unlink()
    (tmp_path / "train_data/ground-truth/GT_IMG_2.mat").unlink()
    orphan, unlabelled = list_errors(tmp_path)
    assert orphan == "train_data/ground-truth/GT_IMG_1.mat: has no image"
    assert unlabelled.startswith("train_data/images/IMG_2.jpg: has no labels; looked for GT_IMG_2.mat")


def test_ucf_qnrf(tmp_path):
    write_ucf(tmp_path, ["Train/img_0001", "Test/img_0001"])
    assert read_dataset(tmp_path).benchmark == "ucf_qnrf"
    assert read_names_by_split(tmp_path) == {"train": ["Train/img_0001.jpg"], "test": ["Test/img_0001.jpg"]}
    assert list(read_points_by_name(tmp_path).values()) == [POINTS, POINTS]
    assert list_warnings(tmp_path) == ["UCF-QNRF was released with 1201 + 334 images, and this has 1 + 1"]


def test_custom_dataset_in_benchmark_style_keeps_all_splits(tmp_path):
    write_ucf(tmp_path, ["Train/img_0001", "Val/img_0001", "Test/img_0001"])
    dataset = read_dataset(tmp_path)
    assert (dataset.benchmark, list(dataset.splits)) == (None, ["train", "val", "test"])


def test_label_errors_are_warnings_in_a_benchmark_as_released(tmp_path):
    write_ucf(tmp_path, range(1, 50))
    write_ucf(tmp_path, [50], points=[[900, 900]])
    dataset = read_dataset(tmp_path)
    assert (dataset.benchmark, list(dataset.splits), len(dataset.splits["all"])) == ("ucf_cc_50", ["all"], 50)
    assert list_warnings(tmp_path)[0].startswith("50_ann.mat: 1 of 1 points lie outside")
    write_ucf(tmp_path, [51])
    assert list_errors(tmp_path)[0].startswith("50_ann.mat: 1 of 1 points lie outside")


@pytest.mark.parametrize(("labels", "parts"), [("jsons", False), ("mats", True)])
def test_nwpu(tmp_path, labels, parts):
    write_nwpu(tmp_path, labels, parts)
    dataset = read_dataset(tmp_path)
    assert (dataset.benchmark, list(dataset.splits)) == ("nwpu", ["train", "val", "unlabelled"])
    assert list(read_points_by_name(tmp_path).values()) == [POINTS, [], None]


def test_nwpu_requires_all_images_except_unlabelled_ones(tmp_path):
    write_nwpu(tmp_path, parts=True)
    shutil.rmtree(tmp_path / "images_part3")
    assert list(read_names_by_split(tmp_path)) == ["train", "val"]
    shutil.rmtree(tmp_path / "images_part2")
    assert list_errors(tmp_path)[0].startswith("val.txt, line 1: 0002 ")


def test_jhu(tmp_path):
    for number, split in enumerate(("train", "val", "test"), 1):
        write_image(tmp_path / f"{split}/images/000{number}.jpg")
        write_text(tmp_path / f"{split}/gt/000{number}.txt", "" if split == "val" else "1 30 4 5 1 0\n2 8 6 7 2 1\n")
        write_text(tmp_path / f"{split}/image_labels.txt", f"000{number},2,stadium,0,0\n")
    assert read_dataset(tmp_path).benchmark == "jhu"
    assert list(read_points_by_name(tmp_path).values()) == [[[1, 30], [2, 8]], [], [[1, 30], [2, 8]]]


@pytest.mark.parametrize(("point", "size"), [([150, 8], (160, 80)), ([8, 8], (160, 80)), ([8, 150], (80, 160))])
def test_benchmark_photo_is_rotated_only_if_points_require_it(tmp_path, point, size):
    write_ucf(tmp_path, ["Train/img_0001"], points=[point], orientation=6)
    (sample,) = read_dataset(tmp_path).splits["train"]
    assert sample.size == sample.open().size == size
