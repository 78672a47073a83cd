"""The interface to the machines that a study trains on."""

import logging
import math
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, chdir, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from study.config.schema import ResourceConfig
from study.execution.gpu_packing import GpuPacker, compute_trials_per_gpu, count_trials_per_gpu
from study.execution.process_state import patch_environment, preserve_signal_handler, set_log_level
from trainable import acceleration
from trainable.config import DataConfig, ModelConfig
from trainable.run_request import RunContext, RunRequest

if TYPE_CHECKING:
    from trainable.training.preflight import GpuMemoryUsage, NodeInfo

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class NodeCapacity:
    """The resources of one node."""

    cpu_count: int
    gpu_count: int
    memory_bytes: float


class Backend(ABC):
    """One machine or a cluster.

    Args:
        resources: The study's resources.
        plugin_sources: The plug-ins that every process loads.
    """

    idle_worker_seconds = math.inf  # how long a worker process without a trial is kept
    min_queue_length = 0  # trials that are submitted beyond the free slots, so that an autoscaler sees them
    owns_ray_session = True

    def __init__(self, resources: ResourceConfig, plugin_sources: Sequence[str]) -> None:
        self.resources, self.plugin_sources = resources, tuple(plugin_sources)
        self.gpu_packer = GpuPacker(resources.gpu or 0.0)

    @abstractmethod
    def connect(self) -> AbstractContextManager[None]:
        """Return the context of every other call."""

    @abstractmethod
    def start_training_session(self) -> AbstractContextManager[None]:
        """Return a context in which Ray is initialized."""

    @abstractmethod
    def list_capacities(self) -> list[NodeCapacity]:
        """Return the resources of each live node."""

    @abstractmethod
    def wait_for_slots(self) -> int:
        """Return `count_trial_slots()` once it is positive. Raise UserError if no node can hold a trial."""

    @abstractmethod
    def count_folds(self, data: DataConfig) -> int:
        """Return the number of folds in which each image is tested once."""

    @abstractmethod
    def inspect_nodes(self, data_configs: Sequence[DataConfig], model_configs: Sequence[ModelConfig]) -> "NodeInfo":
        """Verify that every node has the same inputs and the same kind of device, and return one node's report."""

    @abstractmethod
    def prepare_nodes(self, requests: Sequence[RunRequest], context: RunContext) -> None:
        """Fill each node's cache for `requests`, verify that it can train them, and measure their GPU memory."""

    @abstractmethod
    def run_exclusively[T](self, function: Callable[..., T], *arguments: Any) -> T:
        """Run `function(*arguments)` with exclusive use of one device, and return its result."""

    def get_trial_resources(self) -> dict[str, float]:
        return {"CPU": self.resources.cpu, "GPU": self.gpu_packer.fraction}

    def count_trial_slots(self) -> int:
        """Return how many trials can run at once."""
        slot_count = sum(map(self.count_node_slots, self.list_capacities()))
        return min(slot_count, self.resources.max_concurrent or slot_count)

    def count_node_slots(self, node: NodeCapacity) -> int:
        cpu_slots, fraction = node.cpu_count // self.resources.cpu, self.gpu_packer.fraction
        return min(cpu_slots, node.gpu_count * count_trials_per_gpu(fraction)) if fraction else cpu_slots

    def update_gpu_demand(self, runnable_count: int) -> None:
        """Pack the GPUs as densely as `runnable_count` trials need, within the measured limit."""
        runnable_count = min(runnable_count, self.resources.max_concurrent or runnable_count)
        self.gpu_packer.update_demand(runnable_count, sum(node.gpu_count for node in self.list_capacities()))

    def format_request(self) -> str:
        return f"{self.resources.cpu} CPU and {self.gpu_packer.fraction:g} GPU"

    def format_timeout_message(self) -> str:
        timeout = f"{self.resources.wait_seconds:g} s (resources.wait_seconds)"
        return f"No node had {self.format_request()} free for a trial within {timeout}."

    def select_default_gpu_fraction(self, gpu_count: int) -> None:
        """Without `resources.gpu`, request a whole GPU where one is used, until a trial's memory is measured."""
        if self.resources.gpu is None:
            device = self.resources.device
            self.gpu_packer = GpuPacker(float(device == "cuda" or (gpu_count > 0 and device == "auto")))

    def enable_gpu_packing(self, measurements: Sequence[tuple[NodeCapacity, "GpuMemoryUsage | None"]]) -> None:
        """Without `resources.gpu`, allow as many trials on a GPU as fit on every node."""
        limits = {
            compute_trials_per_gpu(
                usage.trial_bytes,
                usage.free_bytes,
                node.cpu_count // self.resources.cpu // node.gpu_count,
                node.memory_bytes / node.gpu_count,
            ): usage
            for node, usage in measurements
            if usage
        }
        if limits and self.resources.gpu is None:
            self.gpu_packer.enable_packing(limit := min(limits))
            logger.info(
                "A trial takes %.1f GB of GPU memory: up to %d share a GPU.", limits[limit].trial_bytes / 1e9, limit
            )


def get_forwarded_environment() -> dict[str, str]:
    """Return the only variable that a cluster's processes get from this one."""
    return {acceleration.ENVIRONMENT_VARIABLE: "1"} if acceleration.is_gpu_acceleration_enabled() else {}


@contextmanager
def start_ray_session(**options: Any) -> Iterator[None]:
    """Initialize Ray with `options`, and shut it down on exit."""
    import ray

    # Workers import from the driver's working directory first, where a user's `study.py` would hide our package.
    with (
        tempfile.TemporaryDirectory(prefix="bmcount-") as empty_directory,
        patch_environment({}),
        set_log_level("ray", logging.CRITICAL),
    ):
        try:
            with chdir(empty_directory), preserve_signal_handler("SIGTERM"):  # Ray's handler prints a C++ stack trace
                ray.init(logging_level=logging.CRITICAL, log_to_driver=False, **options)
            yield
        finally:
            ray.shutdown()
