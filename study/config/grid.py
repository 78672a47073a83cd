"""Expansion of `grid` into one study config for each cell."""

import itertools
import json
import math
from collections.abc import Mapping
from typing import Any

from analysis.redaction import redact_path
from analysis.run_tags import get_grid_column
from study.config.overrides import set_study_value
from study.config.schema import StudyConfig
from trainable.errors import UserError
from trainable.storage.uri import reject_uri_credentials

MAX_CELL_COUNT = 5000
STUDY_WIDE_KEYS = (
    *("name", "grid", "plugins", "subject", "claims", "resources", "tracking"),
    *("search.metric", "search.storage"),
)

type Grid = dict[str, dict[str, dict[str, Any]]]  # axis, then label, then overrides by dotted key


def parse_grid(axes: Mapping[str, Any]) -> Grid:
    """Return the `grid` of a study file with every axis in its named form. Raise UserError for an invalid axis."""
    grid = {axis: _parse_axis(axis, values) for axis, values in axes.items()}
    if (cell_count := math.prod(map(len, grid.values()))) > MAX_CELL_COUNT:
        raise UserError(f"grid has {cell_count} cells, but at most {MAX_CELL_COUNT} are supported.")
    if len(set(map(get_grid_column, grid))) < len(grid):
        raise UserError(f"grid: the axes {list(grid)} must differ in more than dots and underscores.")
    axes_by_key: dict[str, str] = {}
    for axis, overrides_by_label in grid.items():
        for key in (key for overrides in overrides_by_label.values() for key in overrides):
            if any(_is_within(key, other) or _is_within(other, key) for other in STUDY_WIDE_KEYS):
                raise UserError(f"grid.{axis}: {key} cannot differ between cells, since it applies to the whole study.")
            if axes_by_key.setdefault(key, axis) != axis:
                raise UserError(f"grid: the axes {axes_by_key[key]} and {axis} both set {key}.")
    return grid


def expand_grid(study: StudyConfig) -> list[tuple[dict[str, str], StudyConfig]]:
    """Return each cell's label on each axis, and its config. A study without a grid has one cell."""
    if not study.grid:
        return [({}, study)]
    grid, cells = parse_grid(study.grid), []
    base_values = json.dumps(study.to_dict() | {"grid": {}, "subject": study.subject_name})
    for cell_labels in itertools.product(*grid.values()):
        labels, values = dict(zip(grid, cell_labels, strict=True)), json.loads(base_values)
        try:
            for axis, label in labels.items():
                for key, value in grid[axis][label].items():
                    set_study_value(values, key, value)
            cells.append((labels, StudyConfig.from_dict(values)))
        except UserError as error:
            raise UserError(f"{format_cell_prefix(labels)}{error}") from None
    return cells


def format_cell_prefix(labels: Mapping[str, str]) -> str:
    """Return the start of an error message about one cell."""
    return f"In the grid cell {', '.join(f'{axis}={label}' for axis, label in labels.items())}: " if labels else ""


def _parse_axis(axis: str, values: Any) -> dict[str, dict[str, Any]]:
    if isinstance(values, list) and values:
        labelled = [(_format_label(axis, value), {axis: value}) for value in values]
    elif isinstance(values, dict) and values and all(isinstance(item, dict | None) for item in values.values()):
        labelled = [(str(label), _flatten_sections(overrides or {})) for label, overrides in values.items()]
    else:
        raise UserError(f"grid.{axis} must be a list of values, or a section of named overrides, not {values!r:.60}.")
    labels = [label for label, _ in labelled]
    if len(set(labels)) < len(labels):
        raise UserError(f"grid.{axis} has the labels {labels}, which repeat. Use a named axis with distinct names.")
    return dict(labelled)


def _format_label(key: str, value: Any) -> str:
    if not isinstance(value, str):
        return json.dumps(value, default=str)
    reject_uri_credentials(value)
    return redact_path(value) if key in ("data.path", "model.weights") else value


def _flatten_sections(overrides: dict[str, Any]) -> dict[str, Any]:
    """Turn `{train: {crop: 512}}` into `{train.crop: 512}`, so that the section's other keys are kept."""
    flat: dict[str, Any] = {}
    for key, value in overrides.items():
        is_section = isinstance(value, dict) and key in ("data", "model", "train", "settings", "search", "ablation")
        flat |= {f"{key}.{name}": item for name, item in value.items()} if is_section else {str(key): value}
    return flat


def _is_within(key: str, section: str) -> bool:
    return f"{key}.".startswith(f"{section}.")
