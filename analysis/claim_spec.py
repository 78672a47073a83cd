"""A claim as it is fixed when the study is planned, and the validation of the `claims` key of a study file."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields
from enum import StrEnum
from itertools import product
from typing import Any

from analysis.metrics import EPOCH_SECONDS, Metric
from trainable.errors import UserError

EQUIVALENCE_MARGIN = 0.05  # as a fraction of the baseline's mean

NoiseCondition = Mapping[str, float]  # the level of each noise kind; empty for clean labels


class Scope(StrEnum):
    """The sources of variation that an interval accounts for."""

    TEST_SET = "test_set"  # seeds
    NEW_IMAGES = "new_images"  # seeds and test images


class Measure(StrEnum):
    """The quantity that is compared under label noise."""

    VALUE = "value"  # the metric at each level
    RISE = "rise"  # its change from clean labels, at each level
    AREA = "area"  # the area under its curve from clean labels to the highest level, divided by that level


class Expectation(StrEnum):
    """The result that supports a claim."""

    BETTER = "better"
    EQUIVALENT = "equivalent"


@dataclass(frozen=True)
class ClaimSpec:
    """A claim about the subject. It is compared with `variants`, among `values` of `parameter`, or with `baselines`."""

    statement: str
    metric: str = "mae"
    baselines: Sequence[str] = ()
    noise: Sequence[NoiseCondition] = ()
    measure: str = Measure.VALUE
    variants: Sequence[str] = ()
    parameter: str | None = None
    values: Sequence[Any] = ()
    expect: str = Expectation.BETTER
    margin: float = EQUIVALENCE_MARGIN
    scope: str = Scope.TEST_SET


@dataclass(frozen=True)
class StudyDesign:
    """What a study contains, and therefore what its claims may refer to."""

    subject: str
    methods: Mapping[str, str]  # display names
    metrics: Mapping[str, Metric]
    format_noise: Callable[[NoiseCondition], str]
    variants: Sequence[str] = ()
    sensitivity: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    noise: Sequence[NoiseCondition] = ()

    @property
    def baselines(self) -> list[str]:
        """The methods other than the subject."""
        return [method for method in self.methods if method != self.subject]


def parse_claim(entry: Any, design: StudyDesign, location: str) -> ClaimSpec:
    """Validate one entry of a study file's `claims`, and return it with its defaults filled in.

    Raises:
        UserError: If the entry is malformed or refers to runs that the study lacks. The message starts with `location`.
    """
    if not isinstance(entry, Mapping):
        raise UserError(f"{location}={entry!r} must be a mapping, such as {{metric: mae}}.")
    for key in entry:
        _require_choice(f"{location} key", key, [spec_field.name for spec_field in fields(ClaimSpec)])
    claim = {key: value for key, value in entry.items() if value is not None}
    directed_metrics = [name for name, metric in design.metrics.items() if metric.higher_is_better is not None]
    choices: dict[str, Collection[Any]] = {
        "metric": [*directed_metrics, EPOCH_SECONDS],
        "measure": list(Measure),
        "expect": list(Expectation),
        "scope": list(Scope),
        "parameter": list(design.sensitivity),
    }
    for key in choices.keys() & claim.keys():
        _require_choice(f"{location}.{key}", claim[key], choices[key])
    if not _is_number(margin := claim.get("margin", EQUIVALENCE_MARGIN)) or not 0 < margin < 1:
        raise UserError(f"{location}.margin={margin!r} must be a fraction between 0 and 1, such as 0.05 for 5%.")
    _reject_conflicts(claim, location)

    if "parameter" in claim:
        key, available = "values", design.sensitivity[claim["parameter"]]
    else:
        key, available = ("variants", design.variants) if "variants" in claim else ("baselines", design.baselines)
    claim[key] = _to_list(claim.get(key, available))
    for index, value in enumerate(claim[key]):
        _require_choice(f"{location}.{key}", value, [_to_json_value(choice) for choice in available])
        if value in claim[key][:index]:
            raise UserError(f"{location}.{key} lists {value!r} more than once.")
    if len(claim[key]) < (minimum_count := 2 if key == "values" else 1):
        raise UserError(f"{location}.{key}={claim[key]} has nothing to compare: at least {minimum_count} required.")

    claim["noise"] = _parse_noise(claim.get("noise", {}), design, f"{location}.noise")
    if (measure := claim.get("measure", Measure.VALUE)) != Measure.VALUE and not claim["noise"]:
        raise UserError(f"{location}.measure={measure} requires {location}.noise, such as {{jitter: [0.05, 0.1]}}.")
    if measure == Measure.AREA and len(claim["noise"][0]) > 1:
        raise UserError(f"{location}.measure=area requires one noise kind, not {', '.join(claim['noise'][0])}.")
    claim["statement"] = str(claim.get("statement") or _generate_statement(claim, design))
    return ClaimSpec(**claim)


def _reject_conflicts(claim: Mapping[str, Any], location: str) -> None:
    targets = [key for key in ("baselines", "variants", "parameter") if key in claim]
    if len(targets) > 1:
        raise UserError(f"{location} has both {targets[0]} and {targets[1]}. Write one claim for each.")
    if "values" in claim and "parameter" not in claim:
        raise UserError(f"{location}.values={claim['values']!r} requires {location}.parameter.")
    is_timing = claim.get("metric") == EPOCH_SECONDS
    if claim.get("noise") and (is_timing or targets not in ([], ["baselines"])):
        raise UserError(f"{location}.noise={claim['noise']!r}: ablation, sensitivity and timing use clean labels.")
    if is_timing and targets not in ([], ["baselines"]):
        raise UserError(f"{location}.metric={EPOCH_SECONDS} compares methods, so it cannot have {targets[0]}.")


def _parse_noise(noise: Any, design: StudyDesign, location: str) -> list[NoiseCondition]:
    """Return the conditions that a mapping from noise kinds to levels selects."""
    if not isinstance(noise, Mapping):
        raise UserError(f"{location}={noise!r} must map a noise kind to its levels, such as {{jitter: 0.05}}.")
    conditions: list[NoiseCondition] = []
    for levels in product(*map(_to_list, noise.values())) if noise else ():
        condition = dict(zip(noise, levels, strict=True))
        _require_choice(location, condition, [dict(available) for available in design.noise])
        if condition not in conditions:
            conditions.append(condition)
    if noise and not conditions:
        raise UserError(f"{location}={dict(noise)!r} lists no level.")
    return conditions


def _generate_statement(claim: Mapping[str, Any], design: StudyDesign) -> str:
    metric = claim.get("metric", "mae")
    quantity = "epoch time" if metric == EPOCH_SECONDS else design.metrics[metric].display_name
    if claim["noise"]:
        prefixes: dict[Any, str] = {Measure.RISE: "the change in ", Measure.AREA: "the area of "}
        conditions = ", ".join(map(design.format_noise, claim["noise"]))
        quantity = f"{prefixes.get(claim.get('measure'), '')}{quantity} under {conditions}"
    if claim.get("scope") == Scope.NEW_IMAGES:
        quantity += " on new images"
    relation = "equivalent to" if claim.get("expect") == Expectation.EQUIVALENT else "better than"
    if "parameter" in claim:
        first, *others = claim["values"]
        return f"{claim['parameter']} = {first} is {relation} {', '.join(map(str, others))} in {quantity}"
    others = claim.get("variants") or [design.methods[method] for method in claim["baselines"]]
    return f"{design.methods[design.subject]} is {relation} {', '.join(others)} in {quantity}"


def _require_choice(location: str, value: Any, choices: Collection[Any]) -> None:
    if value not in list(choices):
        available = ", ".join(map(str, choices)) or "none"
        raise UserError(f"{location}={value!r} is not available in this study. Choices: {available}.")


def _to_json_value(value: Any) -> Any:
    return [_to_json_value(item) for item in value] if isinstance(value, list | tuple) else value


def _to_list(value: Any) -> list[Any]:
    return _to_json_value(value) if isinstance(value, list | tuple) else [value]


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)
