"""The checks and the preparation of a node before it trains."""

import gc
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

import torch

from trainable.acceleration import is_gpu_acceleration_enabled
from trainable.config import DataConfig, ModelConfig
from trainable.data.loading import compute_dataset_fingerprint, load_data
from trainable.errors import NodeSetupError, UserError
from trainable.hardware import describe_machine, get_host_name
from trainable.networks.weights import compute_weights_fingerprint
from trainable.run_request import RunContext, RunRequest
from trainable.storage.run_store import RunStore
from trainable.training.persistent_run import build_trainer

MEASURED_STEP_COUNT = 30  # a step's memory varies with its batch's points
MAX_CUDA_CONTEXT_BYTES = 3 * 2**29  # the rest of the memory outside PyTorch's allocator belongs to other processes


@dataclass(frozen=True)
class DatasetInfo:
    """A dataset with its splits, as one node reads it."""

    layout: str
    benchmark: str | None
    fingerprint: str
    splits: list[dict[str, Any]]  # "image", "split" and "true_count"
    notes: list[str]


@dataclass(frozen=True)
class NodeInfo:
    """What a node reports before any training."""

    datasets: dict[DataConfig, DatasetInfo]
    weights_fingerprints: dict[ModelConfig, str]
    device: str
    hardware: str


@dataclass(frozen=True)
class GpuMemoryUsage:
    """Measured on one GPU, in bytes."""

    trial_bytes: int  # the largest trial's peak, with its CUDA context
    free_bytes: int


def inspect_node(
    data_configs: Sequence[DataConfig],
    model_configs: Sequence[ModelConfig],
    requested_device: str,
    has_gpu: bool,
    thread_count: int,
) -> NodeInfo:
    """Read the datasets and the weights, and select the device. Raise UserError if one is unavailable.

    `has_gpu` says whether trials on this node are assigned a GPU.
    """
    datasets = {config: _inspect_dataset(config) for config in data_configs}
    weights_fingerprints = {config: compute_weights_fingerprint(config) for config in model_configs}
    device = "cuda" if requested_device == "cuda" or (requested_device == "auto" and has_gpu) else "cpu"
    if device == "cuda" and not (has_gpu and torch.cuda.is_available()):
        raise UserError(
            f"resources.device={requested_device} selects a GPU, but PyTorch {torch.__version__} finds no CUDA device "
            "for a trial to use. Repair the installation, or set resources.device=cpu."
        )
    return NodeInfo(datasets, weights_fingerprints, device, describe_machine(device, thread_count)["hardware"])


def verify_node(context: RunContext) -> None:
    """Raise NodeSetupError unless this node has the study's device, and can read and write its output directory."""
    if context.device == "cuda" and not torch.cuda.is_available():
        raise NodeSetupError(f"The study trains on CUDA, but PyTorch finds no CUDA device on {get_host_name()}.")
    if context.session_marker:
        store = RunStore(context.output_directory)
        if not store.exists(context.session_marker):
            raise NodeSetupError(
                f"--out {store} is not shared with {get_host_name()}. Give a shared directory or an s3:// URI."
            )
        store.write(context.session_marker, b"")


def fill_cache(requests: Sequence[RunRequest], context: RunContext, thread_count: int) -> None:
    """Put the images or features that `requests` read into this node's cache, with `thread_count` threads."""
    for request in _deduplicate(requests, "data", "model", "train.scales", "train.flip", "train.use_validation"):
        trainer = build_trainer(request, replace(context, thread_count=thread_count))
        for split in ("val", "test", "unlabelled") if request.config.test else ("val",):
            if split in trainer.splits:
                trainer.array_cache.load_arrays(trainer.splits[split], trainer.transform)


def verify_training_steps(requests: Sequence[RunRequest], context: RunContext) -> GpuMemoryUsage | None:
    """Train a step of each method and network, since a listed device can still fail at its first kernel.

    Returns:
        On CUDA with GPU acceleration enabled, the memory that training and validation took.
    """
    measures_memory, peak_bytes, losses = context.device == "cuda" and is_gpu_acceleration_enabled(), 0, []
    for request in _deduplicate(requests, "method", "model", "train.crop", "train.batch_size", "data.path"):
        if measures_memory:
            _release_gpu_memory()
            torch.cuda.reset_peak_memory_stats()
        try:
            losses.append(_train_steps(request, context, measures_memory))
        except UserError:
            raise
        except Exception as error:
            raise UserError(
                f"The first steps of the method {request.config.method} on {context.device} raised "
                f"{type(error).__name__}: {error}"
            ) from error
        peak_bytes = max(peak_bytes, torch.cuda.max_memory_reserved()) if measures_memory else 0
    if losses and not any(map(math.isfinite, losses)):
        raise UserError(f"The first steps on {context.device} gave no finite loss for any method: {losses}.")
    if not measures_memory:
        return None
    _release_gpu_memory()
    free_bytes, total_bytes = torch.cuda.mem_get_info()
    context_bytes = min(total_bytes - free_bytes - torch.cuda.memory_reserved(), MAX_CUDA_CONTEXT_BYTES)
    return GpuMemoryUsage(peak_bytes + context_bytes, free_bytes)


def _train_steps(request: RunRequest, context: RunContext, measures_memory: bool) -> float:
    trainer = build_trainer(request, context)
    loss = trainer.train_epoch(0, max_steps=MEASURED_STEP_COUNT if measures_memory else 1)["loss_total"]
    if measures_memory:
        trainer.train_epoch(1, max_steps=1)  # compiles for half batches, which a first epoch may not use
        for _ in trainer.iter_outputs("val"):  # in float32, as the test split is evaluated
            pass
    return loss


def _release_gpu_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def _inspect_dataset(config: DataConfig) -> DatasetInfo:
    data = load_data(config)
    splits = [
        {"image": sample.name, "split": split, "true_count": None if sample.points is None else len(sample.points)}
        for split, samples in data.splits.items()
        for sample in samples
    ]
    return DatasetInfo(data.layout, data.benchmark, compute_dataset_fingerprint(data), splits, list(data.notes))


def _deduplicate(requests: Sequence[RunRequest], *attributes: str) -> list[RunRequest]:
    """Return one request for each combination of the dotted `attributes` of their configs."""
    get_key = attrgetter(*attributes)
    return list({get_key(request.config): request for request in requests}.values())
