"""PyTorch's fused Adam update, without `torch.optim.Optimizer`.

That base class imports PyTorch's compiler, which takes a worker two seconds, and its step for a small head costs
several times the update.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam

MOMENT_NAMES = "exp_avg", "exp_avg_sq"


class CpuAdam:
    """Has the results, the `state_dict` and as much of the interface of `torch.optim.Adam` as training uses."""

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float, is_decoupled: bool) -> None:
        self.param_groups: list[dict[str, Any]] = [{"params": list(parameters), "lr": lr}]
        self._weight_decay, self._is_decoupled = weight_decay, is_decoupled
        self._state: dict[int, dict[str, Tensor]] = {}

    @torch.no_grad()
    def step(self) -> None:
        (group,) = self.param_groups
        parameters = {index: value for index, value in enumerate(group["params"]) if value.grad is not None}
        for index, parameter in parameters.items():
            if index not in self._state:
                moments = {name: torch.zeros_like(parameter) for name in MOMENT_NAMES}
                self._state[index] = {"step": parameter.new_zeros((), dtype=torch.float32)} | moments
        first_moments, second_moments, steps = (
            [self._state[index][name] for index in parameters] for name in (*MOMENT_NAMES, "step")
        )
        adam(
            list(parameters.values()),
            [parameter.grad for parameter in parameters.values()],
            first_moments,
            second_moments,
            [],
            steps,
            fused=True,
            decoupled_weight_decay=self._is_decoupled,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=group["lr"],
            weight_decay=self._weight_decay,
            eps=1e-8,
            maximize=False,
        )

    def zero_grad(self) -> None:
        for parameter in self.param_groups[0]["params"]:
            parameter.grad = None

    def state_dict(self) -> dict[str, Any]:
        return {"state": self._state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._state = {
            index: {name: value.to("cpu", copy=True) for name, value in values.items()}
            for index, values in state["state"].items()
        }
