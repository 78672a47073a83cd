"""Each figure of the report, as a function from `Results` to a matplotlib `Figure`, or to None without data.

A function is named after its files. Except for `forest`, it takes the results of one grid cell.
"""

from analysis.figures._claims import forest
from analysis.figures._models import counts, density_maps, learning_curves
from analysis.figures._search import contours, importance, search_progress
from analysis.figures._sweeps import best_lambda, estimated_jitter, label_shift, robustness, sensitivity, timing

__all__ = [
    "best_lambda",
    "contours",
    "counts",
    "density_maps",
    "estimated_jitter",
    "forest",
    "importance",
    "label_shift",
    "learning_curves",
    "robustness",
    "search_progress",
    "sensitivity",
    "timing",
]
