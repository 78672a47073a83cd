"""Division of a dataset into training, validation and test images. Copies of an image stay in one split."""

from dataclasses import replace

import numpy as np

from trainable.data.dataset import Dataset, Sample
from trainable.data_config import DataConfig
from trainable.errors import UserError


def split_dataset(dataset: Dataset, config: DataConfig) -> Dataset:
    """Return the dataset with train, val and test splits. Those that it does not state are held out from train."""
    splits = _get_stated_splits(dataset, config)
    generator = np.random.default_rng(config.split_seed)
    if "test" not in splits:
        splits["train"], splits["test"] = _hold_out_test(splits["train"], config, generator)
    elif config.fold:
        raise _build_fold_error(config, config.fold)
    # A benchmark's official splits may overlap. Validation selects settings, so it must not contain a test image.
    test_ids = {sample.content_id for sample in splits["test"]}
    if "val" in splits:
        splits["val"] = [sample for sample in splits["val"] if sample.content_id not in test_ids]
    else:
        splits["train"], splits["val"] = _hold_out_validation(splits["train"], test_ids, config, generator)
    if not splits["val"]:
        raise UserError(f"data.path={config.path!r} has no validation image that is not a copy of a test image.")
    return replace(dataset, splits=splits)


def count_dataset_folds(dataset: Dataset, config: DataConfig) -> int:
    """Return the number of values of ``data.fold``, which together test each image exactly once."""
    splits = _get_stated_splits(dataset, config)
    if "test" in splits:
        raise _build_fold_error(config, "all")
    image_count = len({sample.content_id for sample in splits["train"]})
    return -(-image_count // _compute_held_out_count(image_count, "test_share", config.test_share))


def _get_stated_splits(dataset: Dataset, config: DataConfig) -> dict[str, list[Sample]]:
    splits = {name: samples for name, samples in dataset.splits.items() if samples}
    if "unlabelled" in splits and "test" not in splits and "val" in splits:
        splits["test"] = splits.pop("val")  # the test labels are secret, so papers compare on these
    if "all" in splits:
        splits["train"] = splits.pop("all")
    if "train" not in splits:
        raise UserError(f"data.path={config.path!r} has no training images, only the splits {', '.join(splits)}.")
    return splits


def _build_fold_error(config: DataConfig, fold: int | str) -> UserError:
    return UserError(
        f"data.fold={fold} cannot be applied, because data.path={config.path!r} states its own test split. "
        "Remove data.fold, or set data.path to a directory of images without splits."
    )


def _hold_out_test(
    samples: list[Sample], config: DataConfig, generator: np.random.Generator
) -> tuple[list[Sample], list[Sample]]:
    """Return (remaining, held out). Not stratified, so that test labels do not influence the training set."""
    content_ids = list(dict.fromkeys(sample.content_id for sample in samples))
    fold_size = _compute_held_out_count(len(content_ids), "test_share", config.test_share)
    indices = generator.permutation(len(content_ids))[config.fold * fold_size : (config.fold + 1) * fold_size]
    if not len(indices):
        raise UserError(
            f"data.fold must be below {-(-len(content_ids) // fold_size)} for {len(content_ids)} images and "
            f"data.test_share={config.test_share}, not {config.fold}."
        )
    return _partition_samples(samples, {content_ids[index] for index in indices})


def _hold_out_validation(
    samples: list[Sample], excluded_ids: set[str], config: DataConfig, generator: np.random.Generator
) -> tuple[list[Sample], list[Sample]]:
    """Return (remaining, held out), with one image from each stratum of point counts and none of ``excluded_ids``."""
    point_counts = {sample.content_id: len(sample.points) for sample in samples if sample.points is not None}
    content_ids = sorted(point_counts, key=point_counts.__getitem__)
    stratum_count = _compute_held_out_count(len(content_ids), "validation_share", config.validation_share)
    held_out_ids = set()
    for stratum in np.array_split(np.arange(len(content_ids)), stratum_count):
        if eligible := [index for index in stratum if content_ids[index] not in excluded_ids]:
            held_out_ids.add(content_ids[generator.choice(eligible)])
    return _partition_samples(samples, held_out_ids)


def _compute_held_out_count(image_count: int, key: str, fraction: float) -> int:
    if image_count < 2:
        raise UserError(
            f"Cannot hold out data.{key}={fraction} from {image_count} labelled image: at least 2 are required."
        )
    return min(max(1, round(fraction * image_count)), image_count - 1)


def _partition_samples(samples: list[Sample], held_out_ids: set[str]) -> tuple[list[Sample], list[Sample]]:
    return (
        [sample for sample in samples if sample.content_id not in held_out_ids],
        [sample for sample in samples if sample.content_id in held_out_ids],
    )
