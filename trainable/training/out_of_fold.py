"""Count maps of labelled images, each from a model that was not trained on that image."""

import io
import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import batched
from typing import override

import numpy as np
import torch
from torch import Tensor

from trainable.config import RunConfig
from trainable.data.array_cache import ArrayCache
from trainable.data.crop_loader import list_training_transforms
from trainable.data.dataset import Dataset, Sample
from trainable.data.loading import compute_dataset_fingerprint
from trainable.data.transforms import ImageTransform
from trainable.errors import UserError
from trainable.networks.frozen import FrozenBackbone
from trainable.networks.weights import compute_weights_fingerprint
from trainable.run_id import compute_run_id
from trainable.storage.directory import StorageDirectory
from trainable.training.local_run import train_with_checkpoints
from trainable.training.trainer import Trainer

FOLD_DIRECTORY = ".folds"
MIN_TRAINING_POINT_COUNT, MIN_STEP_COUNT = 25_000, 500  # over all crops of a fold
MAX_EPOCH_FACTOR = 10
_FEATURE_CHUNK_SIZE = 16  # images in one cache file, which is the unit of progress and of resumption

type ProgressCallback = Callable[[str, int, int], object]  # (phase, completed steps, total steps)


@dataclass(frozen=True)
class OutOfFoldPredictions:
    """The result of a cross-validation."""

    samples: list[Sample]
    count_maps: list[np.ndarray]  # (rows, columns) for each sample
    statistics: list[dict[str, float]]  # each fold's `RunResult.statistics`


class _SharedArrayCache(ArrayCache):
    """Serves any subset of ``chunks`` from their files, so that all folds share one feature extraction."""

    def __init__(self, extractor: FrozenBackbone | None, device: torch.device, chunks: list[list[Sample]]) -> None:
        super().__init__(extractor, device)
        self._arrays: dict[tuple[Sample, ImageTransform], Tensor] = {}
        self._chunk_of_sample = {sample: chunk for chunk in chunks for sample in chunk}

    @override
    def load_arrays(self, samples: list[Sample], transform: ImageTransform) -> list[Tensor]:
        for sample in samples:
            if (sample, transform) not in self._arrays:
                chunk = self._chunk_of_sample[sample]
                arrays = super().load_arrays(chunk, transform)
                self._arrays |= {(member, transform): array for member, array in zip(chunk, arrays, strict=True)}
        return [self._arrays[sample, transform] for sample in samples]


def predict_out_of_fold(
    config: RunConfig,
    dataset: Dataset,
    fold_count: int,
    device: torch.device,
    directory: StorageDirectory,
    checkpoint_seconds: float,
    on_progress: ProgressCallback,
) -> OutOfFoldPredictions:
    """Cross-validate over the labelled images. Images of a stated test split are predicted, but never trained on.

    Each fold's checkpoint and maps are stored in ``directory``, so that another call continues this one.
    """
    test_samples = dataset.splits.get("test", []) if dataset.splits.keys() & {"train", "val"} else []
    samples = [sample for name, split in dataset.splits.items() if name != "unlabelled" for sample in split]
    test_set = set(test_samples)
    training_samples = [sample for sample in samples if sample not in test_set]
    folds = _assign_folds(training_samples, test_samples, fold_count, config.data.split_seed)
    train = replace(config.train, use_validation=False, select="last", validate_every=config.train.epochs)
    config = replace(config, train=train, test=False)
    array_cache: ArrayCache | None = None
    count_maps: dict[Sample, np.ndarray] = {}
    statistics, names = [], []
    for fold in range(fold_count):
        held_out = [sample for sample in samples if folds[sample.content_id] == fold]
        remaining = [sample for sample in training_samples if folds[sample.content_id] != fold]
        data = Dataset(dataset.layout, None, {"train": remaining, "val": held_out})
        run_id = compute_run_id(config, compute_dataset_fingerprint(data), compute_weights_fingerprint(config.model))
        names.append(name := f"{run_id}.npz")
        result_name, checkpoint_name = f"{FOLD_DIRECTORY}/{name}", f"{FOLD_DIRECTORY}/{run_id}.safetensors"
        if not directory.exists(result_name):
            array_cache = array_cache or _prepare_arrays(config, training_samples, test_samples, device, on_progress)
            trainer = Trainer(config, data, device, array_cache=array_cache)

            def report_epoch(row: dict, fold: int = fold) -> None:
                on_progress("Training the folds", fold * train.epochs + row["epoch"], fold_count * train.epochs)

            result = train_with_checkpoints(trainer, directory, checkpoint_name, checkpoint_seconds, report_epoch)
            maps = [trainer.method.count_map(output)[0].cpu().numpy() for output in trainer.iter_outputs("val")]
            buffer = io.BytesIO()
            np.savez(buffer, *maps, allow_pickle=False, **result.statistics)
            directory.write(result_name, buffer.getvalue())
            directory.remove(checkpoint_name)
        with np.load(io.BytesIO(directory.read(result_name))) as archive:
            count_maps |= {sample: archive[f"arr_{index}"] for index, sample in enumerate(held_out)}
            statistics.append({key: float(archive[key]) for key in archive if not key.startswith("arr_")})
    for info in directory.list_files(FOLD_DIRECTORY):
        if re.fullmatch(r"[0-9a-f]{16}\.npz", info.base_name) and info.base_name not in names:
            directory.remove(f"{FOLD_DIRECTORY}/{info.base_name}")
    return OutOfFoldPredictions(samples, [count_maps[sample] for sample in samples], statistics)


