import shutil
from dataclasses import replace

import numpy as np
import pytest

from tests.trainable.data.samples import build_samples
from trainable.config import DataConfig
from trainable.data.dataset import Dataset
from trainable.data.loading import compute_dataset_fingerprint, load_data, resolve_data_directory
from trainable.data.splits import split_dataset
from trainable.errors import UserError


def get_names(dataset, split):
    return {sample.name for sample in dataset.splits[split]}


def test_validation_takes_an_image_from_each_band_of_counts():
    dataset = Dataset("", None, {"train": build_samples(range(100)), "test": build_samples([1])})
    split = split_dataset(dataset, DataConfig(validation_share=0.1))
    assert sorted(len(sample.points) // 10 for sample in split.splits["val"]) == list(range(10))
    assert len(get_names(split, "train") | get_names(split, "val")) == 100 and len(get_names(split, "train")) == 90


def test_five_folds_test_each_image_once_whatever_the_labels():
    def held_out(counts, fold):
        return get_names(
            split_dataset(Dataset("", None, {"all": build_samples(counts)}), DataConfig(fold=fold)), "test"
        )

    folds = [held_out(range(50), fold) for fold in range(5)]
    assert [len(fold) for fold in folds] == [10] * 5 and len(set().union(*folds)) == 50
    assert held_out(range(50, 0, -1), 0) == folds[0]
    with pytest.raises(UserError, match="fold must be below 5"):
        held_out(range(50), 5)


def test_copies_of_an_image_stay_in_one_split():
    originals = build_samples(range(20))
    dataset = Dataset(
        "", None, {"all": originals + [replace(sample, name=f"copy {sample.name}") for sample in originals]}
    )
    digests = [{sample.digest for sample in split} for split in split_dataset(dataset, DataConfig()).splits.values()]
    assert sum(map(len, digests)) == 20


def test_where_test_labels_are_secret_validation_is_held_out_from_training():
    train, val = build_samples(range(30))[:24], build_samples(range(30))[24:]
    split = split_dataset(
        Dataset("", "nwpu", {"train": train, "val": val, "unlabelled": build_samples([0])}), DataConfig()
    )
    assert split.splits["test"] == val and get_names(split, "val") < {sample.name for sample in train}


def test_too_few_images_are_refused():
    with pytest.raises(UserError, match="at least 2 are required"):
        split_dataset(Dataset("", None, {"all": build_samples([1, 2])}), DataConfig())


def test_fingerprint_follows_the_labels_and_not_the_directory(tmp_path):
    original = DataConfig(synthetic=12)
    copy = DataConfig(path=str(shutil.copytree(resolve_data_directory(original), tmp_path / "copy")))
    assert compute_dataset_fingerprint(load_data(copy)) == compute_dataset_fingerprint(load_data(original))
    label = tmp_path / "copy/test/00000.npy"
    np.save(label, np.load(label) * 0.99)
    assert compute_dataset_fingerprint(load_data(copy)) != compute_dataset_fingerprint(load_data(original))


def test_synthetic_crowds_have_empty_scenes_and_a_density_gradient():
    points = [sample.points for split in load_data(DataConfig(synthetic=120)).splits.values() for sample in split]
    counts, heights = [len(sample) for sample in points], np.concatenate(points)[:, 1]
    assert min(counts) == 0 and max(counts) > 150
    assert (heights < 64).mean() > 0.55
