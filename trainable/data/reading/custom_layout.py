"""Custom datasets: images with one label file each, or with label files that name them."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from trainable.data.files import is_image
from trainable.data.reading.diagnostics import DiagnosticCollector, LabelFormatError
from trainable.data.reading.formats import DOT_MASK_FORMAT, Reader, group_readers_by_suffix, read_labels
from trainable.data.reading.image_index import ImageIndex
from trainable.data.reading.labels import Labels
from trainable.data.reading.layout import DatasetEntry, DatasetIndex, FileIndex
from trainable.data.reading.mask_pairs import pair_dot_masks
from trainable.data.reading.readers.yolo import YOLO_YAML_NAMES
from trainable.data.reading.split_assignment import assign_splits, get_label_split
from trainable.data.reading.split_lists import LIST_SUFFIXES, SplitList, read_split_list
from trainable.data.reading.split_names import find_directory_split, find_split_word

_NON_LABEL_PATTERN = re.compile(r"(^|/)((readme|licen[cs]e)[^/]*|classes)\.txt$|_densitymap\.npy$", re.IGNORECASE)
_SPREADSHEET_SUFFIXES = (".xlsx", ".xls", ".ods", ".numbers")
_MISSING_LABELS_ADVICE = (
    "; looked for a label file with the same stem, or one that names the image. "
    "An image without objects needs an empty file, or a row with only its name"
)


def read_custom_layout(
    directory: FileIndex, diagnostics: DiagnosticCollector, format: str | None = None
) -> DatasetIndex:
    """Return the directory's images with their splits and labels. ``format`` names the only reader to use."""
    return _CustomLayoutReader(directory, diagnostics, format).read()


