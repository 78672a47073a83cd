"""The values and column names that describe a run in `runs.parquet`. Imports only the standard library."""

from enum import StrEnum

LEARNING_RATE_KEY = "lr"  # a method's `settings` hold its own train.lr under this key


class Stage(StrEnum):
    """The stages of a study, in execution order."""

    SEARCH = "search"
    COMPARE = "compare"
    ABLATION = "ablation"
    SENSITIVITY = "sensitivity"
    TIMING = "timing"


class Role(StrEnum):
    """The purpose of a run within its stage."""

    TRIAL = "trial"  # a search trial, evaluated on validation only
    CONFIRM = "confirm"  # a trial repeated on a new seed
    FINAL = "final"  # evaluated on the test split
    START = "start"  # provides the weights of a timed run
    TIMED = "timed"


class Status(StrEnum):
    """The state of a run."""

    COMPLETED = "completed"
    PRUNED = "pruned"
    FAILED = "failed"
    RUNNING = "running"
    PENDING = "pending"


def get_grid_column(axis: str) -> str:
    """Return the `runs` column of a grid axis: `model.width` gives `grid_model_width`."""
    return "grid_" + axis.replace(".", "_")


def get_setting_column(key: str) -> str:
    """Return the column of a setting: `lam` gives `method_lam`, `lr` gives `train_lr`, `train.crop` `train_crop`."""
    if key == LEARNING_RATE_KEY:
        return "train_lr"
    return key.replace(".", "_") if "." in key else f"method_{key}"


def get_setting_key(column: str) -> str:
    """Return the study-file key of a setting's column. This is the inverse of `get_setting_column`."""
    section, _, name = column.partition("_")
    return name if section == "method" or column == "train_lr" else f"{section}.{name}"
