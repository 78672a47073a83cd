"""The `data` section of a run's configuration."""

from dataclasses import dataclass

from trainable.settings import BaseConfig, setting


@dataclass(frozen=True)
class DataConfig(BaseConfig):
    """The dataset, how it is read, and how it is split."""

    path: str | None = None
    synthetic: int | None = setting(None, least=6, most=100_000)  # the number of images to generate if there is no path
    classes: tuple[str | int, ...] = ()  # stored as strings
    max_side: int | None = setting(None, least=32)  # an upper bound on the shorter side, in pixels
    validation_share: float = setting(0.17, above=0, most=0.9)
    test_share: float = setting(0.2, above=0, most=0.9)
    fold: int = setting(0, least=0)
    split_seed: int = setting(0, least=0)
    format: str | None = None  # the name of a reader; by default, each file's format is detected
    pixel_size: float | None = setting(None, above=0)  # the length of a pixel in the labels' unit

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "classes", tuple(map(str, self.classes)))
