"""The seed count of a study with `seeds: {min, max, half_width}`."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import pandas as pd

from analysis.claims import build_contrasts, get_claim_stage
from analysis.contrasts import get_run_index
from analysis.results import Results
from analysis.run_tags import Stage
from analysis.statistics import choose_seed_count


class _RunMetrics(Results):
    """Results whose `runs` already hold the test metrics, and which have no predictions."""

    @cached_property
    def scores(self) -> pd.DataFrame:
        return self.runs.assign(**{name: None for name in self.metrics if name not in self.runs})


def get_seed_count(
    rows: Sequence[Mapping[str, Any]], metadata: Mapping[str, Any], *, minimum: int, maximum: int, half_width: float
) -> int:
    """Return how many seeds one grid cell requires, given its final runs, all of which have ended.

    The result depends only on the runs' metrics, so it is the same after a restart. Claims about timing, and about a
    stage with a seed count of its own, do not affect it.

    Args:
        rows: The cell's final runs as rows of `runs.parquet`, each completed one with its `compute_run_metrics`.
        metadata: The results' metadata, with the study's claims.
        minimum: `seeds.min`.
        maximum: `seeds.max`.
        half_width: `seeds.half_width`, in the unit of each claim's metric.
    """
    results = _RunMetrics.from_frames({"runs": pd.DataFrame(list(rows))}, {**metadata, "grid": None})
    index, families = get_run_index(results), []
    for spec in results.claims:
        stage = get_claim_stage(spec)
        if stage == Stage.TIMING or (results.study_config.get(stage) or {}).get("seeds"):
            continue
        contrasts = [
            contrast
            for contrast in build_contrasts(results, spec)
            if contrast.first.planned_seed_count and contrast.second.planned_seed_count
        ]
        if contrasts:
            ended_count = min(side.planned_seed_count for c in contrasts for side in (c.first, c.second))
            differences = (
                index.compute_seed_values(contrast.first, spec.metric)
                - index.compute_seed_values(contrast.second, spec.metric)
                for contrast in contrasts
            )
            families.append([values[:ended_count] for values in differences])
    return choose_seed_count(families, minimum, maximum, half_width)