def estimate_required_epochs(config: RunConfig, dataset: Dataset, fold_count: int) -> int:
    """Return ``train.epochs``, raised for a small or sparse dataset, on which an epoch teaches little."""
    train, samples = config.train, dataset.splits.get("train") or dataset.splits.get("all") or []
    transform, fraction = ImageTransform(config.data.max_side), 1 - 1 / fold_count
    point_count = fraction * sum(
        len(sample.get_points())
        * np.minimum(1, np.divide(train.crop_size[::-1], transform.get_output_size(sample.size))).prod()
        for sample in samples
    )
    step_count = math.ceil(fraction * len(samples) / train.batch_size)
    required = max(MIN_TRAINING_POINT_COUNT / max(point_count, 1), MIN_STEP_COUNT / max(step_count, 1))
    return int(np.clip(math.ceil(required), train.epochs, MAX_EPOCH_FACTOR * train.epochs))


def _assign_folds(training: list[Sample], test: list[Sample], fold_count: int, seed: int) -> dict[str, int]:
    """Return the fold of each content ID, so that copies of an image share a fold."""
    folds: dict[str, int] = {}
    for samples in (training, test):
        content_ids = list(dict.fromkeys(sample.content_id for sample in samples if sample.content_id not in folds))
        if samples is training and len(content_ids) < fold_count:
            raise UserError(f"--folds {fold_count} requires as many labelled training images, not {len(content_ids)}.")
        order = np.random.default_rng(seed).permutation(len(content_ids))
        folds |= dict(zip(content_ids, (order % fold_count).tolist(), strict=True))
    return folds


def _prepare_arrays(
    config: RunConfig, training: list[Sample], test: list[Sample], device: torch.device, on_progress: ProgressCallback
) -> ArrayCache:
    """Decode the images, and extract a frozen backbone's features, which depend on no label."""
    config.check_components()
    transform = ImageTransform(config.data.max_side)
    frozen = None
    if config.model.frozen:
        frozen = FrozenBackbone(config.model, training, transform, device, config.component_plugins)
    chunk_size = max(_FEATURE_CHUNK_SIZE, len(training) // 50)  # bounds the number of open files
    training_chunks, test_chunks = ([list(chunk) for chunk in batched(split, chunk_size)] for split in (training, test))
    array_cache = _SharedArrayCache(frozen, device, training_chunks + test_chunks)
    transforms = dict.fromkeys([transform, *(list_training_transforms(config) if frozen else ())])
    jobs = [(chunk, item) for item in transforms for chunk in training_chunks]
    jobs += [(chunk, transform) for chunk in test_chunks]
    for index, job in enumerate(jobs):
        on_progress("Preparing the images", index, len(jobs))
        array_cache.load_arrays(*job)
    return array_cache
