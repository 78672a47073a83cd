"""Estimates of the duration of runs, from a few real steps."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch

from trainable.config import DataConfig, RunConfig
from trainable.data.crop_loader import list_training_transforms
from trainable.data.dataset import Dataset, Sample
from trainable.data.loading import load_data
from trainable.data.transforms import ImageTransform
from trainable.run_request import RunContext
from trainable.training.trainer import Trainer

MEASURED_STEP_COUNT = 5
MEASURED_IMAGE_COUNT = 3  # of the validation split, and of the test split


@dataclass(frozen=True)
class OperationTimings:
    """Seconds for one training crop, and for one pixel of each other operation."""

    training: float
    counting: float
    scoring: float
    preparation: float


def estimate_durations(configs: Sequence[RunConfig], context: RunContext) -> tuple[list[float], float]:
    """Return the seconds that each complete run takes, and the seconds that an empty cache takes to fill."""
    torch.set_num_threads(context.thread_count)
    load_dataset = cache(load_data)

    @cache
    def count_split_pixels(data: DataConfig) -> dict[str, int]:
        return {split: _count_pixels(data, samples) for split, samples in load_dataset(data).splits.items()}

    timings_by_key: dict[tuple, OperationTimings] = {}
    preparation_seconds: dict[tuple, float] = {}
    durations = []
    for config in configs:
        train, dataset, pixel_counts = config.train, load_dataset(config.data), count_split_pixels(config.data)
        images_key = config.data.path, config.data.max_side
        if (key := (images_key, config.method, config.model, train.crop, train.batch_size)) not in timings_by_key:
            timings_by_key[key] = _measure_operations(config, dataset, torch.device(context.device))
        timings, validates = timings_by_key[key], not (config.test and train.use_validation)
        image_count = len(dataset.splits["train"]) + (0 if validates else len(dataset.splits["val"]))
        validation_count = math.ceil(train.epochs / train.validate_every) if validates else 0
        seconds = (
            timings.training * train.epochs * image_count + timings.counting * pixel_counts["val"] * validation_count
        )
        if config.test:
            seconds += timings.scoring * pixel_counts["test"] + timings.counting * pixel_counts.get("unlabelled", 0)
        durations.append(seconds)

        transforms = [item for item in list_training_transforms(config) if config.model.frozen or not item.flipped]
        extra_copy_count = sum(transform.scale**2 for transform in transforms) - 1
        stored_pixel_count = sum(pixel_counts.values()) + extra_copy_count * (
            pixel_counts["train"] + pixel_counts["val"]
        )
        cache_key = images_key, config.model.frozen and config.model.backbone
        preparation_seconds.setdefault(cache_key, stored_pixel_count * timings.preparation)
    return durations, sum(preparation_seconds.values())


def _measure_operations(config: RunConfig, dataset: Dataset, device: torch.device) -> OperationTimings:
    """Time each operation on a dataset of one batch."""
    sizes = {"train": config.train.batch_size, "val": MEASURED_IMAGE_COUNT, "test": MEASURED_IMAGE_COUNT}
    splits = {
        split: [
            dataset.splits[split][index]
            for index in np.random.default_rng(0).permutation(len(dataset.splits[split]))[:size]
        ]
        for split, size in sizes.items()
    }
    train = replace(config.train, epochs=MEASURED_STEP_COUNT + 1, scales=(1.0,))
    trainer = Trainer(replace(config, test=False, train=train), replace(dataset, splits=splits), device)
    epochs, sample = iter(range(train.epochs)), splits["val"][0]
    store_pixels = trainer.frozen.extract_features if trainer.frozen else np.copy
    return OperationTimings(
        _time_call(lambda: trainer.train_epoch(next(epochs)), MEASURED_STEP_COUNT) / len(splits["train"]),
        _time_call(trainer.evaluate_validation) / _count_pixels(config.data, splits["val"]),
        _time_call(lambda: trainer.evaluate_split("test")) / _count_pixels(config.data, splits["test"]),
        _time_call(lambda: store_pixels(trainer.transform.transform_image(sample.open())))
        / _count_pixels(config.data, [sample]),
    )


def _time_call(function: Callable[[], object], repeat_count: int = 1) -> float:
    """Return the median seconds of a call, after one that compiles kernels and fills caches."""
    function()
    durations = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return statistics.median(durations)


def _count_pixels(data: DataConfig, samples: list[Sample]) -> int:
    return sum(math.prod(ImageTransform(data.max_side).get_output_size(sample.size)) for sample in samples)
