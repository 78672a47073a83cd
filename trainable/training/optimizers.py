"""The built-in optimizers.

A builder takes the named parameters, their learning rate and the weight decay. It returns an optimizer, or several by
name. Names are prefixes of a checkpoint's keys.
"""

from typing import cast

from torch import Tensor
from torch.optim import Adam, Optimizer

from trainable.registry import register_optimizer
from trainable.training.cpu_adam import CpuAdam
from trainable.training.muon import Muon, is_muon_parameter


@register_optimizer("adam")
def build_adam(parameters: dict[str, Tensor], lr: float, weight_decay: float, is_decoupled: bool = False) -> Optimizer:
    values = list(parameters.values())
    if all(value.is_cpu for value in values):
        return cast(Optimizer, CpuAdam(values, lr, weight_decay, is_decoupled))
    is_fused = all(value.is_cuda for value in values)
    return Adam(values, lr, weight_decay=weight_decay, fused=is_fused, decoupled_weight_decay=is_decoupled)


@register_optimizer("adamw")
def build_adamw(parameters: dict[str, Tensor], lr: float, weight_decay: float) -> Optimizer:
    return build_adam(parameters, lr, weight_decay, is_decoupled=True)


@register_optimizer("muon")
def build_muon(parameters: dict[str, Tensor], lr: float, weight_decay: float) -> dict[str, Optimizer]:
    """Give Muon the weights of wide hidden layers, and Adam the rest."""
    hidden = {name: value for name, value in parameters.items() if is_muon_parameter(name, value)}
    others = {name: value for name, value in parameters.items() if name not in hidden}
    optimizers: dict[str, Optimizer] = {"adam": build_adam(others, lr, weight_decay)} if others else {}
    return optimizers | ({"muon": Muon(list(hidden.values()), lr, weight_decay)} if hidden else {})
