"""The only uses of Ray's private interfaces, each for something that has no public one. Tests cover each of them."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any
from unittest.mock import DEFAULT, patch

from ray._common.utils import get_system_memory
from ray._private import ray_constants
from ray._private.accelerators import NvidiaGPUAcceleratorManager
from ray._private.node import Node
from ray._private.utils import get_num_cpus

from trainable.process import freeze_imports


def get_cpu_limit() -> int:
    """Return the number of CPUs, or a container's quota."""
    return int(get_num_cpus())


def get_memory_limit() -> int:
    """Return the bytes of memory, or a container's limit."""
    return get_system_memory()


def count_installed_gpus() -> int:
    """Return the number of visible NVIDIA GPUs according to the driver, whether or not PyTorch can use them."""
    if NvidiaGPUAcceleratorManager.get_current_process_visible_accelerator_ids() in ([], ["-1"]):
        return 0
    return NvidiaGPUAcceleratorManager.get_current_node_num_accelerators()


@contextmanager
def listen_on_loopback() -> Iterator[None]:
    """Make a Ray that starts in this context bind to loopback. Ray reads that variable only when it is imported."""
    with patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False):
        yield


@contextmanager
def omit_optional_services() -> Iterator[None]:
    """Make a Ray that starts in this context omit three Python processes that a study on one machine does not use.

    They are the autoscaler's monitor, the log forwarder, and the dashboard, which without its pages only collects
    usage statistics.
    """
    with patch.multiple(Node, start_monitor=DEFAULT, start_log_monitor=DEFAULT, start_api_server=DEFAULT):
        yield


@contextmanager
def import_tune_during_startup() -> Iterator[None]:
    """Make a Ray that starts in this context import Tune in the seconds in which it would wait for its raylet."""
    start_raylet = Node.start_raylet

    def start_raylet_and_import(*arguments: Any, **options: Any) -> None:
        start_raylet(*arguments, **options)
        with freeze_imports():
            import_module("ray.tune")

    with patch.object(Node, "start_raylet", start_raylet_and_import):
        yield


@contextmanager
def omit_callback_statistics() -> Iterator[None]:
    """Keep Tune from importing MLflow, Comet and Weights & Biases, which it does only for its usage statistics."""
    with patch("ray.air._internal.usage.tag_callbacks"):
        yield


class ActorPool:
    """The idle actors of a running Tuner.

    Tune ends an actor unless a trial is pending at the moment that it becomes idle, which is rare during a search. Its
    replacement would import PyTorch and compile the network again.

    Args:
        controller: The `tune_controller` that a `TrialScheduler` receives.
    """

    def __init__(self, controller: Any) -> None:
        self._controller = controller._tune_controller
        self._resources: Any = None
        self._capacity = 0

    def set_capacity(self, resources: Any, capacity: int) -> None:
        """Keep up to `capacity` idle actors with the placement group factory `resources`, and no others."""
        if self._capacity:
            self._controller._actor_cache.decrease_max(self._resources, self._capacity)
        self._controller._actor_cache.increase_max(resources, capacity)
        self._resources, self._capacity = resources, capacity

    def stop_all_actors(self) -> None:
        """Release the Tuner's resources. Tune does that itself, except after a KeyboardInterrupt."""
        self._controller.cleanup()
