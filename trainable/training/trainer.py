"""The training loop of one run, on any device."""

import math
import time
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from itertools import islice
from statistics import fmean
from typing import Any, cast

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from trainable.acceleration import is_gpu_acceleration_enabled
from trainable.cells import compute_max_cell_count
from trainable.config import RunConfig
from trainable.data.array_cache import ArrayCache
from trainable.data.crop_loader import CropLoader
from trainable.data.dataset import Dataset
from trainable.data.noise import apply_label_noise, compute_label_ratio
from trainable.data.targets import BatchTargets
from trainable.data.transforms import ImageTransform
from trainable.errors import DivergenceError
from trainable.losses.count_floor import compute_count_floor_penalty
from trainable.losses.kernels.triton_support import supports_triton
from trainable.methods import build_method
from trainable.methods.base import MAX_COUNT_FLOOR, Method, TrainingSetSummary
from trainable.metrics.evaluation import Evaluation, evaluate_images, predict_counts
from trainable.networks.frozen import FrozenBackbone
from trainable.networks.initialization import initialize_network
from trainable.networks.tiles import predict_tiled
from trainable.plugins import compute_plugin_fingerprint
from trainable.profiling.phase_timer import time_phase
from trainable.training.overlap import backpropagate_halves, can_split_batches
from trainable.training.training_state import TrainingState, filter_by_prefix

COLLAPSE_FRACTION = 0.01  # of the points in an epoch's densest batch
COLLAPSE_WINDOW_EPOCHS, COLLAPSE_WINDOW_STEPS = 5, 200  # both consecutive: a network can recover from fewer
MIN_STEPS_TO_COMPILE = 1500  # on a GPU, where compilation takes as long as some thousand steps, once for a study


class RunStatus(StrEnum):
    COMPLETED = "completed"
    PRUNED = "pruned"
    FAILED = "failed"

    def __repr__(self) -> str:
        return repr(self.value)


@dataclass
class RunResult:
    """The outcome of a run. The field names are the keys of a stored record."""

    status: RunStatus
    error: str | None = None
    val_mae: float | None = None
    test_mae: float | None = None
    test_rmse: float | None = None
    history: list[dict] = field(default_factory=list)  # a row for each epoch
    predictions: list[dict] = field(default_factory=list)  # a row for each evaluated image
    maps: list[dict] = field(default_factory=list)
    statistics: dict[str, float] = field(default_factory=dict)  # of `Method.compute_statistics`


