"""Reading and checking of a whole dataset, which continues past errors in order to report them all."""

import os
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from trainable.data.copies import mark_copies
from trainable.data.dataset import Dataset, Sample
from trainable.data.files import IMAGE_SUFFIXES, find_files, is_image
from trainable.data.images import ImageMetadata, ImageReadError, inspect_image, tag_digest
from trainable.data.reading.benchmarks import BENCHMARKS
from trainable.data.reading.checks import check_copies, check_label_fit, check_percentages, is_labelled_upright
from trainable.data.reading.classes import count_classes, filter_classes
from trainable.data.reading.custom_layout import read_custom_layout
from trainable.data.reading.diagnostics import Diagnostic, DiagnosticCollector, LabelFormatError
from trainable.data.reading.formats import READERS
from trainable.data.reading.layout import SPLITS, DatasetEntry, DatasetIndex, FileIndex, Layout
from trainable.data.reading.split_names import find_split_word, parse_split_name
from trainable.data.reading.units import convert_to_pixels
from trainable.errors import UserError

_THREAD_COUNT = min(8, os.cpu_count() or 1)  # each thread holds one decoded image
_MIN_THREADED_BYTES, _SIZE_SAMPLE_COUNT = 16_000, 20
_MAX_WRAPPER_DEPTH = 3
_MAX_WRAPPER_SUBDIRECTORY_COUNT = 20  # more are scenes or cameras


@dataclass(frozen=True)
class Inspection:
    """A dataset with the results of its checks."""

    dataset: Dataset  # without the images that are unreadable or lack labels
    errors: list[Diagnostic]
    warnings: list[Diagnostic]


def inspect_dataset(
    path: str | Path, classes: Sequence[str | int] = (), *, format: str | None = None, pixel_size: float | None = None
) -> Inspection:
    """Read a dataset as ``read_dataset`` does, but return its errors instead of raising them."""
    if format is not None:
        READERS.check_name(format, "data.format")
    if pixel_size is not None and not 0 < pixel_size < float("inf"):
        raise UserError(f"data.pixel_size must be a positive number, not {pixel_size}.")
    class_names = [classes] if isinstance(classes, str) else list(map(str, classes))
    diagnostics = DiagnosticCollector(Path(path).expanduser().absolute())
    index = _index_directory(diagnostics.root, format, diagnostics)
    class_counts = count_classes([entry.labels for entry in index.entries if entry.labels], class_names, diagnostics)
    splits = _read_samples(index, class_names, pixel_size, diagnostics)
    samples = [sample for split in splits.values() for sample in split]
    check_copies(splits, diagnostics, is_official=bool(index.released_sizes))
    check_percentages(samples, diagnostics)
    if not diagnostics.errors and not any(len(sample.points) for sample in samples if sample.points is not None):
        message = "no image has any point; the boxes and polygons of LabelMe, CVAT, Label Studio and VIA do not count"
        diagnostics.add("empty datasets", None, message)
    dataset = Dataset(index.title, index.benchmark, splits, class_counts=class_counts)
    return Inspection(dataset, diagnostics.errors, diagnostics.warnings)


def _index_directory(root: Path, format: str | None, diagnostics: DiagnosticCollector) -> DatasetIndex:
    if not root.is_dir():
        reason = "is a file; expected the directory of an unpacked dataset" if root.exists() else "does not exist"
        return _report_invalid_root(f"{root} {reason}", diagnostics)
    prefix = root.as_posix().rstrip("/") + "/"
    directory = FileIndex(root, {path.as_posix().removeprefix(prefix): path for path in find_files(root)})
    if not any(map(is_image, directory.files.values())):
        suffix_counts = Counter(path.suffix.lower() or "other" for path in directory.files.values()).most_common(5)
        actual = ", ".join(f"{count} {suffix}" for suffix, count in suffix_counts) or "no"
        message = (
            f"no images in {root}: looked for {', '.join(IMAGE_SUFFIXES)} in it and below, and found {actual} files"
        )
        return _report_invalid_root(message, diagnostics)
    benchmarks = [] if format else _find_benchmarks(directory, _MAX_WRAPPER_DEPTH)
    if not benchmarks:
        return read_custom_layout(directory, diagnostics, format)
    if len(benchmarks) > 1:
        choices = " or ".join(str(subdirectory.path) for subdirectory, _ in benchmarks)
        return _report_invalid_root(f"{root} contains {len(benchmarks)} datasets; choose {choices}", diagnostics)
    subdirectory, layout = benchmarks[0]
    if sum(map(is_image, directory.files.values())) > sum(map(is_image, subdirectory.files.values())):
        message = f"{root} contains other images beside the dataset {subdirectory.path}; choose one directory"
        return _report_invalid_root(message, diagnostics)
    return layout.read(subdirectory, diagnostics)


