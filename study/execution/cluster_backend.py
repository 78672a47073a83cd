"""Training on a running Ray cluster, or in the caller's Ray session."""

import logging
import os
import re
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, override

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from study.config.schema import ResourceConfig
from study.execution.backend import Backend, NodeCapacity, get_forwarded_environment, start_ray_session
from trainable.config import DataConfig, ModelConfig
from trainable.data.loading import count_folds
from trainable.errors import UserError
from trainable.plugins import load_plugin
from trainable.run_request import RunContext, RunRequest

if TYPE_CHECKING:
    from trainable.training.preflight import GpuMemoryUsage, NodeInfo

CONNECT_TIMEOUT_SECONDS = 10

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Node:
    node_id: str
    host_name: str
    capacity: NodeCapacity


@ray.remote
class _NodeActor:
    """Holds a node's resources, so that waiting for them can be told apart from working."""

    def wait_until_placed(self) -> None:
        pass

    def call[T](self, plugin_sources: Sequence[str], function: Callable[..., T], *arguments: Any) -> T:
        for source in plugin_sources:
            load_plugin(source)
        return function(*arguments)


class ClusterBackend(Backend):
    """The Ray cluster at `address`, or with None the session that the caller has initialized."""

    idle_worker_seconds = 120.0  # then an autoscaler may remove the node
    min_queue_length = 32
    owns_ray_session = False

    def __init__(self, resources: ResourceConfig, plugin_sources: Sequence[str], address: str | None) -> None:
        super().__init__(resources, plugin_sources)
        self._address = address
        self._hardware: str | None = None
        self._device = "cpu"
        self._hardware_by_node_id: dict[str, str] = {}

    @override
    @contextmanager
    def connect(self) -> Iterator[None]:
        with ExitStack() as stack:
            if self._address:
                self._join_cluster(self._address, stack)
            self.select_default_gpu_fraction(sum(node.gpu_count for node in self.list_capacities()))
            yield

    @override
    def start_training_session(self) -> AbstractContextManager[None]:
        return nullcontext()

    @override
    def list_capacities(self) -> list[NodeCapacity]:
        return [node.capacity for node in _list_live_nodes()]

    @override
    def wait_for_slots(self) -> int:
        if slot_count := self.count_trial_slots():
            return slot_count
        logger.info("Waiting up to %g s for a node with %s.", self.resources.wait_seconds, self.format_request())
        deadline = time.monotonic() + self.resources.wait_seconds
        with _request_resources(self.get_trial_resources()):
            while not (slot_count := self.count_trial_slots()):
                if time.monotonic() > deadline:
                    raise UserError(self.format_timeout_message())
                time.sleep(0.5)
        return slot_count

    @override
    def count_folds(self, data: DataConfig) -> int:
        return min(self._call_on_every_node(lambda _: (count_folds, data)).values())

    @override
    def inspect_nodes(self, data_configs: Sequence[DataConfig], model_configs: Sequence[ModelConfig]) -> "NodeInfo":
        reports = self._inspect_every_node(data_configs, model_configs)
        for data in data_configs:
            fingerprints = {node: report.datasets[data].fingerprint for node, report in reports.items()}
            _require_equal_fingerprints(f"data.path={data.path!r}", fingerprints)
        for model in model_configs:
            fingerprints = {node: report.weights_fingerprints[model] for node, report in reports.items()}
            _require_equal_fingerprints(f"model.weights={model.weights!r}", fingerprints)
        report = min(reports.values(), key=lambda report: report.hardware)
        self._hardware, self._device = report.hardware, report.device
        return report

    @override
    def prepare_nodes(self, requests: Sequence[RunRequest], context: RunContext) -> None:
        usages = self._call_on_every_node(lambda node: (_prepare_node, requests, context, node.capacity.cpu_count))
        for node in sorted(usages, key=lambda node: node.host_name):
            hardware = self._hardware_by_node_id.get(node.node_id, "joined late")
            logger.info("%s: trained a step on %s (%s)", node.host_name, context.device, hardware)
        self.enable_gpu_packing([(node.capacity, usage) for node, usage in usages.items()])

    @override
    def run_exclusively[T](self, function: Callable[..., T], *arguments: Any) -> T:
        attempts_left = self.resources.retries
        while True:
            node = self._find_timing_node()
            cpu_count = self.resources.cpu if self._device == "cuda" else node.capacity.cpu_count
            with self._place_actors([node], cpu_count, float(self.gpu_packer.fraction > 0)) as (actor,):
                try:
                    return ray.get(actor.call.remote(self.plugin_sources, function, *arguments))
                except RayTaskError as error:
                    raise error.cause from error
                except RayError as error:  # the worker or the node was lost
                    if not attempts_left:
                        raise UserError(f"The worker on {node.host_name} was lost: {error}") from None
                    attempts_left -= 1

    def _join_cluster(self, address: str, stack: ExitStack) -> None:
        if "://" in address:
            raise UserError(f"--address takes auto or the head's HOST:PORT, not {address}. Use `bmcount submit`.")
        try:
            if address != "auto":  # Ray itself would keep trying for minutes
                host, _, port = address.rpartition(":")
                socket.create_connection((host.strip("[]"), int(port)), CONNECT_TIMEOUT_SECONDS).close()
            # A submitted job has the variable already, and Ray refuses one that both the job and its driver set.
            variables = {} if "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ else get_forwarded_environment()
            stack.enter_context(
                start_ray_session(address=address, runtime_env={"env_vars": variables} if variables else None)
            )
        except (OSError, ValueError, RuntimeError, RayError) as error:
            raise UserError(f"Cannot join a Ray cluster at --address {address}: {error}") from None

    def _list_usable_nodes(self) -> list[_Node]:
        return [node for node in _list_live_nodes() if self.count_node_slots(node.capacity)]

    def _inspect_every_node(
        self, data_configs: Sequence[DataConfig], model_configs: Sequence[ModelConfig]
    ) -> dict[_Node, "NodeInfo"]:
        options = self.resources.device, self.gpu_packer.fraction > 0, self.resources.cpu
        reports = self._call_on_every_node(lambda _: (_inspect_node, data_configs, model_configs, *options))
        self._hardware_by_node_id |= {node.node_id: report.hardware for node, report in reports.items()}
        return reports

    def _find_timing_node(self) -> _Node:
        """Return a node with the hardware that the IDs of the timing runs name."""
        for includes_new_nodes in (False, True):
            if includes_new_nodes:
                self._inspect_every_node((), ())
            for node in self._list_usable_nodes():
                if self._hardware_by_node_id.get(node.node_id) == self._hardware:
                    return node
        raise UserError(f"No node with the hardware {self._hardware!r} is left.")

    def _call_on_every_node(self, build_call: Callable[[_Node], tuple]) -> dict[_Node, Any]:
        """Return the result of `build_call(node)`, a function and its arguments, on each node that is not lost."""
        for _ in range(1 + self.resources.retries):
            self.wait_for_slots()
            nodes, results = self._list_usable_nodes(), {}
            with self._place_actors(nodes, self.resources.cpu, self.gpu_packer.fraction) as actors:
                calls = {
                    node: actor.call.remote(self.plugin_sources, *build_call(node))
                    for node, actor in zip(nodes, actors, strict=True)
                }
                for node, call in calls.items():
                    try:
                        results[node] = ray.get(call)
                    except RayError as error:
                        _reject_import_failure(node, error)
                        if isinstance(error, RayTaskError):
                            raise UserError(f"On the node {node.host_name}: {error.cause}") from error
            if results:
                return results
        raise UserError(
            f"Every worker was lost during the checks before training (resources.retries={self.resources.retries})."
        )

    @contextmanager
    def _place_actors(self, nodes: list[_Node], cpu_count: float, gpu_fraction: float) -> Iterator[list]:
        actors = [
            _NodeActor.options(  # type: ignore[attr-defined]
                num_cpus=cpu_count,
                num_gpus=gpu_fraction,
                scheduling_strategy=NodeAffinitySchedulingStrategy(node.node_id, soft=False),
            ).remote()
            for node in nodes
        ]
        try:
            placements = [actor.wait_until_placed.remote() for actor in actors]
            _, unplaced = ray.wait(placements, num_returns=len(placements), timeout=self.resources.wait_seconds)
            if unplaced:
                raise UserError(
                    f"Other work kept a node busy for resources.wait_seconds={self.resources.wait_seconds:g}."
                )
            yield actors
        finally:
            for actor in actors:
                ray.kill(actor)


