"""Registries of named components. Built-in components and plug-ins use the same decorators."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from trainable.errors import UserError
from trainable.validation import format_suggestion


class Registry[T](Mapping[str, T]):
    """A mapping from names to components of one kind.

    Args:
        kind: The kind of component, for error messages.
        builtin_modules: For each module that registers built-in components, their names. A module is imported when one
            of its components is first used, so that names can be checked without importing PyTorch.
    """

    def __init__(self, kind: str, builtin_modules: Mapping[str, tuple[str, ...]] | None = None) -> None:
        self.kind = kind
        self._builtin_modules = {name: module for module, names in (builtin_modules or {}).items() for name in names}
        self._components: dict[str, T] = {}
        self._defining_modules = dict(self._builtin_modules)

    def register(self, name: str) -> Callable[[T], T]:
        """Return a decorator that registers its argument as `name`. The name of a built-in component is refused."""

        def decorate(component: T) -> T:
            self.add(name, component, component.__module__)
            return component

        return decorate

    def add(self, name: str, component: T, module: str) -> None:
        """Register `component`, which `module` defines. It replaces an earlier plug-in component of that name."""
        if not isinstance(name, str) or not name.isidentifier():
            raise UserError(f"A {self.kind}'s name must be a Python identifier, not {name!r}.")
        if self._builtin_modules.get(name, module) != module:
            raise UserError(f"The {self.kind} name {name!r} belongs to a built-in component.")
        self._components[name], self._defining_modules[name] = component, module

    def remove(self, name: str) -> None:
        """Unregister the plug-in component `name`."""
        del self._components[name], self._defining_modules[name]

    def check_name(self, name: str, key: str) -> None:
        """Raise UserError unless `name`, the value of the setting `key`, is registered."""
        if name not in self:
            raise UserError(f"{key}: there is no {self.kind} {name!r}. {format_suggestion(name, self)}")

    def get_module(self, name: str) -> str:
        """Return the name of the module that defines the component `name`."""
        return self._defining_modules[name]

    def is_builtin(self, name: str) -> bool:
        return name in self._builtin_modules

    def __getitem__(self, name: str) -> T:
        if name not in self._components:
            import_module(self._builtin_modules[name])
        return self._components[name]

    def __contains__(self, name: object) -> bool:
        return name in self._defining_modules

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._defining_modules))

    def __len__(self) -> int:
        return len(self._defining_modules)


@dataclass(frozen=True)
class Metric:
    """A per-image metric. `compute` maps a `ScoredImage` to a number, or to None where it is undefined."""

    compute: Callable[[Any], float | None]
    display_name: str
    higher_is_better: bool


@dataclass(frozen=True)
class NoiseModel:
    """A kind of annotation noise. `register_noise` describes the fields."""

    apply: Callable[..., Any]
    max_level: float
    compute_label_ratio: Callable[[float], float]


BACKBONES: Registry[Callable[..., Any]] = Registry("backbone", {"trainable.networks.backbones": ("vgg19", "small")})
HEADS: Registry[Callable[..., Any]] = Registry("head", {"trainable.networks.heads": ("paper", "light")})
OPTIMIZERS: Registry[Callable[..., Any]] = Registry(
    "optimizer", {"trainable.training.optimizers": ("adam", "adamw", "muon")}
)
AUGMENTATIONS: Registry[Any] = Registry("augmentation", {"trainable.data.augmentations": ("scale", "color_jitter")})
NOISE_MODELS: Registry[NoiseModel] = Registry(
    "noise model",
    {
        "trainable.data.noise": (
            "jitter",
            "jitter_pixels",
            "jitter_gaussian",
            "jitter_head",
            "offset",
            "drop",
            "drop_dense",
            "spurious",
        )
    },
)
METRICS: Registry[Metric] = Registry(
    "metric",
    {
        "trainable.metrics.image_metrics": (
            "game1",
            "game2",
            "game3",
            "psnr",
            "ssim",
            "predicted_points",
            "found_4px",
            "found_8px",
        )
    },
)

register_backbone = BACKBONES.register
register_head = HEADS.register
register_optimizer = OPTIMIZERS.register
register_augmentation = AUGMENTATIONS.register


def register_noise[F: Callable[..., Any]](
    name: str, *, max_level: float = float("inf"), label_ratio: Callable[[float], float] = lambda level: 1.0
) -> Callable[[F], F]:
    """Register `function(points, size, level, rng)`, which returns the noisy (n, 2) points of a (width, height) image.

    Args:
        name: The key under `noise` in a study file.
        max_level: Levels must be below this.
        label_ratio: The expected number of labels for each object, as a function of the level.
    """

    def decorate(function: F) -> F:
        NOISE_MODELS.add(name, NoiseModel(function, max_level, label_ratio), function.__module__)
        return function

    return decorate


def register_metric[F: Callable[..., Any]](
    name: str, *, display_name: str | None = None, higher_is_better: bool = False
) -> Callable[[F], F]:
    """Register `function(image)`, which returns the metric of one `ScoredImage`, or None where it is undefined.

    Args:
        name: The column of `predictions.parquet`.
        display_name: The heading in tables. By default, `name`.
        higher_is_better: The direction of comparisons.
    """

    def decorate(function: F) -> F:
        METRICS.add(name, Metric(function, display_name or name, higher_is_better), function.__module__)
        return function

    return decorate
