"""The layouts of the public benchmarks, as their archives unpack."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from trainable.data.files import is_image
from trainable.data.reading.custom_layout import read_custom_layout
from trainable.data.reading.delimited.dialect import TableSchema
from trainable.data.reading.delimited.reader import read_table
from trainable.data.reading.diagnostics import DiagnosticCollector, LabelFormatError
from trainable.data.reading.documents import ENCODING
from trainable.data.reading.formats import Reader, read_labels
from trainable.data.reading.labels import Labels
from trainable.data.reading.layout import DatasetEntry, DatasetIndex, FileIndex, Layout
from trainable.data.reading.split_names import find_split_word


@dataclass(frozen=True)
class _FilePatternPair:
    """Images and label files whose names match two patterns with equal groups ``split`` and ``id``."""

    image_pattern: str
    label_pattern: str
    label_ending_pattern: str  # of such a label file's name, in any directory
    label_name_template: str  # for error messages
    reader: Reader | None = None

    def matches(self, directory: FileIndex) -> bool:
        label_files = set(_match_files(directory, self.label_pattern).values())
        if not label_files or not _match_files(directory, self.image_pattern, images=True):
            return False
        # More label files of this kind, as in an added val/, indicate a custom dataset in the same style.
        ending = re.compile(self.label_ending_pattern, re.IGNORECASE)
        return not any(ending.search(name) and path not in label_files for name, path in directory.files.items())

    def list_entries(self, directory: FileIndex, diagnostics: DiagnosticCollector) -> list[DatasetEntry]:
        images = _match_files(directory, self.image_pattern, images=True)
        label_files = _match_files(directory, self.label_pattern)
        for key in sorted(label_files.keys() - images.keys()):
            diagnostics.add("labels without an image", label_files[key], "has no image")
        entries = []
        for key, image in images.items():
            labels = _read_image_labels(image, label_files.get(key), self.label_name_template, diagnostics, self.reader)
            entries.append(DatasetEntry(image, key[0], labels))
        _report_ignored_images(directory, entries, diagnostics)
        return entries


def _match_files(directory: FileIndex, pattern: str, images: bool = False) -> dict[tuple[str, str], Path]:
    """Return the matching images, or the matching other files, by (split, id)."""
    match_name = re.compile(pattern).fullmatch
    return {
        (match.groupdict().get("split", "all"), match["id"]): path
        for name, path in directory.files.items()
        if (match := match_name(name.lower())) and is_image(path) == images
    }


def _read_image_labels(
    image: Path, file: Path | None, name_template: str, diagnostics: DiagnosticCollector, reader: Reader | None = None
) -> Labels | None:
    if file is None:
        diagnostics.add("images without labels", image, f"has no labels; looked for {name_template.format(image.stem)}")
        return None
    try:
        file_labels = read_labels(file, {"benchmark": reader} if reader else None)
        if len(file_labels) != 1:
            raise LabelFormatError(f"contains the labels of {len(file_labels)} images; expected one")
        return file_labels[0]
    except LabelFormatError as error:
        diagnostics.add_format_error(file, error)
        return None


def _report_ignored_images(directory: FileIndex, entries: list[DatasetEntry], diagnostics: DiagnosticCollector) -> None:
    used_images = {entry.image for entry in entries}
    for path in directory.files.values():
        if is_image(path) and path not in used_images:
            diagnostics.warn("ignored images", path, "is not part of this layout, and is ignored")


def _build_paired_layout(title: str, benchmark: str, sizes: tuple[int, ...], patterns: _FilePatternPair) -> Layout:
    def read(directory: FileIndex, diagnostics: DiagnosticCollector) -> DatasetIndex:
        return DatasetIndex(title, patterns.list_entries(directory, diagnostics), benchmark, sizes)

    return Layout(patterns.matches, read)


_SHANGHAI = _FilePatternPair(
    r"(?P<split>train|test)_data/images/(?P<id>[^/]+)\.\w+",
    r"(?P<split>train|test)_data/ground[-_]truth/gt_(?P<id>[^/]+)\.mat",
    r"^\w+/ground[-_]truth/gt_[^/]+\.mat$",
    "GT_{}.mat in ground-truth/ or ground_truth/",
)
_SHANGHAI_SIZES = {"a": (300, 182), "b": (400, 316)}


def _read_shanghai(directory: FileIndex, diagnostics: DiagnosticCollector) -> DatasetIndex:
    entries = _SHANGHAI.list_entries(directory, diagnostics)
    counts = Counter(entry.split for entry in entries)
    for part, sizes in _SHANGHAI_SIZES.items():
        is_named = re.search(rf"(part|shanghai(tech)?)[ _-]?{part}(?![a-z])", directory.path.name.lower())
        if is_named or (counts["train"], counts["test"]) == sizes:
            return DatasetIndex(f"ShanghaiTech {part.upper()}", entries, f"shanghai_{part}", sizes)
    return DatasetIndex("ShanghaiTech's layout", entries)


_QNRF = _FilePatternPair(
    r"(?P<split>train|test)/(?P<id>img_\d+)\.\w+",
    r"(?P<split>train|test)/(?P<id>img_\d+)_ann\.mat",
    r"_ann\.mat$",
    "{}_ann.mat",
)
_JHU_SCHEMA = TableSchema(" ", {"x": 0, "y": 1}, column_count=6, first_line=1)  # x y w h occlusion blur
_JHU = _FilePatternPair(
    r"(?P<split>train|val|test)/images/(?P<id>\d+)\.\w+",
    r"(?P<split>train|val|test)/gt/(?P<id>\d+)\.txt",
    r"/gt/[^/]+\.txt$",
    "gt/{}.txt",
    Reader(partial(read_table, schema=_JHU_SCHEMA), (".txt",), None),
)
_UCF_CC_50 = _FilePatternPair(r"(?P<id>\d+)\.\w+", r"(?P<id>\d+)_ann\.mat", r"_ann\.mat$", "{}_ann.mat")


def _is_ucf_cc_50(directory: FileIndex) -> bool:
    """The benchmark states no split, so a directory with a split list is a custom dataset."""
    stems = (path.stem for path in directory.files.values())
    return _UCF_CC_50.matches(directory) and not any(find_split_word(stem) or "split" in stem.lower() for stem in stems)


_NWPU_IMAGE_PATTERN = r"images(_part\d)?/(.*/)?(?P<id>\d+)\.\w+"
_NWPU_JSON_PATTERN = r"jsons/(.*/)?(?P<id>\d+)\.json"
_NWPU_MAT_PATTERN = r"mats/(.*/)?(?P<id>\d+)\.mat"


def _find_nwpu_label_files(directory: FileIndex) -> dict[tuple[str, str], Path]:
    return _match_files(directory, _NWPU_MAT_PATTERN) | _match_files(directory, _NWPU_JSON_PATTERN)


def _read_nwpu(directory: FileIndex, diagnostics: DiagnosticCollector) -> DatasetIndex:
    images, label_files = _match_files(directory, _NWPU_IMAGE_PATTERN, images=True), _find_nwpu_label_files(directory)
    entries = []
    for name, split in (("train.txt", "train"), ("val.txt", "val"), ("test.txt", "unlabelled")):
        is_required = split != "unlabelled"  # training works without the test images
        if name not in directory.files:
            diagnostics.add("missing lists", directory.path / name, "is missing", is_error=is_required)
            continue
        lines = directory.files[name].read_text(encoding=ENCODING, errors="replace").splitlines()
        for line, image_id in ((line, text.split()[0]) for line, text in enumerate(lines, 1) if text.strip()):
            if image := images.pop(("all", image_id), None):
                file, template = label_files.get(("all", image_id)), "jsons/{0}.json and mats/{0}.mat"
                labels = _read_image_labels(image, file, template, diagnostics) if is_required else None
                entries.append(DatasetEntry(image, split, labels))
            else:
                message = f"{image_id} is listed twice, or has no image in images/ or images_part1/ to images_part5/"
                kind = "listed images that are missing"
                diagnostics.add(kind, directory.files[name], message, line, is_error=is_required)
    _report_ignored_images(directory, entries, diagnostics)
    return DatasetIndex("NWPU-Crowd", entries, "nwpu", (3109, 500, 1500))


def _read_fsc147(directory: FileIndex, diagnostics: DiagnosticCollector) -> DatasetIndex:
    index = read_custom_layout(directory, diagnostics, "fsc147")
    return replace(index, title="FSC-147", released_sizes=(3659, 1286, 1190))


BENCHMARKS = (
    Layout(_SHANGHAI.matches, _read_shanghai),
    _build_paired_layout("UCF-QNRF", "ucf_qnrf", (1201, 334), _QNRF),
    Layout(lambda directory: "train.txt" in directory.files and bool(_find_nwpu_label_files(directory)), _read_nwpu),
    _build_paired_layout("JHU-CROWD++", "jhu", (2272, 500, 1600), _JHU),
    replace(_build_paired_layout("UCF_CC_50", "ucf_cc_50", (50,), _UCF_CC_50), matches=_is_ucf_cc_50),
    Layout(lambda directory: "annotation_FSC147_384.json" in directory.files, _read_fsc147),
)
