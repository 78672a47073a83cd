"""Tables, figures and the report, from Parquet results alone.

Names are imported on first use, so that study-file validation can import this package without pandas.
"""

from importlib import import_module
from typing import Any

__all__ = ["Results", "claims", "figures", "formats", "load", "tables"]


def __getattr__(name: str) -> Any:
    if name in ("Results", "load"):
        return getattr(import_module(f"{__name__}.results"), name)
    if name in __all__:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
