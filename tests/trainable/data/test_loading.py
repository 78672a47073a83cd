import os
from dataclasses import replace

import pytest

from tests.trainable.data.reading.dataset_factories import write_image, write_pair, write_text
from trainable.config import RunConfig
from trainable.data import dataset_cache
from trainable.data.loading import compute_dataset_fingerprint, count_folds, load_data, read_dataset_cached
from trainable.data_config import DataConfig
from trainable.errors import UserError
from trainable.storage.directory import StorageDirectory
from trainable.storage.output_guard import OutputGuard
from trainable.storage.run_store import STUDY_MARKER


def write_dataset(root, image_count=6):
    for index in range(image_count):
        write_pair(root / f"{index}.jpg")
    return DataConfig(str(root))


@pytest.mark.parametrize("image_count", [7, 11, 15])
def test_folds_test_each_image_exactly_once(tmp_path, image_count):
    config = write_dataset(tmp_path, image_count)
    folds = [load_data(replace(config, fold=fold)).splits["test"] for fold in range(count_folds(config))]
    assert sorted(sample.name for fold in folds for sample in fold) == sorted(f"{i}.jpg" for i in range(image_count))


def test_fold_is_refused_with_a_stated_test_split():
    with pytest.raises(UserError, match=r"data\.fold=1 cannot be applied"):
        load_data(DataConfig(synthetic=8, fold=1))
    with pytest.raises(UserError, match=r"data\.fold=all cannot be applied"):
        count_folds(DataConfig(synthetic=8))


@pytest.mark.parametrize("output_name", ["runs/a", "."])
def test_output_inside_the_data_directory_is_ignored(tmp_path, output_name):
    config = write_dataset(tmp_path)
    expected = compute_dataset_fingerprint(load_data(config))
    output_directory = tmp_path / output_name
    write_text(output_directory / STUDY_MARKER, "")
    write_image(output_directory / "report/figures/accuracy.png")
    write_text(output_directory / "records/0123456789abcdef.json", "[[1, 2]]")
    guard = OutputGuard(StorageDirectory(output_directory), "predict")
    guard.write_files({"points.csv": b"image,x,y\n0.jpg,1,2", "a.png": (tmp_path / "0.jpg").read_bytes()})
    dataset = load_data(config)
    assert (compute_dataset_fingerprint(dataset), dataset.notes) == (expected, [])


def test_edited_prediction_file_is_read_as_labels(tmp_path):
    write_image(tmp_path / "a.jpg")
    OutputGuard(StorageDirectory(tmp_path), "predict").write_files({"points.csv": b"image,x,y\na.jpg,10,20"})
    write_text(tmp_path / "points.csv", "image,x,y\na.jpg,10,25")
    assert read_dataset_cached(DataConfig(str(tmp_path))).splits["all"][0].points.tolist() == [[10, 25]]


def test_cache_is_rebuilt_only_after_a_reader_changes(tmp_path, monkeypatch):
    dataset, calls = read_dataset_cached(write_dataset(tmp_path)), []
    for source_hash in ("old", "old", "new"):
        monkeypatch.setattr(dataset_cache, "_compute_reader_source_hash", lambda value=source_hash: value)
        cached = dataset_cache.get_or_read_dataset(tmp_path, None, lambda: calls.append(1) or dataset)
    assert len(calls) == 2 and compute_dataset_fingerprint(cached) == compute_dataset_fingerprint(dataset)


def test_integer_classes_are_accepted(tmp_path):
    write_image(tmp_path / "a.jpg")
    write_text(tmp_path / "a.csv", "x,y,class\n10,20,1\n30,40,2")
    config = RunConfig.from_dict({"data": {"path": str(tmp_path), "classes": [1]}}).data
    assert read_dataset_cached(config).splits["all"][0].points.tolist() == [[10, 20]]


def test_latin1_file_name_becomes_valid_unicode(tmp_path):
    write_pair(tmp_path / os.fsdecode(b"caf\xe9.jpg"))
    (sample,) = read_dataset_cached(DataConfig(str(tmp_path))).splits["all"]
    assert (sample.name, sample.open().size) == (r"caf\xe9.jpg", (160, 80))
