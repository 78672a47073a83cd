"""The metadata that format-1 results imply, since they do not store it."""

from collections.abc import Sequence
from typing import Any

from analysis.reference import bm_count_paper

DISPLAY_NAMES = {
    "bm_count": "BM-Count",
    "dm_count": "DM-Count",
    "bayesian": "Bayesian",
    "pixel": "Pixel-wise",
    "hungarian": "Hungarian",
    "count_only": "Count only",
}


def build_default_metadata(methods: Sequence[str]) -> dict[str, Any]:
    """Return the format-2 metadata of a format-1 study with these methods, except for its claims."""
    return {
        "subject": bm_count_paper.METHOD if bm_count_paper.METHOD in methods or not methods else methods[0],
        "methods": {method: {"display_name": DISPLAY_NAMES.get(method, method)} for method in methods},
        "variants": {variant: {} for variant in bm_count_paper.VARIANTS},
        "full_variant": bm_count_paper.VARIANTS[-1],
        "search_metric": "mae",
    }
