"""The configuration of one run."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from trainable.data_config import DataConfig
from trainable.errors import UserError
from trainable.registry import AUGMENTATIONS, HEADS, NOISE_MODELS, OPTIMIZERS
from trainable.settings import BaseConfig, setting
from trainable.validation import validate_config

STRIDE = 8  # pixels along a cell's side
OCCUPIED_FRACTION = 0.06  # of the cells, in the public benchmarks

Precision = Literal["float32", "bfloat16"]

# For each setting that was added after format 1, the value that reproduces format 1. Keys are (section, name). A run's
# ID omits a setting at this value, so that stored runs keep their IDs.
FORMAT_1_VALUES: dict[tuple[str, str], Any] = {
    ("model", "depth"): 1,
    ("model", "input_scale"): 1.0,
    ("model", "precision"): "float32",
    ("train", "optimiser"): "adam",
    ("train", "backbone_lr_factor"): 1.0,
    ("train", "clip_norm"): None,
    ("train", "augment"): {},
    ("train", "enlarge"): False,
    ("train", "compile"): None,
    ("settings", "activation"): "relu",
    ("settings", "count_floor"): 0.0,
    ("settings", "max_head_side"): 128.0,
    ("settings", "min_head_fraction"): 0.3,
    ("settings", "fractional_targets"): True,
}


@dataclass(frozen=True)
class ModelConfig(BaseConfig):
    backbone: str = "vgg19"
    weights: str = "hub"  # "hub", "random" or a safetensors file
    frozen: bool = False
    components: int | None = setting(None, least=1)  # principal components of a frozen backbone to keep
    head: str = "paper"
    width: int = setting(64, least=1, most=2048)  # of the light head
    depth: int = setting(1, least=1, most=3)  # the light head's blocks; more would see past a tile's margin
    input_scale: float = setting(1.0, least=0.5, most=2)  # resizes the backbone's input; cells keep their size
    precision: Precision = "float32"  # of the network, on a CPU that has bfloat16 instructions

    @property
    def has_weights_file(self) -> bool:
        return self.weights not in ("hub", "random")


@dataclass(frozen=True)
class TrainConfig(BaseConfig):
    epochs: int = setting(1000, least=1)
    optimiser: str = "adam"
    lr: float = setting(1e-5, above=0)
    backbone_lr_factor: float = setting(1.0, least=0)
    weight_decay: float = setting(1e-4, least=0)
    clip_norm: float | None = setting(None, above=0)  # the upper bound of the whole gradient's L2 norm
    batch_size: int = setting(10, least=1)
    crop: int | tuple[int, int] = setting(256, least=16, most=4096)  # a side, or (height, width), in pixels
    flip: bool = True
    scales: tuple[float, ...] = setting((1.0,), least=0.25, most=4)
    augment: dict[str, dict[str, Any] | None] = field(default_factory=dict)  # each augmentation's settings, by name
    enlarge: bool = False  # enlarge an image that is smaller than the crop, instead of padding it
    schedule: Literal["constant", "one_cycle"] = "constant"
    average: float = setting(0.0, least=0, most=1)  # the weight average's window, as a fraction of the run
    validate_every: int = setting(5, least=1)
    select: Literal["last", "best"] = "last"
    use_validation: bool = False  # a run that is scored on test also trains on the validation images
    mixed_precision: bool = True  # on CUDA
    compile: bool | None = None  # on CUDA; None compiles long runs if GPU acceleration is enabled

    def __post_init__(self) -> None:
        super().__post_init__()
        if any(side % 16 for side in self.crop_size):
            raise UserError(f"crop must be a multiple of 16, not {self.crop}")
        if not self.scales:
            raise UserError("scales needs at least one value")
        if self.use_validation and self.select == "best":
            raise UserError("select: best needs validation images, but use_validation trains on them")

    @property
    def crop_size(self) -> tuple[int, int]:
        """The crop's (height, width) in pixels."""
        return (self.crop, self.crop) if isinstance(self.crop, int) else self.crop

    def build_augmentations(self) -> dict[str, Any]:
        """Return the `Augmentation` objects of `augment`, by name, in the order of their names."""
        for name in self.augment:
            AUGMENTATIONS.check_name(name, "train.augment")
        return {
            name: validate_config(AUGMENTATIONS[name], self.augment[name] or {}, f"train.augment.{name}.")
            for name in sorted(self.augment)
        }


@dataclass(frozen=True)
class NoiseConfig(BaseConfig):
    """`kind` is a noise model's name, or several joined by "+". One with a level in parentheses ignores `level`."""

    kind: str = "none"
    level: float = setting(0.0, least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.kind == "none" and self.level:
            raise UserError(f"level is {self.level:g}, but kind is none")

    def parse_terms(self) -> list[tuple[str, float]]:
        """Return each noise model's name and level, in the order of application. Raise UserError for an invalid one."""
        terms = []
        for term in self.kind.split("+") if self.kind != "none" else ():
            match = re.fullmatch(r"\s*(\w+)(?:\((\d*\.?\d+)\))?\s*", term)
            name, level = (match[1], float(match[2] or self.level)) if match else (term, self.level)
            NOISE_MODELS.check_name(name, "noise")
            if level >= (max_level := NOISE_MODELS[name].max_level):
                hint = ", such as 0.05 for 5%" if max_level == 1 else ""
                raise UserError(f"noise.{name} must be below {max_level:g}{hint}, not {level:g}")
            terms.append((name, level))
        return terms


@dataclass(frozen=True)
class RunConfig(BaseConfig):
    data: DataConfig
    model: ModelConfig = ModelConfig()
    train: TrainConfig = TrainConfig()
    noise: NoiseConfig = NoiseConfig()
    method: str = "bm_count"
    settings: dict[str, Any] = field(default_factory=dict)  # the method's own
    plugin: str | None = None  # the source text of the file that defines the method
    component_plugins: tuple[str, ...] = ()  # the source texts of the files that define its other components
    seed: int = setting(0, least=0)
    test: bool = True  # without it, the run never opens a test image
    stop_above: tuple[tuple[int, float], ...] = ()  # (epoch, validation MAE) pairs that end the run early

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "RunConfig":
        """Validate `values` as a study file's keys are validated, and return the config."""
        return validate_config(cls, {"data": {}} | dict(values))

    @classmethod
    def from_stored_dict(cls, values: Mapping[str, Any]) -> "RunConfig":
        """Return the config of a stored record or model. Format 1 lacks two settings whose defaults differ."""
        settings = {name: FORMAT_1_VALUES["settings", name] for name in ("activation", "count_floor")}
        return cls.from_dict(dict(values) | {"settings": settings | dict(values["settings"])})

    def check_components(self) -> None:
        """Raise UserError unless each component that the config names is registered. Load plug-ins first."""
        HEADS.check_name(self.model.head, "model.head")
        OPTIMIZERS.check_name(self.train.optimiser, "train.optimiser")
        self.noise.parse_terms()
        if (self.train.build_augmentations() or self.train.enlarge) and self.model.frozen:
            raise UserError(
                "train.augment and train.enlarge change pixels, but model.frozen=true computes the features once. "
                "Use train.scales and train.flip instead."
            )
