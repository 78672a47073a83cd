"""A search's trials as samplers and schedulers see them."""

import math
from dataclasses import dataclass, field
from typing import Any

from analysis.run_tags import Status


@dataclass(frozen=True)
class Objective:
    """The validation metric that a search optimizes."""

    metric: str
    higher_is_better: bool = False

    def to_loss(self, value: float | None) -> float:
        """Return `value` with the sign that makes lower better. An undefined value is the worst."""
        if value is None or math.isnan(value):
            return math.inf
        return -value if self.higher_is_better else value


@dataclass(frozen=True)
class Trial:
    """A trial's params and result. Values are those of the objective, in its natural sign."""

    params: dict[str, Any]
    status: Status = Status.RUNNING
    value: float | None = None  # the last one, for a pruned trial
    values_by_epoch: dict[int, float] = field(default_factory=dict)
    has_crashed: bool = False  # unlike divergence, a crash says nothing about the params
    run_id: str | None = None