class _CustomLayoutReader:
    def __init__(self, directory: FileIndex, diagnostics: DiagnosticCollector, format: str | None) -> None:
        self.files, self.diagnostics = directory.files, diagnostics
        self.readers = group_readers_by_suffix(format)
        self.other_files = {name: path for name, path in self.files.items() if not is_image(path)}
        image_names = [name for name in self.files if name not in self.other_files]
        self.masks = pair_dot_masks(image_names, self.other_files)
        self.images = {name: self.files[name] for name in image_names if name not in self.masks}
        self.index = ImageIndex(self.images)
        self.labels: dict[str, list[Labels]] = defaultdict(list)
        self.split_lists: list[SplitList] = []
        self.reported_images: set[str] = set()  # whose lack of labels an error already explains
        self.unreadable_files: dict[Path, LabelFormatError] = {}  # each is unrelated, or has the missing labels

    def read(self) -> DatasetIndex:
        for name, path in self.other_files.items():
            if not _NON_LABEL_PATTERN.search(name):
                self._read_file(name, path)
        for name, image_name in self.masks.items():
            # Coordinates take precedence over a mask of the same points.
            readers = self.readers.get(self.files[name].suffix.lower(), {})
            if DOT_MASK_FORMAT in readers and image_name not in self.labels and image_name not in self.reported_images:
                self._read_label_file(name, readers, [image_name])
        labels = {name: self._select_unique_labels(candidates) for name, candidates in self.labels.items()}
        splits = assign_splits(self.images, labels, self.split_lists, self.diagnostics)
        if "all" in splits.values():
            self._reject_yolo_splits()
        splits = self._mark_unlabelled_test_split(splits)
        missing = [name for name, split in splits.items() if name not in labels and split != "unlabelled"]
        self._report_missing_labels([name for name in missing if name not in self.reported_images])
        entries = [DatasetEntry(self.images[name], split, labels.get(name)) for name, split in splits.items()]
        suffixes = sorted({image_labels.file.suffix.lower() for image_labels in labels.values()})
        return DatasetIndex(f"images with labels in {' and '.join(suffixes)} files" if suffixes else "images", entries)

    def _read_file(self, name: str, path: Path) -> None:
        suffix = path.suffix.lower()
        if suffix in _SPREADSHEET_SUFFIXES and suffix not in self.readers:
            self.unreadable_files[path] = LabelFormatError("is a spreadsheet; save it as 'CSV UTF-8'")
            return
        named_images = self.index.find_by_label_path(name) if suffix in self.readers or suffix in LIST_SUFFIXES else []
        if suffix in self.readers and self._read_label_file(name, self.readers[suffix], named_images):
            return
        if suffix in LIST_SUFFIXES and not named_images:
            try:
                if split_list := read_split_list(path, name, self.index):
                    self.split_lists.append(split_list)
                    self.unreadable_files.pop(path, None)
            except LabelFormatError as error:
                if find_split_word(path.stem):  # ignoring it could pool a stated split
                    self.diagnostics.add_format_error(path, self.unreadable_files.pop(path, error))

    def _read_label_file(self, name: str, readers: dict[str, Reader], named_images: list[str]) -> bool:
        """Assign the file's labels to images, and return whether it is a label file."""
        path = self.files[name]
        try:
            file_labels = read_labels(path, readers)
        except LabelFormatError as error:
            if named_images:
                self.diagnostics.add_format_error(path, error)
                self.reported_images.update(named_images)
            else:
                self.unreadable_files[path] = error
            return False
        if not file_labels and named_images and not path.suffix.lower().endswith("json"):
            file_labels = [Labels(path, np.empty((0, 2)))]
        for labels in file_labels:
            # The file's own name takes precedence, because LabelMe keeps the old name of a renamed image.
            if not labels.image or (named_images and len(file_labels) == 1):
                matches = named_images
            else:
                matches = self.index.find_by_image_name(labels.image, name, get_label_split(labels, name))
            if len(matches) == 1:
                self.labels[matches[0]].append(labels)
            elif not matches and not labels.image and not len(labels.points) and find_split_word(path.stem):
                return False  # an empty split list
            else:
                self._report_orphaned_labels(labels, matches)
        return True

    def _report_orphaned_labels(self, labels: Labels, matches: list[str]) -> None:
        if matches:
            subject = f"the labels of {labels.image}" if labels.image else "these labels"
            advice = "include the directory in the name" if labels.image else "rename one image"
            message = f"{subject} may belong to {' or '.join(matches[:3])}; {advice}"
            if matches[-1] not in self.reported_images:
                self.reported_images.update(matches)
        elif labels.image:
            message = f"names the image {labels.image}, which does not exist"
        else:
            message = "has no image with the same stem, and no image column"
        self.diagnostics.add("labels without an image", labels.file, message, labels.line)

    def _select_unique_labels(self, candidates: list[Labels]) -> Labels:
        first = candidates[0]
        for other in candidates[1:]:
            is_equal = other.points.shape == first.points.shape and np.allclose(other.points, first.points, atol=0.01)
            if not is_equal or (other.subset != first.subset and other.file == first.file):
                message = (
                    f"labels {other.image or 'the same image'} differently from "
                    f"{self.diagnostics.get_name(first.file)}; keep one, or choose a reader with data.format"
                )
                self.diagnostics.add("images labelled twice", other.file, message, other.line)
        return max(candidates, key=lambda labels: bool(labels.classes))

    def _reject_yolo_splits(self) -> None:
        """Report a YOLO description whose splits no directory name or list expresses, instead of pooling them."""
        for path in self.other_files.values():
            text = path.read_text(errors="replace") if path.name in YOLO_YAML_NAMES else ""
            locations = dict(re.findall(r"^(train|val|test): *([^#\s].*?)\s*(?:#.*)?$", text, re.MULTILINE))
            if len(set(locations.values())) > 1:
                message = (
                    f"states the splits {locations}; name those directories train, val and test, or remove the keys"
                )
                self.diagnostics.add("unknown splits", path, message)

    def _mark_unlabelled_test_split(self, splits: dict[str, str]) -> dict[str, str]:
        """Rename a test split without any label file, as in a benchmark whose test labels are secret."""
        test_images = {name for name, split in splits.items() if split == "test"}
        unreadable_names = [self.diagnostics.get_name(path) for path in self.unreadable_files]
        if (
            not test_images
            or "val" not in splits.values()
            or test_images & (self.labels.keys() | self.reported_images)
            or any(
                "test" in (find_directory_split(name), find_split_word(Path(name).stem)) for name in unreadable_names
            )
        ):
            return splits
        self.diagnostics.warn("splits", None, "no test image has labels, so models are scored on the val split")
        return splits | dict.fromkeys(test_images, "unlabelled")

    def _report_missing_labels(self, image_names: list[str]) -> None:
        for path, error in self.unreadable_files.items():
            if image_names:
                self.diagnostics.add_format_error(path, error)
            else:
                self.diagnostics.warn("ignored files", path, f"is not read as labels: {error.reasons[0][1]}")
        if self.unreadable_files and not self.labels and not self.reported_images:
            return  # the unreadable file is the cause, and a list of all images would hide it
        for index, name in enumerate(image_names):
            advice = _MISSING_LABELS_ADVICE if index == 0 else ""
            self.diagnostics.add("images without labels", self.images[name], f"has no labels{advice}")
