"""A run's settings as the flat columns of shared files."""

import json
from typing import Any

from analysis.redaction import redact_path
from trainable.config import RunConfig

PATH_COLUMNS = ("data_path", "model_weights")


def flatten_settings(config: RunConfig) -> dict[str, Any]:
    """Return the `data_*`, `model_*`, `train_*` and `method_*` columns as scalars, with names for paths."""
    sections = {"data": vars(config.data), "model": vars(config.model), "train": vars(config.train)}
    columns = {
        f"{section}_{name}": _to_scalar(value)
        for section, values in (sections | {"method": config.settings}).items()
        for name, value in values.items()
    }
    return columns | {name: escape_surrogates(redact_path(columns[name])) for name in PATH_COLUMNS if columns[name]}


def escape_surrogates(text: str) -> str:
    r"""Return valid Unicode: a byte of a file name that is not UTF-8 becomes its \xNN escape."""
    return text if text.isascii() else text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def _to_scalar(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    return json.dumps(value) if isinstance(value, dict) else str(value)
