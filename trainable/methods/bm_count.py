"""BM-Count (Liu et al., IJCAI 2021)."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import trainable
from trainable.methods.base import Method, build_output_layer
from trainable.settings import setting

if TYPE_CHECKING:
    from torch import Tensor, nn

    from trainable.data.targets import BatchTargets

WARMUP_FRACTION = 1 / 3
ALL_TERMS = dict.fromkeys(("matching", "count", "rank", "regression"), True)


@dataclass(frozen=True)
class BMCount(Method):
    name = "bm_count"
    display_name = "BM-Count"
    # The paper's Table 3. A "+" marks a term whose targets come from the matching.
    ablation_variants: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "count": ALL_TERMS | {"rank": False, "regression": False, "matching": False},
        "count, reg, rank": ALL_TERMS | {"matching": False},
        "count, reg+": ALL_TERMS | {"rank": False},
        "count, rank+": ALL_TERMS | {"regression": False},
        "count, reg+, rank+": ALL_TERMS,
    }
    sensitivity_values: ClassVar[Mapping[str, tuple]] = {
        "lam": (0.5, 1.0, 2.0, 4.0, 8.0),
        "alpha": (0.5, 2.0, 4.0),
        "beta": (0.3, 1.0, 3.0),
    }

    lam: float = setting(2.0, least=0, search=(0.25, 8.0))
    alpha: float = setting(2.0, least=0, search=(0.05, 8.0))
    beta: float = setting(3.0, least=0, search=(0.03, 6.0))
    matching: bool = True
    count: bool = True
    rank: bool = True
    regression: bool = True
    # The fraction of the run over which β rises from 0. None warms up only without the rank loss or the matching.
    warmup: float | None = setting(None, least=0, most=1)
    activation: Literal["abs", "relu"] = field(default="abs", kw_only=True)

    def output_layer(self, channels: int, max_count: int) -> nn.Module:
        return build_output_layer(channels, trainable.prior_logits(max_count).tolist())

    def count_map(self, output: Tensor) -> Tensor:
        return trainable.calibrated_count(output, self.activation)

    def loss(self, output: Tensor, labels: BatchTargets) -> dict[str, Tensor]:
        return trainable.bm_count_loss(
            output,
            labels.points,
            lam=self.lam,
            alpha=self.alpha * self.rank,
            beta=self.beta * self.regression * self._get_warmup_factor(labels.progress),
            matching=self._uses_matching,
            count_weight=float(self.count),
            activation=self.activation,
        )

    def supports_partial_loss(self) -> bool:
        return self._uses_matching and type(self).loss is BMCount.loss  # a subclass's terms may mix the images

    def compute_partial_loss(self, output: Tensor, part: BatchTargets, batch: BatchTargets) -> dict[str, Tensor]:
        image_share, point_share = len(part.points) / len(batch.points), part.point_count / max(batch.point_count, 1)
        terms = self.loss(output, part)
        return {name: term * (point_share if name == "shift" else image_share) for name, term in terms.items()}

    def search_space(self) -> dict[str, tuple[float, float]]:
        unused = {"lam": not self._uses_matching, "alpha": not self.rank, "beta": not self.regression}
        return {name: bounds for name, bounds in super().search_space().items() if not unused.get(name)}

    @property
    def _uses_matching(self) -> bool:
        return self.matching and (self.rank or self.regression)

    def _get_warmup_factor(self, progress: float) -> float:
        # The regression loss pulls each cell to its median, which is zero. The matching and the rank loss resist that.
        default_warmup = 0 if self.rank and self.matching else WARMUP_FRACTION
        warmup = default_warmup if self.warmup is None else self.warmup
        return min(1.0, progress / warmup) if warmup else 1.0