def _list_live_nodes() -> list[_Node]:
    return [
        _Node(
            node["NodeID"],
            node["NodeManagerHostname"],
            NodeCapacity(*(int(node["Resources"].get(name, 0)) for name in ("CPU", "GPU", "memory"))),
        )
        for node in ray.nodes()
        if node["Alive"]
    ]


def _reject_import_failure(node: _Node, error: RayError) -> None:
    """Raise UserError if a module is missing on `node`. Ray reports that as a lost actor, with a long traceback."""
    if match := re.search(r"ModuleNotFoundError: (.*)", str(error)):
        raise UserError(
            f"The node {node.host_name} cannot import what the study needs: {match[1]}. Install bmcount and the "
            "plug-ins' dependencies on every node, or send the code with `bmcount submit`."
        ) from error


def _require_equal_fingerprints(setting: str, fingerprints: dict[_Node, str]) -> None:
    if len(set(fingerprints.values())) > 1:
        listing = ", ".join(f"{node.host_name}={fingerprint}" for node, fingerprint in fingerprints.items())
        raise UserError(f"{setting} has different fingerprints across nodes: {listing}.")


@contextmanager
def _request_resources(resources: dict[str, float]) -> Iterator[None]:
    """Hold a pending request, which makes an autoscaler add a node, and which ends with this driver."""
    group = ray.util.placement_group([{name: amount for name, amount in resources.items() if amount}])
    try:
        yield
    finally:
        ray.util.remove_placement_group(group)


def _inspect_node(*arguments: Any) -> "NodeInfo":
    from trainable.training.preflight import inspect_node  # the driver reaches the cluster before it imports PyTorch

    return inspect_node(*arguments)


def _prepare_node(requests: Sequence[RunRequest], context: RunContext, core_count: int) -> "GpuMemoryUsage | None":
    from trainable.training.preflight import fill_cache, verify_node, verify_training_steps

    verify_node(context)
    fill_cache(requests, context, core_count)
    return verify_training_steps(requests, context)
