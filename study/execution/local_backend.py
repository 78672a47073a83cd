"""Training on this machine, with a Ray instance of its own."""

import logging
import os
import secrets
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, override

from study.execution.backend import Backend, NodeCapacity, start_ray_session
from study.execution.process_state import patch_environment
from trainable.config import DataConfig, ModelConfig
from trainable.data.loading import count_folds, load_data
from trainable.errors import UserError
from trainable.process import freeze_imports
from trainable.run_request import RunContext, RunRequest

if TYPE_CHECKING:
    from trainable.training.preflight import NodeInfo

LOCAL_RAY_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, it makes Ray listen on loopback on Linux too
    "RAY_AUTH_MODE": "token",
    "RAY_USAGE_STATS_ENABLED": "0",
    # Tune's actors have a runtime environment of their own, so they could not use prestarted workers.
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
}
OBJECT_STORE_BYTES = 100 * 2**20  # only short reports pass through it

logger = logging.getLogger(__name__)


def _get_checkout_environment() -> dict[str, str]:
    """Return the PYTHONPATH with which workers import this code from a checkout, which may not be installed."""
    root = Path(__file__).resolve().parents[2]
    paths = filter(None, [str(root), os.environ.get("PYTHONPATH")])
    return {"PYTHONPATH": os.pathsep.join(paths)} if (root / "pyproject.toml").exists() else {}


def _create_default_token() -> None:
    """Create Ray's token file unless there is a token. Ray would too, but print a log line that no level hides."""
    path = Path.home() / ".ray/auth_token"
    if path.exists() or os.environ.keys() & {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"}:
        return
    with suppress(OSError):  # another study was first, or else Ray reports the cause
        path.parent.mkdir(0o700, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as file:  # only its owner may read it
            file.write(secrets.token_hex(32))
            file.flush()
            path.hardlink_to(file.name)


class LocalBackend(Backend):
    """This machine. The checks and the timing stage run in the driver's process."""

    @override
    @contextmanager
    def connect(self) -> Iterator[None]:
        with patch_environment(LOCAL_RAY_ENVIRONMENT):
            yield

    @override
    @contextmanager
    def start_training_session(self) -> Iterator[None]:
        from study.execution.ray_internals import import_tune_during_startup, listen_on_loopback, omit_optional_services

        _create_default_token()
        with (
            patch_environment(_get_checkout_environment()),
            listen_on_loopback(),
            omit_optional_services(),
            import_tune_during_startup(),
            start_ray_session(
                address="local",
                num_cpus=self._capacity.cpu_count,
                num_gpus=self._capacity.gpu_count,
                include_dashboard=False,
                object_store_memory=OBJECT_STORE_BYTES,
            ),
        ):
            yield

    @override
    def list_capacities(self) -> list[NodeCapacity]:
        return [self._capacity]

    @override
    def wait_for_slots(self) -> int:
        if slot_count := self.count_trial_slots():
            return slot_count
        advice = "Lower resources.cpu or resources.gpu."
        if self.resources.device == "cuda" and not self._capacity.gpu_count:
            advice = "resources.device: cuda needs one."
        raise UserError(
            f"A trial requests {self.format_request()}, but this machine has {self._capacity.cpu_count} CPU and "
            f"{self._capacity.gpu_count} GPU that PyTorch can use. {advice}"
        )

    @override
    def count_folds(self, data: DataConfig) -> int:
        return count_folds(data)

    @override
    def inspect_nodes(self, data_configs: Sequence[DataConfig], model_configs: Sequence[ModelConfig]) -> "NodeInfo":
        load_data(data_configs[0])  # a wrong path is reported before the slow imports

        with freeze_imports():
            from trainable.training.preflight import inspect_node

        self._reject_unusable_gpus()
        self.select_default_gpu_fraction(self._capacity.gpu_count)
        self.wait_for_slots()
        has_gpu = self.gpu_packer.fraction > 0
        return inspect_node(data_configs, model_configs, self.resources.device, has_gpu, self.resources.cpu)

    @override
    def prepare_nodes(self, requests: Sequence[RunRequest], context: RunContext) -> None:
        from trainable.training.preflight import fill_cache, verify_training_steps

        self.run_exclusively(fill_cache, requests, context, self._capacity.cpu_count)
        if context.device == "cuda":
            self.enable_gpu_packing([(self._capacity, self.run_exclusively(verify_training_steps, requests, context))])

    @override
    def run_exclusively[T](self, function: Callable[..., T], *arguments: Any) -> T:
        import torch

        thread_count = torch.get_num_threads()
        try:
            with torch.random.fork_rng(devices=[]):
                return function(*arguments)
        finally:
            torch.set_num_threads(thread_count)
            torch.cuda.empty_cache()

    @cached_property
    def _capacity(self) -> NodeCapacity:
        import torch

        from study.execution.ray_internals import get_cpu_limit, get_memory_limit

        # `os.process_cpu_count` needs Python 3.13.
        core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        gpu_count = torch.cuda.device_count() if torch.cuda.is_available() else 0
        return NodeCapacity(min(get_cpu_limit(), core_count), gpu_count, get_memory_limit())

    def _reject_unusable_gpus(self) -> None:
        """Raise UserError where `device: auto` would train on the CPU because of a broken CUDA installation."""
        import torch

        from study.execution.ray_internals import count_installed_gpus

        expects_gpu = self.resources.device == "auto" and self.resources.gpu is None
        if not expects_gpu or self._capacity.gpu_count or not (gpu_count := count_installed_gpus()):
            return
        message = f"This machine has {gpu_count} GPU, but PyTorch {torch.__version__} cannot use it."
        if torch.version.cuda:
            raise UserError(f"{message} Repair the NVIDIA driver, or set resources.device=cpu.")
        logger.warning("%s It is a build without CUDA, so the study trains on the CPU.", message)
