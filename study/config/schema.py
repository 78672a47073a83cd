"""The keys of a study file."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from analysis.run_tags import Stage
from trainable.config import DataConfig, ModelConfig, NoiseConfig, TrainConfig
from trainable.errors import UserError
from trainable.methods import METHODS
from trainable.run_request import DEFAULT_OBJECTIVE
from trainable.settings import BaseConfig, setting
from trainable.storage.uri import reject_uri_credentials
from trainable.validation import validate_config

MAX_SEED_COUNT = 10_000
DEFAULT_METHODS = tuple(METHODS)[:4]
DEFAULT_SUBJECT = DEFAULT_METHODS[0]
ALL_FOLDS = "all"

type SamplerName = Literal["tpe", "random", "qmc", "gp"]
type SchedulerName = Literal["quantile", "asha", "median", "none"]


@dataclass(frozen=True)
class CrossValidationConfig(DataConfig):
    """The `data` section with `fold: all`. Planning replaces it by one `DataConfig` for each fold."""


@dataclass(frozen=True)
class AdaptiveSeedsConfig(BaseConfig):
    """Seeds are added, from `min` to `max`, until each claim's interval has at most this `half_width`."""

    half_width: float = setting(1.0, above=0)
    min: int = setting(3, least=2, most=MAX_SEED_COUNT)
    max: int = setting(20, least=2, most=MAX_SEED_COUNT)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max < self.min:
            raise UserError(f"max must be at least min={self.min}, not {self.max}")


@dataclass(frozen=True)
class SearchConfig(BaseConfig):
    trials: int = setting(20, least=0, most=10_000)
    parallel: int = setting(1, least=1)
    sampler: SamplerName = "tpe"
    scheduler: SchedulerName = "quantile"
    early_stopping: bool = True
    metric: str = DEFAULT_OBJECTIVE
    finalists: int = setting(3, least=1)
    finalist_seeds: int = setting(2, least=0, most=100)
    per_noise: bool = False
    lr_span: float = setting(5.0, least=1)
    space: dict[str, dict[str, Any]] = field(default_factory=dict)  # by method and setting
    seed: int = setting(0, least=0, most=1_000_000)
    storage: str | None = None  # a database URL for Optuna

    @property
    def active_scheduler(self) -> SchedulerName:
        return self.scheduler if self.early_stopping else "none"


@dataclass(frozen=True)
class AblationConfig(BaseConfig):
    trials: int = setting(4, least=0, most=10_000)
    seeds: int | None = setting(None, least=1, most=MAX_SEED_COUNT)
    variants: dict[str, dict[str, Any] | None] | None = None  # None selects the subject's own


@dataclass(frozen=True)
class TimingConfig(BaseConfig):
    epochs: int = setting(5, least=1)


@dataclass(frozen=True)
class TrackingConfig(BaseConfig):
    mlflow: str | None = None  # a tracking URI


@dataclass(frozen=True)
class ResourceConfig(BaseConfig):
    gpu: float | None = setting(None, least=0, most=1)  # None is a whole GPU, or a measured fraction
    cpu: int = setting(1, least=1)
    device: Literal["auto", "cpu", "cuda"] = "auto"
    max_concurrent: int | None = setting(None, least=1)
    retries: int = setting(2, least=0, most=100)
    wait_seconds: float = setting(600.0, above=0)
    checkpoint_seconds: float = setting(60.0, least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.gpu and self.gpu < 0.01:
            raise UserError(f"gpu must be 0 or at least 0.01, not {self.gpu}")


@dataclass(frozen=True)
class StudyConfig(BaseConfig):
    """A study file. `docs/study-file.md` describes each key."""

    name: str = "study"
    data: DataConfig = field(default_factory=DataConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    methods: tuple[str, ...] = DEFAULT_METHODS
    subject: str | None = None
    settings: dict[str, dict[str, Any]] = field(default_factory=dict)  # by method
    plugins: tuple[str, ...] = ()
    stages: tuple[Stage, ...] = tuple(Stage)
    seeds: int | AdaptiveSeedsConfig = 3
    noise: dict[str, tuple[float, ...]] = field(default_factory=dict)  # levels by noise kind
    grid: dict[str, Any] = field(default_factory=dict)
    search: SearchConfig = field(default_factory=SearchConfig)
    ablation: AblationConfig = field(default_factory=AblationConfig)
    sensitivity: dict[str, Any] = field(default_factory=dict)  # values by setting, and "seeds"
    claims: list[Any] | None = None  # None selects the defaults; `analysis.reference.resolve_claims` validates them
    timing: TimingConfig = field(default_factory=TimingConfig)
    tracking: TrackingConfig = field(default_factory=TrackingConfig)
    resources: ResourceConfig = field(default_factory=ResourceConfig)

    def __post_init__(self) -> None:
        super().__post_init__()
        for location in (self.data.path, self.model.weights, self.search.storage, self.tracking.mlflow):
            reject_uri_credentials(location or "")
        for key, names in (("methods", self.methods), ("stages", self.stages)):
            if not names or len(set(names)) < len(names):
                raise UserError(f"{key} needs at least one name, and each only once, not {list(map(str, names))}")

    @property
    def subject_name(self) -> str:
        """The method that the ablation, the sensitivity sweep and the claims are about."""
        return self.subject or (DEFAULT_SUBJECT if DEFAULT_SUBJECT in self.methods else self.methods[0])

    @property
    def initial_seed_count(self) -> int:
        return self.seeds if isinstance(self.seeds, int) else self.seeds.min

    @property
    def is_cross_validated(self) -> bool:
        return isinstance(self.data, CrossValidationConfig)

    def list_noise_conditions(self) -> list[NoiseConfig]:
        """Return clean labels, followed by each kind of noise at each of its levels."""
        conditions = [NoiseConfig()]
        for kind, levels in self.noise.items():
            if (min_level := min(levels, default=0)) < 0:
                raise UserError(f"noise.{kind} must be at least 0, not {min_level}")
            conditions += [NoiseConfig(kind, level) for level in levels if level]
        return list(dict.fromkeys(conditions))

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "StudyConfig":
        """Validate the keys of a study file, and return the config."""
        values = dict(values)
        # Keys with two forms are validated separately, so that an error describes only the form that was used.
        if isinstance(seeds := values.get("seeds"), Mapping):
            values["seeds"] = validate_config(AdaptiveSeedsConfig, seeds, "seeds.")
        elif "seeds" in values:
            values["seeds"] = validate_seed_count(seeds)
        if isinstance(data := values.get("data"), Mapping) and data.get("fold") == ALL_FOLDS:
            values["data"] = validate_config(CrossValidationConfig, {**data, "fold": 0}, "data.")
        if isinstance(noise := values.get("noise"), Mapping):
            values["noise"] = {kind: wrap_in_list(levels) for kind, levels in noise.items()}
        return validate_config(cls, values)

    def to_dict(self) -> dict[str, Any]:
        """Return the plain values from which `from_dict` builds an equal config."""
        values = json.loads(json.dumps(asdict(self), default=str))
        if self.is_cross_validated:
            values["data"]["fold"] = ALL_FOLDS
        return values


@dataclass(frozen=True)
class _SeedCount(BaseConfig):
    seeds: int = setting(3, least=1, most=MAX_SEED_COUNT)


def validate_seed_count(value: Any, prefix: str = "") -> int:
    """Return the value of the key `seeds` in the section `prefix` as an integer, or raise UserError."""
    return validate_config(_SeedCount, {"seeds": value}, prefix).seeds


def wrap_in_list(value: Any) -> list[Any]:
    """Return a list for a key that takes a list, a single value or null."""
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]
