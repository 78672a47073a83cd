"""A network with its optimizers, learning-rate schedule, mixed precision and running average of the weights."""

import copy
import math
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from trainable.config import TrainConfig
from trainable.networks.network import Network
from trainable.registry import OPTIMIZERS
from trainable.training.cuda_graphs import GraphedNetwork
from trainable.training.optimizers import build_adam

WARMUP_FRACTION = 0.1
LOSS_PARAMETER_LR = 0.03  # a loss's parameters are few and of unit scale, whatever the network's rate


def compute_lr_multiplier(schedule: str, progress: float) -> float:
    """Return the factor on the learning rate when the fraction `progress` of the run is done."""
    if schedule == "constant":
        return 1.0
    if progress < WARMUP_FRACTION:
        return 0.04 + 0.96 * progress / WARMUP_FRACTION
    return (1 + math.cos(math.pi * (progress - WARMUP_FRACTION) / (1 - WARMUP_FRACTION))) / 2


class TrainingState:
    """`averaged` is the network that is evaluated: the running average, or else `network` itself."""

    def __init__(
        self, network: Network, train: TrainConfig, steps_per_epoch: int, device: torch.device, compiles: bool = False
    ) -> None:
        self.network, self.train, self.total_steps = network, train, train.epochs * steps_per_epoch
        self.optimizers = _build_optimizers(network, train)
        self._base_lrs = [
            (group, group["lr"]) for optimizer in self.optimizers.values() for group in optimizer.param_groups
        ]
        self.averaged = copy.deepcopy(network) if train.average else network
        self._weights, self._averages = _list_float_tensors(network), _list_float_tensors(self.averaged)
        self._is_mixed = train.mixed_precision and device.type == "cuda"
        needs_scaling = self._is_mixed and not torch.cuda.is_bf16_supported(including_emulation=False)
        self._dtype = torch.float16 if needs_scaling else torch.bfloat16
        self._scaler = torch.amp.GradScaler(enabled=needs_scaling)
        self.compiles = compiles
        self._graphs: dict[int, GraphedNetwork] = {}

    def autocast(self) -> AbstractContextManager:
        # Without the cache, since a captured graph must cast the current weights at each replay.
        return torch.autocast("cuda", self._dtype, cache_enabled=False) if self._is_mixed else nullcontext()

    def forward(self, inputs: Tensor, graph_index: int | None = 0) -> Tensor:
        """Return the network's output for one training batch.

        A CUDA graph holds one pass's activations, so passes that overlap need a `graph_index` each. None uses no graph.
        """
        if self.compiles and graph_index is not None:
            if graph_index not in self._graphs:
                self._graphs[graph_index] = GraphedNetwork(self.network, inputs, self.autocast)
            if inputs.shape == self._graphs[graph_index].inputs.shape:  # an epoch's last batch may be smaller
                return self._graphs[graph_index].forward(inputs)
        with self.autocast():
            return self.network(inputs)

    def backpropagate(self, loss: Tensor) -> None:
        """Accumulate the gradient of `loss`, scaled where training is in float16."""
        self._scaler.scale(loss).backward()

    def update_weights(self, progress: float) -> None:
        """Apply and clear the accumulated gradient, and update the weights' average."""
        if self.train.clip_norm:
            for optimizer in self.optimizers.values():
                self._scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_([p for group, _ in self._base_lrs for p in group["params"]], self.train.clip_norm)
        for group, base_lr in self._base_lrs:
            group["lr"] = base_lr * compute_lr_multiplier(self.train.schedule, progress)
        for optimizer in self.optimizers.values():
            self._scaler.step(optimizer)
            optimizer.zero_grad()
        self._scaler.update()
        if self.train.average:
            # The window is shorter early on, so that the random initialization soon leaves the average.
            window = self.total_steps * min(self.train.average, progress / 3)
            torch._foreach_lerp_(self._averages, self._weights, 1 / (1 + window))

    def state_dict(self) -> dict[str, Tensor]:
        """Return the weights, their average and the optimizers' moments, under keys of the form "part/name"."""
        parts = {"network": self.network.state_dict()}
        if self.train.average:
            parts["averaged"] = self.averaged.state_dict()
        for name, optimizer in self.optimizers.items():
            parts |= {f"{name}{index}": moments for index, moments in optimizer.state_dict()["state"].items()}
        return {f"{part}/{key}": value for part, values in parts.items() for key, value in values.items()}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        """Restore a `state_dict`. Hyperparameters stay those of this object's `train`."""
        weights = filter_by_prefix(state, "network")
        self.network.load_state_dict(weights)
        if self.train.average:
            self.averaged.load_state_dict(filter_by_prefix(state, "averaged") or weights)
        for name, optimizer in self.optimizers.items():
            moments = {}
            for index, parameter in enumerate(p for group in optimizer.param_groups for p in group["params"]):
                if stored := filter_by_prefix(state, f"{name}{index}"):
                    # A fused step iterates in memory order, so the moments need their parameter's layout.
                    moments[index] = {
                        key: torch.empty_like(parameter).copy_(value) if value.shape == parameter.shape else value
                        for key, value in stored.items()
                    }
            groups = optimizer.param_groups
            optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
            optimizer.param_groups = groups  # `_base_lrs` refers to these


def filter_by_prefix(state: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Return the entries whose keys start with "prefix/", without that prefix."""
    return {key.removeprefix(f"{prefix}/"): value for key, value in state.items() if key.startswith(f"{prefix}/")}


def _build_optimizers(network: Network, train: TrainConfig) -> dict[str, Optimizer]:
    """Return the optimizers by their prefix in a checkpoint. Each learning rate has optimizers of its own."""
    parameters_by_prefix: dict[str, dict[str, Tensor]] = {}
    for name, parameter in network.named_parameters():
        if not name.startswith("loss_parameters."):
            has_own_lr = name.startswith("backbone.") and train.backbone_lr_factor != 1
            parameters_by_prefix.setdefault("backbone_" if has_own_lr else "", {})[name] = parameter
    optimizers = {}
    for prefix, parameters in parameters_by_prefix.items():
        lr = train.lr * (train.backbone_lr_factor if prefix else 1)
        built = OPTIMIZERS[train.optimiser](parameters, lr, train.weight_decay)
        for name, optimizer in (built if isinstance(built, dict) else {train.optimiser: built}).items():
            optimizers[prefix + name] = optimizer
    if network.loss_parameters:
        optimizers["loss_adam"] = build_adam(dict(network.loss_parameters), LOSS_PARAMETER_LR, 0)
    return optimizers


def _list_float_tensors(network: nn.Module) -> list[Tensor]:
    return [value for value in network.state_dict().values() if value.is_floating_point()]