def _report_invalid_root(message: str, diagnostics: DiagnosticCollector) -> DatasetIndex:
    diagnostics.add("invalid directories", None, message)
    return DatasetIndex("none", [])


def _find_benchmarks(directory: FileIndex, depth: int) -> list[tuple[FileIndex, Layout]]:
    """Search the directory itself, and the directories that an archive wraps around a dataset."""
    if layout := next((layout for layout in BENCHMARKS if layout.matches(directory)), None):
        return [(directory, layout)]
    names = sorted({name.partition("/")[0] for name in directory.files if "/" in name})
    if depth == 0 or len(names) > _MAX_WRAPPER_SUBDIRECTORY_COUNT:
        return []
    return [
        benchmark
        for name in names
        if not parse_split_name(name) and (len(names) == 1 or not find_split_word(name))
        for benchmark in _find_benchmarks(directory.get_subdirectory(name), depth - 1)
    ]


def _read_samples(
    index: DatasetIndex, classes: Sequence[str], pixel_size: float | None, diagnostics: DiagnosticCollector
) -> dict[str, list[Sample]]:
    is_as_released = _check_released_sizes(index, diagnostics)
    all_metadata = _inspect_entries(index.entries)

    split_names, samples, thumbnails = [], [], []
    for entry, metadata in zip(index.entries, all_metadata, strict=True):
        if isinstance(metadata, ImageReadError):
            diagnostics.add("unreadable images", entry.image, metadata.reason)
            continue
        if entry.labels is None and entry.split != "unlabelled":
            continue
        labels = entry.labels and filter_classes(entry.labels, classes)
        upright = is_labelled_upright(labels, metadata, index.benchmark is not None)
        size = metadata.get_size(upright)
        try:
            labels = labels and convert_to_pixels(labels, entry.image, size, pixel_size)
        except LabelFormatError as error:
            diagnostics.add_format_error(labels.file if labels else entry.image, error)
            continue
        digest = (
            tag_digest(metadata.digest, "stored") if labels and labels.ignores_exif and not upright else metadata.digest
        )
        name = diagnostics.get_name(entry.image)
        sample = Sample(name, entry.image, size, digest, labels.points if labels else None, upright)
        split_names.append(entry.split)
        samples.append(sample)
        thumbnails.append(metadata.get_thumbnail(upright))
        if not upright:
            diagnostics.warn("unrotated images", entry.image, "is read as stored, without its EXIF rotation")
        if labels:
            check_label_fit(sample, labels, metadata, diagnostics, is_as_released=is_as_released)
            if labels.warning:
                diagnostics.warn("notes on label files", labels.file, f"{name}: {labels.warning}")

    splits: dict[str, list[Sample]] = {split: [] for split in SPLITS}
    for split, sample in zip(split_names, mark_copies(samples, thumbnails), strict=True):
        splits[split].append(sample)
    return {split: sorted(samples, key=lambda sample: sample.name) for split, samples in splits.items() if samples}


def _check_released_sizes(index: DatasetIndex, diagnostics: DiagnosticCollector) -> bool:
    """Return whether a benchmark has all of its released images, and warn if it does not."""
    counts = Counter(entry.split for entry in index.entries)
    sizes = tuple(counts[split] for split in SPLITS if counts[split])
    if index.released_sizes and sizes != index.released_sizes:
        expected, actual = (" + ".join(map(str, values)) for values in (index.released_sizes, sizes))
        diagnostics.warn("sizes", None, f"{index.title} was released with {expected} images, and this has {actual}")
    return sizes == index.released_sizes


def _inspect_entries(entries: Sequence[DatasetEntry]) -> list[ImageMetadata | ImageReadError]:
    """Use threads, since decoding and hashing release the GIL, unless the files are so small that they only contend."""
    sampled_paths = [entry.image for entry in entries[:: len(entries) // _SIZE_SAMPLE_COUNT + 1]]
    if all(path.is_file() and path.stat().st_size < _MIN_THREADED_BYTES for path in sampled_paths):
        return list(map(_inspect_entry, entries))
    with ThreadPoolExecutor(_THREAD_COUNT) as pool:
        return list(pool.map(_inspect_entry, entries))


def _inspect_entry(entry: DatasetEntry) -> ImageMetadata | ImageReadError:
    try:
        return inspect_image(entry.image)
    except ImageReadError as error:
        return ImageReadError(error.path, error.reason)  # without the traceback, which references the decoded pixels