class Trainer:
    """Trains one run an epoch at a time. `method` replaces the one that `config` names.

    `array_cache` lets several runs share one feature extraction.
    """

    def __init__(
        self,
        config: RunConfig,
        data: Dataset,
        device: torch.device,
        method: Method | None = None,
        array_cache: ArrayCache | None = None,
    ) -> None:
        method = method or build_method(config)
        config.check_components()
        self.config, self.splits, self.device = config, data.splits, device
        self.transform = ImageTransform(config.data.max_side)
        self.validates = not (config.test and config.train.use_validation)
        training_splits = [self.splits["train"]] if self.validates else [self.splits["train"], self.splits["val"]]
        if array_cache is None:
            arguments = config.model, self.splits["train"], self.transform, device, config.component_plugins
            array_cache = ArrayCache(FrozenBackbone(*arguments) if config.model.frozen else None, device)
        self.array_cache, self.frozen = array_cache, cast(FrozenBackbone | None, array_cache.extractor)
        self.crop_loader = CropLoader(config, training_splits, self.array_cache, device)
        self._configured_method, self._training_set = method, self._summarize_training_set()
        self.method = method.adapt(self._training_set)

        torch.manual_seed(config.seed)
        self.network, self.max_count = initialize_network(config, self.method, self._get_max_count(), self.frozen)
        self.network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        step_count = self.crop_loader.step_count
        self.training_state = TrainingState(self.network, config.train, step_count, device, self._should_compile())

        self.history: list[dict] = []
        self._last_epoch: dict[str, float] = {}  # of `train_epoch`, which timing calls without a history
        self.best_weights: dict[str, Tensor] = {}
        self.result: RunResult | None = None

    def run_epoch(self) -> None:
        """Train one more epoch, validate if it is due, and set `result` if that ends the run."""
        train, epoch, start = self.config.train, len(self.history) + 1, time.perf_counter()
        row: dict[str, Any] = {"epoch": epoch} | self.train_epoch(epoch - 1)
        row["seconds"] = time.perf_counter() - start
        self.history.append(row)
        try:
            self._check_divergence()
            validation = None
            if self.validates and (epoch % train.validate_every == 0 or epoch >= train.epochs):
                validation = self._validate(row)
            if epoch >= train.epochs:
                self.result = self._build_result(validation)
            elif row.get("val_mae", 0) > dict(self.config.stop_above).get(epoch, math.inf):
                self.result = RunResult(RunStatus.PRUNED, val_mae=row["val_mae"], history=self.history)
        except DivergenceError as error:
            self.result = RunResult(RunStatus.FAILED, f"{error} (epoch {epoch})", history=self.history)

    def train_epoch(self, epoch: int, max_steps: int | None = None) -> dict[str, float]:
        """Train on the crops of `epoch`, which counts from 0, and return `enqueue_epoch`'s values."""
        means = self.enqueue_epoch(epoch, max_steps)
        self._last_epoch = dict(zip(means, torch.stack(list(means.values())).tolist(), strict=True))
        return self._last_epoch

    def enqueue_epoch(self, epoch: int, max_steps: int | None = None) -> dict[str, Tensor]:
        """Issue an epoch's steps without waiting for the device.

        Returns:
            The mean of each loss term as "loss_NAME", and as "counted_share" the predicted count of the densest batch
            divided by its number of points.
        """
        state = self.training_state
        torch.manual_seed(self.config.seed * 1_000_003 + epoch)  # for dropout, so that a checkpoint needs no RNG state
        self.network.train()
        loss_parameters = dict(self.network.loss_parameters)
        # After an epoch that counted well above the floor the barrier is idle, so its cost is spared.
        count_floor = 0 if self._last_epoch.get("counted_share", 0) > MAX_COUNT_FLOOR else self.method.count_floor
        step_terms, max_point_count, densest_batch_output = [], 0, None
        splits_batches = self._should_split_batches()
        with time_phase("data"):
            for inputs, labels in islice(self.crop_loader.iter_epoch(epoch), max_steps):
                labels.parameters = loss_parameters
                point_count = labels.point_count
                if splits_batches and not count_floor and len(inputs) > 1:  # the barrier needs the whole batch
                    terms, output = backpropagate_halves(state, self.method, inputs, labels)
                else:
                    graph_index = None if splits_batches else 0
                    terms, output = self._backpropagate_batch(inputs, labels, count_floor * point_count, graph_index)
                with time_phase("backward"):
                    state.update_weights(labels.progress)
                step_terms.append(torch.stack([term.detach() for term in terms.values()]))
                if point_count > max_point_count:
                    max_point_count, densest_batch_output = point_count, output.detach()
        means = {f"loss_{name}": mean for name, mean in zip(terms, torch.stack(step_terms).mean(0), strict=True)}
        if densest_batch_output is not None:
            means["counted_share"] = self.method.count_map(densest_batch_output).sum() / max_point_count
        return means

    def evaluate_validation(self) -> Evaluation:
        """Count the validation images, against their noisy labels."""
        samples, config = self.splits["val"], self.config
        label_counts = [len(apply_label_noise(sample, config.noise, config.seed)) for sample in samples]
        with self.training_state.autocast() if is_gpu_acceleration_enabled() else nullcontext():
            evaluation = predict_counts(self.method, samples, self.iter_outputs("val"), label_counts)
        for row in evaluation.predictions:  # a method that corrects for missing labels is judged on the labels' scale
            row["predicted_count"] *= self.method.get_label_ratio()
        return evaluation

    def evaluate_split(self, split: str, metric_names: Iterable[str] | None = None) -> Evaluation:
        """Compute per-image metrics, by default all: against clean labels on test, and against noisy ones elsewhere."""
        samples, config = self.splits[split], self.config
        if split != "test":
            samples = [replace(s, points=apply_label_noise(s, config.noise, config.seed)) for s in samples]
        return evaluate_images(self.method, samples, self.iter_outputs(split), self.transform, metric_names)

    def iter_outputs(self, split: str) -> Iterator[Tensor]:
        """Yield the evaluated network's (1, C, rows, columns) output for each image of `split`, on the device."""
        network = torch.no_grad()(self.training_state.averaged.eval().forward)
        for array in self.array_cache.load_arrays(self.splits[split], self.transform):
            yield predict_tiled(network, array, self.device, self.array_cache.stride, self.device)

    def get_evaluation_weights(self, with_frozen_backbone: bool = False) -> dict[str, Tensor]:
        """Return the weights that are scored. Those of a frozen backbone are included only on request."""
        weights = self.training_state.averaged.state_dict()
        if self.frozen and with_frozen_backbone:
            weights |= {f"backbone.{key}": value for key, value in load_file(self.frozen.file).items()}
        return weights

    def load_evaluation_weights(self, weights: dict[str, Tensor]) -> None:
        """Load what `get_evaluation_weights` returned, to score or to time a stored model."""
        self.network.load_state_dict(weights)
        self.training_state.averaged.load_state_dict(weights)

    def build_model_metadata(self) -> dict[str, Any]:
        """Return the description that a model file stores beside its weights."""
        return {
            "config": to_portable_dict(self.config, self._configured_method),
            "max_count": self.max_count,
            "seen_images": [sample.digest[:16] for split in ("train", "val") for sample in self.splits[split]],
        }

    def state_dict(self) -> dict[str, Tensor]:
        """Return the tensors that, with `history`, continue the run."""
        return self.training_state.state_dict() | {f"best/{key}": value for key, value in self.best_weights.items()}

    def load_state_dict(self, state: dict[str, Tensor], history: list[dict]) -> None:
        self.training_state.load_state_dict(state)
        self.best_weights, self.history = filter_by_prefix(state, "best"), history
        self._last_epoch = history[-1] if history else {}

    def _backpropagate_batch(
        self, inputs: Tensor, labels: BatchTargets, min_count: float, graph_index: int | None
    ) -> tuple[dict[str, Tensor], Tensor]:
        with time_phase("network"):
            output = self.training_state.forward(inputs, graph_index)
        with time_phase("loss"):
            terms = self.method.loss(output, labels)
            loss = terms["total"]
            if min_count:
                loss = loss + compute_count_floor_penalty(self.method.count_map(output), min_count)
        with time_phase("backward"):
            self.training_state.backpropagate(loss)
        return terms, output

    def _should_split_batches(self) -> bool:
        # Without CUDA graphs, launching the network twice costs the host more than the overlap saves.
        is_graphed = is_gpu_acceleration_enabled() and self.training_state.compiles
        return is_graphed and can_split_batches(self.network, self.method)

    def _summarize_training_set(self) -> TrainingSetSummary:
        images = self.crop_loader.images
        clean_counts = [len(image.sample.points) for image in images if image.sample.points is not None]
        sizes = [image.sample.size for image in images]
        order = np.random.default_rng(self.config.seed).permutation(len(images))
        return TrainingSetSummary(
            injected_label_ratio=compute_label_ratio(self.config.noise),
            label_counts=[len(images[index].points) for index in order],
            clean_counts=[clean_counts[index] for index in order],
            pixel_scale=fmean(self.transform.get_output_size(size)[0] / size[0] for size in sizes),
        )

    def _get_max_count(self) -> int:
        """Return the largest count in any cell of the training labels before noise, or 1."""
        samples = [image.sample for image in self.crop_loader.images]
        return max(
            1,
            *(
                compute_max_cell_count(
                    self.transform.transform_points(sample.points, sample.size),
                    self.transform.get_output_size(sample.size),
                )
                for sample in samples
                if sample.points is not None
            ),
        )

    def _should_compile(self) -> bool:
        train = self.config.train
        if self.device.type != "cuda" or train.compile is not None:
            return self.device.type == "cuda" and bool(train.compile)
        is_long = train.epochs * self.crop_loader.step_count >= MIN_STEPS_TO_COMPILE
        return is_gpu_acceleration_enabled() and is_long and not self.frozen and supports_triton(self.device)

    def _check_divergence(self) -> None:
        lr = self.config.train.lr
        if not math.isfinite(self.history[-1]["loss_total"]):
            raise DivergenceError(f"The loss turned NaN or infinite (train.lr={lr:g}).")
        window = max(COLLAPSE_WINDOW_EPOCHS, COLLAPSE_WINDOW_STEPS // self.crop_loader.step_count)
        fractions = [row.get("counted_share", 1) for row in self.history[-window:]]
        if len(fractions) == window and max(fractions) < COLLAPSE_FRACTION:
            raise DivergenceError(
                f"The output collapsed: the predicted count was below {COLLAPSE_FRACTION:.0%} of the true count for "
                f"{window} consecutive epochs (train.lr={lr:g})."
            )

    def _validate(self, row: dict) -> Evaluation:
        validation = self.evaluate_validation()
        best_mae = min((earlier["val_mae"] for earlier in self.history if "val_mae" in earlier), default=math.inf)
        row["val_mae"] = validation.mae
        if self.config.train.select == "best" and validation.mae < best_mae:
            self.best_weights = {key: value.clone() for key, value in self.get_evaluation_weights().items()}
        return validation

    def _build_result(self, validation: Evaluation | None) -> RunResult:
        averaged = self.training_state.averaged
        if self.best_weights:
            averaged.load_state_dict(self.best_weights)
            validation = self.evaluate_validation()
        result = RunResult(RunStatus.COMPLETED, val_mae=validation.mae if validation else None, history=self.history)
        parameters = {name: value.detach().cpu() for name, value in averaged.loss_parameters.items()}
        result.statistics = self.method.compute_statistics(parameters, self._training_set)
        evaluations = {"val": validation} if validation else {}
        if self.config.test:
            evaluations["test"] = test = self.evaluate_split("test")
            result.test_mae, result.test_rmse, result.maps = test.mae, test.rmse, test.maps
            if samples := self.splits.get("unlabelled"):
                outputs = self.iter_outputs("unlabelled")
                evaluations["unlabelled"] = predict_counts(self.method, samples, outputs, [None] * len(samples))
        result.predictions = [
            {"split": split} | row for split, evaluation in evaluations.items() for row in evaluation.predictions
        ]
        return result


def to_portable_dict(config: RunConfig, method: Method | None = None) -> dict[str, Any]:
    """Return `config` for storage: with all of the method's settings, no paths, and a plug-in's hash for its code."""
    values = asdict(config)
    values["settings"] = asdict(method or build_method(config))
    values["data"]["path"] = None
    values["component_plugins"] = [compute_plugin_fingerprint(source) for source in config.component_plugins]
    if config.model.has_weights_file:
        values["model"]["weights"] = "file"
    return values | {"plugin": config.plugin and compute_plugin_fingerprint(config.plugin)}
