"""Random crops. They depend on the seed and the epoch alone, so every method trains on the same ones."""

import math
import zlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from trainable.config import RunConfig
from trainable.data.array_cache import ArrayCache
from trainable.data.augmentations import Augmentation
from trainable.data.dataset import Sample
from trainable.data.noise import apply_label_noise
from trainable.data.targets import BatchTargets, Crop, TrainingImage
from trainable.data.transforms import ImageTransform

type SeededAugmentations = list[tuple[Augmentation, np.random.Generator]]


def list_training_transforms(config: RunConfig) -> list[ImageTransform]:
    flips = (False, True) if config.train.flip else (False,)
    return [ImageTransform(config.data.max_side, scale, flipped) for scale in config.train.scales for flipped in flips]


class CropLoader:
    """Yields batches of crops on `device`. A crop is cut and resized on whichever device holds its image."""

    def __init__(
        self, config: RunConfig, splits: list[list[Sample]], cache: ArrayCache, device: torch.device | None = None
    ) -> None:
        self.config, self.stride, self.device = config, cache.stride, device or torch.device("cpu")
        self.transforms = list_training_transforms(config)
        self.augmentations: dict[str, Augmentation] = config.train.build_augmentations()
        # Pixels are flipped as they are cropped. Features are no mirror image of each other, so both are stored.
        self._flips_crops = cache.extractor is None
        stored_transforms = [replace(t, flipped=False) if self._flips_crops else t for t in self.transforms]
        self.arrays = [
            [array for split in splits for array in cache.load_arrays(split, transform)]
            for transform in stored_transforms
        ]
        self.images = [
            TrainingImage(sample, apply_label_noise(sample, config.noise, config.seed))
            for split in splits
            for sample in split
        ]
        self.step_count = -(-len(self.images) // config.train.batch_size)

    def iter_epoch(self, epoch: int) -> Iterator[tuple[Tensor, BatchTargets]]:
        """Yield one crop of each image, as (B, H, W, C) batches with their targets. Epochs count from 0."""
        train, seed = self.config.train, self.config.seed
        rng = np.random.default_rng([seed, epoch])
        augmentations = [
            (augmentation, np.random.default_rng([seed, epoch, zlib.crc32(name.encode())]))
            for name, augmentation in self.augmentations.items()
        ]
        order, example = rng.permutation(len(self.images)).tolist(), self.arrays[0][0]
        shape = *(side // self.stride for side in train.crop_size), example.shape[2]
        # Staging in pinned memory lets the upload overlap with the device's queued work.
        is_staged = self.device.type == "cuda" and any(array.is_cpu for arrays in self.arrays for array in arrays)
        for step in range(self.step_count):
            indices = order[step * train.batch_size : (step + 1) * train.batch_size]
            inputs = torch.empty(
                len(indices),
                *shape,
                dtype=example.dtype,
                device="cpu" if is_staged else example.device,
                pin_memory=is_staged,
            )
            crops = [
                self._sample_crop(index, output, rng, augmentations)
                for index, output in zip(indices, inputs, strict=True)
            ]
            progress = min(1.0, (epoch * self.step_count + step) / (train.epochs * self.step_count))
            yield inputs.to(self.device, non_blocking=True), BatchTargets(crops, progress)

    def _sample_crop(
        self, index: int, output: Tensor, rng: np.random.Generator, augmentations: SeededAugmentations
    ) -> Crop:
        """Write a random crop of image `index` to the (H, W, C) `output`, and return its labels."""
        transform_index, image = rng.integers(len(self.transforms)), self.images[index]
        transform, array = self.transforms[transform_index], self.arrays[transform_index][index]
        (height, width, _), (array_height, array_width, _) = output.shape, array.shape
        scale = math.prod(augmentation.sample_scale(own_rng) for augmentation, own_rng in augmentations)
        if self.config.train.enlarge:
            scale = max(scale, height / array_height, width / array_width)
        rows, columns = max(1, round(height / scale)), max(1, round(width / scale))
        top = int(rng.integers(max(0, array_height - rows) + 1))
        left = int(rng.integers(max(0, array_width - columns) + 1))

        if transform.flipped and self._flips_crops:
            region = array[top : top + rows, max(0, array_width - left - columns) : array_width - left].flip(1)
        else:
            region = array[top : top + rows, left : left + columns]
        if region.shape[:2] != (rows, columns):
            region = functional.pad(region, (0, 0, 0, columns - region.shape[1], 0, rows - region.shape[0]))

        corner = np.array([[left * self.stride], [top * self.stride]], dtype=np.float32)
        points = (image.get_transformed_points(transform) - corner).T
        image_width, image_height = transform.get_output_size(image.sample.size)
        scale_x, scale_y = width / columns, height / rows
        if augmentations or (rows, columns) != (height, width):
            points = points * np.array([scale_x, scale_y], np.float32)
            region, points = _augment_crop(region, points, (height, width), augmentations)
        output.copy_(region)
        image_size = image_width * scale_x, image_height * scale_y
        return Crop(image, image_size, points, (width * self.stride, height * self.stride))


def _augment_crop(
    region: Tensor, points: np.ndarray, size: tuple[int, int], augmentations: SeededAugmentations
) -> tuple[Tensor, np.ndarray]:
    """Resize the (rows, columns, 3) `region` to `size` = (H, W), then apply each augmentation to it and to `points`."""
    pixels = region.permute(2, 0, 1).to(torch.float32, memory_format=torch.contiguous_format)
    if pixels.shape[1:] != size:
        pixels = functional.interpolate(pixels[None], size, mode="bilinear", antialias=True)[0]
    for augmentation, rng in augmentations:
        pixels, points = augmentation.apply(pixels, points, rng)
    return pixels.round().clamp_(0, 255).permute(1, 2, 0), np.asarray(points, np.float32)
