"""The name, unit and direction of each test metric."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

LOCALIZATION_RADII = (4, 8)  # pixels
GAME_LEVELS = (1, 2, 3)
EPOCH_SECONDS = "epoch_seconds"  # the metric of a claim about training speed


@dataclass(frozen=True)
class Metric:
    """How a metric is displayed and compared. `higher_is_better` is None for a metric without a direction."""

    display_name: str
    unit: str = ""
    higher_is_better: bool | None = False
    decimals: int | None = None  # None selects the precision from the values

    @property
    def heading(self) -> str:
        """The display name with its unit."""
        return f"{self.display_name}, {self.unit}" if self.unit else self.display_name

    def get_decimals(self, magnitude: float) -> int:
        """Return the number of decimals for values of about `magnitude`: the fixed one, or four significant digits."""
        if self.decimals is not None:
            return self.decimals
        return max(0, 3 - math.floor(math.log10(magnitude))) if 0 < magnitude < math.inf else 3


BUILTIN_METRICS = {
    "mae": Metric("MAE", decimals=2),
    "rmse": Metric("RMSE", decimals=2),
    "signed_error": Metric("Signed error", higher_is_better=None, decimals=2),
    "nae": Metric("NAE", decimals=3),
    **{f"game{level}": Metric(f"GAME({level})", decimals=2) for level in GAME_LEVELS},
    "psnr": Metric("PSNR", "dB", higher_is_better=True, decimals=2),
    "ssim": Metric("SSIM", higher_is_better=True, decimals=4),
    **{
        f"{name.lower()}_{radius}px": Metric(f"{name} at {radius} px", "%", higher_is_better=True, decimals=1)
        for radius in LOCALIZATION_RADII
        for name in ("F1", "Precision", "Recall")
    },
}


def build_metrics(declared: Mapping[str, Mapping[str, Any]] | None) -> dict[str, Metric]:
    """Return the built-in metrics, followed by the plug-in metrics in the `metrics` entry of the results' metadata."""
    return BUILTIN_METRICS | {
        name: Metric(entry.get("display_name") or name, entry.get("unit") or "", entry.get("higher_is_better", False))
        for name, entry in (declared or {}).items()
        if name not in BUILTIN_METRICS
    }
