"""The base class of typed settings, with their limits and search ranges."""

import math
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar

from trainable.errors import UserError


def setting(
    default: Any,
    *,
    above: float | None = None,
    least: float | None = None,
    most: float | None = None,
    search: tuple[float, float] | None = None,
) -> Any:
    """Declare a numeric dataclass field, or a tuple of numbers.

    Args:
        default: The field's default value.
        above: An exclusive lower bound.
        least: An inclusive lower bound.
        most: An inclusive upper bound.
        search: The (low, high) range in which a study tunes the field, on a log scale.
    """
    return field(default=default, metadata={"limits": (above, least, most), "search": search})


@dataclass(frozen=True)
class BaseConfig:
    """A section of settings. Construction checks the limits of `setting`; `validate_config` also checks types."""

    __pydantic_config__: ClassVar = {"extra": "forbid"}

    def __post_init__(self) -> None:
        for config_field in fields(self):
            value = getattr(self, config_field.name)
            if "limits" in config_field.metadata and value is not None:
                for number in value if isinstance(value, tuple | list) else [value]:
                    _check_limits(config_field.name, number, *config_field.metadata["limits"])


def _check_limits(name: str, value: float, gt: float | None, ge: float | None, le: float | None) -> None:
    if not math.isfinite(value):
        raise UserError(f"{name} must be a finite number, not {value}")
    if gt is not None and value <= gt:
        raise UserError(f"{name} must be above {gt}, not {value}")
    if ge is not None and value < ge:
        raise UserError(f"{name} must be at least {ge}, not {value}")
    if le is not None and value > le:
        raise UserError(f"{name} must be at most {le}, not {value}")
