"""Each table of the report, as a function from `Results` to a `Table`. A function is named after its files."""

from analysis.tables._ablation import ablation, label_shift, sensitivity
from analysis.tables._accuracy import accuracy, crowd_size, hardware, localisation, main, map_quality
from analysis.tables._grid import grid
from analysis.tables._pairs import ablation_pairs, accuracy_pairs, area_pairs, noise_pairs, rise_pairs
from analysis.tables._robustness import robustness, robustness_by_level, robustness_summary, run_statistics
from analysis.tables._run_summary import problems, provenance, run_counts
from analysis.tables._search import chosen_settings, importance
from analysis.tables._studies import accuracy_by_study, timing_by_study, verdicts_by_study
from analysis.tables._timing import timing
from analysis.tables._verdicts import leaders, verdicts

__all__ = [
    "ablation",
    "ablation_pairs",
    "accuracy",
    "accuracy_by_study",
    "accuracy_pairs",
    "area_pairs",
    "chosen_settings",
    "crowd_size",
    "grid",
    "hardware",
    "importance",
    "label_shift",
    "leaders",
    "localisation",
    "main",
    "map_quality",
    "noise_pairs",
    "problems",
    "provenance",
    "rise_pairs",
    "robustness",
    "robustness_by_level",
    "robustness_summary",
    "run_counts",
    "run_statistics",
    "sensitivity",
    "timing",
    "timing_by_study",
    "verdicts",
    "verdicts_by_study",
]
