"""The interface of a dataset layout, which maps a directory's files to images, splits and labels."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from trainable.data.reading.diagnostics import DiagnosticCollector
from trainable.data.reading.labels import Labels

SPLITS = ("train", "val", "test", "unlabelled", "all")


@dataclass(frozen=True)
class FileIndex:
    """The files below a directory."""

    path: Path
    files: dict[str, Path]  # by name relative to `path`, with forward slashes

    def get_subdirectory(self, name: str) -> "FileIndex":
        """Return the index of the subdirectory ``name``."""
        prefix = f"{name}/"
        files = {key.removeprefix(prefix): path for key, path in self.files.items() if key.startswith(prefix)}
        return FileIndex(self.path / name, files)


@dataclass(frozen=True)
class DatasetEntry:
    """One image of a dataset, before it is decoded."""

    image: Path
    split: str
    labels: Labels | None  # None in the split "unlabelled", and if the layout has reported an error


@dataclass(frozen=True)
class DatasetIndex:
    """The images that a layout found."""

    title: str
    entries: list[DatasetEntry]
    benchmark: str | None = None
    released_sizes: tuple[int, ...] = ()  # a published dataset's image count in each split, in the order of SPLITS


@dataclass(frozen=True)
class Layout:
    """A directory structure. Neither function opens an image."""

    matches: Callable[[FileIndex], bool]  # from file names alone
    read: Callable[[FileIndex, DiagnosticCollector], DatasetIndex]  # reports missing, orphaned and unreadable labels
