"""Studies: many runs from one study file, with searches, comparisons and a report.

Names load on first use, so that the command line starts without importing them.
"""

from importlib import import_module
from typing import Any

__all__ = ["StudyOutcome", "StudyPlan", "load_study", "plan_study", "run_study"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.api"), name)
