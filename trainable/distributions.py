"""The ranges in which settings are searched. They describe a search space without importing Optuna."""

from dataclasses import asdict, dataclass, replace
from typing import Any


@dataclass(frozen=True)
class FloatRange:
    """Real numbers from `low` to `high`, uniform on a log or a linear scale."""

    low: float
    high: float
    log: bool = True

    def __contains__(self, value: Any) -> bool:
        return isinstance(value, int | float) and self.low <= value <= self.high

    def widen(self, value: Any) -> "FloatRange":
        """Return the smallest range that also contains `value`, if the scale can represent it."""
        if not isinstance(value, int | float) or (self.log and value <= 0):
            return self
        return replace(self, low=min(self.low, value), high=max(self.high, value))

    def list_extremes(self) -> list[Any]:
        """Return values that are all valid only if the whole range is."""
        return [self.low, self.high]

    def to_dict(self) -> dict[str, Any]:
        return {"type": "float"} | asdict(self)


@dataclass(frozen=True)
class IntRange:
    """The integers `low`, `low + step` and so on up to `high`. A log scale requires a `step` of 1."""

    low: int
    high: int
    log: bool = False
    step: int = 1

    def __contains__(self, value: Any) -> bool:
        return isinstance(value, int) and value in range(self.low, self.high + 1, self.step)

    def widen(self, value: Any) -> "IntRange":
        """Return the smallest range that also contains `value`, if the scale and the step can represent it."""
        if not isinstance(value, int) or (self.log and value <= 0) or (value - self.low) % self.step:
            return self
        return replace(self, low=min(self.low, value), high=max(self.high, value))

    def list_extremes(self) -> list[Any]:
        """Return values that are all valid only if the whole range is."""
        return [self.low, self.low + self.step, self.high]

    def to_dict(self) -> dict[str, Any]:
        return {"type": "int"} | asdict(self)


@dataclass(frozen=True)
class Choices:
    """Unordered values of any type."""

    choices: tuple[Any, ...]

    def __contains__(self, value: Any) -> bool:
        return value in self.choices

    def widen(self, value: Any) -> "Choices":
        """Return the same choices: unlike a range, they exclude a value deliberately."""
        return self

    def list_extremes(self) -> list[Any]:
        """Return every choice."""
        return list(self.choices)

    def to_dict(self) -> dict[str, Any]:
        return {"type": "categorical", "choices": list(self.choices)}


type Distribution = FloatRange | IntRange | Choices
type SearchSpace = dict[str, Distribution]  # by the key of `search.space`: "lr", "lam" or "train.optimiser"
