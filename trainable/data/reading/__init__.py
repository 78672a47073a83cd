"""Reading of a benchmark or a custom dataset from a local directory. docs/data.md describes layouts and checks."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from trainable.data.dataset import Dataset
from trainable.data.reading.diagnostics import Diagnostic, LabelFormatError, truncate_diagnostics
from trainable.data.reading.formats import register_reader
from trainable.data.reading.inspection import Inspection, inspect_dataset
from trainable.data.reading.labels import Labels
from trainable.errors import UserError

__all__ = ["Inspection", "LabelFormatError", "Labels", "inspect_dataset", "read_dataset", "register_reader"]

_MAX_ERRORS_PER_KIND = 10
_MAX_WARNINGS_PER_KIND = 2


def read_dataset(
    path: str | Path, classes: Sequence[str | int] = (), *, format: str | None = None, pixel_size: float | None = None
) -> Dataset:
    """Read and check a dataset.

    Args:
        path: The dataset's directory.
        classes: The classes whose points are kept. By default, all.
        format: The name of the reader for the label files. By default, each file's format is detected.
        pixel_size: The length of a pixel in the labels' unit, for labels that are not in pixels.

    Returns:
        The dataset, with the splits that the directory states, or with the single split ``all``.

    Raises:
        UserError: With a list of the dataset's problems.
    """
    inspection = inspect_dataset(path, classes, format=format, pixel_size=pixel_size)
    raise_for_errors(inspection.errors, path)
    return replace(inspection.dataset, notes=truncate_diagnostics(inspection.warnings, _MAX_WARNINGS_PER_KIND))


def raise_for_errors(errors: list[Diagnostic], path: str | Path) -> None:
    """Raise one ``UserError`` that lists the ``errors`` of the dataset in ``path``, if there are any."""
    if not errors:
        return
    lines = truncate_diagnostics(errors, _MAX_ERRORS_PER_KIND)
    if not set(map(str, errors)) <= set(lines):
        lines.append(f"`bmcount check-data {shlex.quote(str(path))}` lists them all.")
    summary = "a problem" if len(errors) == 1 else f"{len(errors):,} problems"
    raise UserError("\n  ".join([f"The data in {path} has {summary}:", *lines]))
