"""A split that a dataset states is applied or refused, and never pooled."""

import json

import pytest

from tests.trainable.data.reading.dataset_factories import (
    list_errors,
    list_warnings,
    read_names_by_split,
    write_image,
    write_mat,
    write_pair,
    write_text,
)


def write_pairs(root, *stems):
    for stem in stems:
        write_pair(root / f"{stem}.jpg")


@pytest.mark.parametrize(
    "directories",
    [
        {"train": "train", "test": "eval"},
        {"train": "train", "test": "hold-out"},
        {"train": "train", "test": "dev"},
        {"train": "train", "val": "dev", "test": "test"},
        {"train": "train", "val": "dev", "test": "eval"},
        {"train": "train", "val": "eval", "test": "holdout"},
        {"train": "train_img", "test": "test_img"},
        {"train": "crowd_train", "test": "crowd_test"},
        {"train": "TrainSetA", "val": "val_patches"},
        {"train": "trainval", "test": "test"},
        {"train": "test_site/train", "test": "test_site/test"},
        {"all": "train_station"},
        {"all": "test_site"},
    ],
    ids=lambda directories: "+".join(directories.values()),
)
def test_directory_names_define_splits(tmp_path, directories):
    write_pairs(tmp_path, *(f"{name}/a" for name in directories.values()))
    assert read_names_by_split(tmp_path) == {split: [f"{name}/a.jpg"] for split, name in directories.items()}


def test_scene_named_like_a_training_split_is_pooled(tmp_path):
    write_pairs(tmp_path, "train_station/a", "harbour/a")
    assert list(read_names_by_split(tmp_path)) == ["all"]


def test_image_and_label_directories_with_affixes_are_paired(tmp_path):
    for split in ("train", "test"):
        write_image(tmp_path / f"{split}_img/a.jpg")
        write_text(tmp_path / f"{split}_gt/a.txt", "10 20")
    assert read_names_by_split(tmp_path) == {"train": ["train_img/a.jpg"], "test": ["test_img/a.jpg"]}


def test_file_name_prefixes_define_splits(tmp_path):
    write_pairs(tmp_path, "train_1", "test_1")
    assert read_names_by_split(tmp_path) == {"train": ["train_1.jpg"], "test": ["test_1.jpg"]}


@pytest.mark.parametrize(
    "files",
    [
        {"train.txt": "a 1.jpg\r\n\r\n", "test.txt": "b.jpg"},
        {"sets/training.txt": "a 1", "sets/test.txt": "b", "sets/trainval.txt": "a 1"},
        {"train.list": "/old/images/a 1.jpg /old/a 1.txt", "holdout.list": "images/b.jpg b.txt"},
        {"crowd_train.csv": "filename,count\na 1.jpg,3\n", "crowd_test.csv": "filename,count\nb.jpg,3\n"},
        {"train.txt": "a 1.jpg", "val.txt": "", "test.txt": "b.jpg"},
        {"test.txt": "b.jpg"},
        {"splits.csv": "image;set\na 1.jpg;Train\nb.jpg;Test\n"},
        {"splits.json": json.dumps({"train": ["a 1.jpg"], "test": ["b.jpg"], "test_coco": ["a 1.jpg"]})},
        {"part_train.json": '["/old/a 1.jpg"]', "part_test.json": '["/old/b.jpg"]'},
    ],
    ids="+".join,
)
def test_lists_define_splits(tmp_path, files):
    write_pairs(tmp_path, "images/a 1", "images/b")
    for name, text in files.items():
        write_text(tmp_path / name, text)
    assert read_names_by_split(tmp_path) == {"train": ["images/a 1.jpg"], "test": ["images/b.jpg"]}


def test_list_selects_validation_images_from_the_training_directory(tmp_path):
    write_pairs(tmp_path, "train/a", "train/b", "test/c")
    write_text(tmp_path / "val.txt", "b.jpg")
    assert read_names_by_split(tmp_path) == {"train": ["train/a.jpg"], "val": ["train/b.jpg"], "test": ["test/c.jpg"]}


def test_lists_apply_to_a_directory_in_the_style_of_ucf_cc_50(tmp_path):
    for number, split in enumerate(("train", "test")):
        write_image(tmp_path / f"{number}.jpg")
        write_mat(tmp_path / f"{number}_ann.mat", annPoints=[[5, 5]])
        write_text(tmp_path / f"{split}.txt", f"{number}.jpg")
    assert read_names_by_split(tmp_path) == {"train": ["0.jpg"], "test": ["1.jpg"]}


def test_unlisted_image_is_ignored_with_a_warning(tmp_path):
    write_pairs(tmp_path, "a", "b")
    write_text(tmp_path / "train.txt", "a.jpg")
    assert read_names_by_split(tmp_path) == {"train": ["a.jpg"]}
    assert list_warnings(tmp_path) == ["b.jpg: is in none of train, val and test, and is ignored"]


@pytest.mark.parametrize("heading", ["split", "Teilmenge"])
@pytest.mark.parametrize("name", ["test", "eval", "Holdout"])
def test_split_column_is_recognized_under_any_heading(tmp_path, heading, name):
    write_image(tmp_path / "a.jpg")
    write_image(tmp_path / "b.jpg")
    write_text(tmp_path / "labels.csv", f"image,x,y,{heading}\na.jpg,5,5,train\nb.jpg,5,5,{name}\n")
    assert read_names_by_split(tmp_path) == {"train": ["a.jpg"], "test": ["b.jpg"]}


@pytest.mark.parametrize(
    ("stems", "files", "cause"),
    [
        (["train/a", "test/a", "holdout/a"], {}, "the split 'holdout' cannot be mapped"),
        (["images/a", "test_img/a"], {}, "images/a.jpg: has labels, but is in none of"),
        (["a", "b"], {"train.txt": "a.jpg\nb.jpg", "test.txt": "b.jpg"}, "lists b.jpg as train, and test.txt as test"),
        (["a"], {"train.txt": "a.jpg", "test.txt": "b.jpg"}, "test.txt, line 1: lists the image b.jpg"),
        (["may/a", "june/a"], {"data.yaml": "train: may\nval: june # later"}, "data.yaml: states the splits"),
        (["train/a", "test/b"], {"train.txt": "a.jpg\nb.jpg"}, "is in a test directory"),
        (["a", "b"], {"train.txt": "a.jpg", "test.txt": "b.jpg".encode("utf-16")}, "test.txt: is not UTF-8"),
    ],
)
def test_conflicting_or_unreadable_split_is_refused(tmp_path, stems, files, cause):
    write_pairs(tmp_path, *stems)
    for name, content in files.items():
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    assert cause in list_errors(tmp_path)[0]


def test_unknown_values_of_a_split_column_are_refused(tmp_path):
    write_image(tmp_path / "a.jpg")
    write_image(tmp_path / "b.jpg")
    write_text(tmp_path / "labels.csv", "image,x,y,split\na.jpg,5,5,train\nb.jpg,5,5,unseen\n")
    assert "the split 'unseen' cannot be mapped" in list_errors(tmp_path)[0]


def test_test_split_without_any_labels_is_unlabelled(tmp_path):
    write_pairs(tmp_path, "train/a", "val/a")
    write_image(tmp_path / "test/a.jpg")
    assert list(read_names_by_split(tmp_path)) == ["train", "val", "unlabelled"]
    write_pair(tmp_path / "test/b.jpg")
    assert list_errors(tmp_path)[0].startswith("test/a.jpg: has no labels")
