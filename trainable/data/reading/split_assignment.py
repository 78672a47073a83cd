"""Assignment of a custom dataset's images to splits. A stated split is applied or refused, and never pooled."""

from pathlib import Path

from trainable.data.reading.diagnostics import DiagnosticCollector
from trainable.data.reading.labels import Labels
from trainable.data.reading.split_lists import SplitList
from trainable.data.reading.split_names import (
    find_directory_split,
    find_split_word,
    get_directory_split,
    parse_split_name,
    resolve_held_out_names,
)

_STANDARD_SPLITS = ("train", "val", "test")


def get_label_split(labels: Labels, label_path: str) -> str | None:
    """Return the split from a subset or a split column, else from a name like train/labels.csv or boxes_val.json."""
    if labels.subset or not labels.image:
        return parse_split_name(labels.subset)
    return get_directory_split(label_path) or find_split_word(labels.file.stem)


def assign_splits(
    images: dict[str, Path], labels: dict[str, Labels], split_lists: list[SplitList], diagnostics: DiagnosticCollector
) -> dict[str, str]:
    """Return the split of each image that belongs to one: train, val, test, or all if the dataset states none."""
    splits = _get_directory_splits(images)
    listed_splits = _get_listed_splits(split_lists, diagnostics)
    stated_splits = listed_splits or _get_label_splits(labels, any(splits.values()), diagnostics)
    if not stated_splits and not any(splits.values()):
        stated_splits = _get_file_name_splits(images)
        if not stated_splits:
            return dict.fromkeys(images, "all")
    for name, split in stated_splits.items():
        # Validation or test images are often selected from a directory named train.
        if splits[name] in (None, "train") or not split or (listed_splits and split == "val"):
            splits[name] = split or splits[name]
        elif splits[name] != split:
            message = f"is in a {splits[name]} directory, but its labels or a split list assign it to {split}"
            diagnostics.add("images in two splits", images[name], message)
    if listed_splits and "train" not in splits.values():  # only the held-out images are listed
        splits = {name: split or "train" for name, split in splits.items()}

    resolved = resolve_held_out_names(set(filter(None, splits.values())))
    for split, target in resolved.items():
        if target not in _STANDARD_SPLITS:
            message = f"the split {split!r} cannot be mapped to a free one of train, val and test; rename it"
            diagnostics.add("unknown splits", None, message)
    assignments = {}
    for name, split in splits.items():
        if split:
            assignments[name] = target if (target := resolved[split]) in _STANDARD_SPLITS else "all"
        elif name in labels and not listed_splits:
            diagnostics.add("images in no split", images[name], "has labels, but is in none of train, val and test")
        elif name not in labels and stated_splits and not listed_splits:
            assignments[name] = "all"  # the caller reports it as an image without labels
        else:
            diagnostics.warn("ignored images", images[name], "is in none of train, val and test, and is ignored")
    return assignments


def _get_directory_splits(images: dict[str, Path]) -> dict[str, str | None]:
    """A word in a longer name counts only if it separates images: train_station/ alone states no split."""
    splits = {name: find_directory_split(name) for name in images}
    distinct_splits = set(splits.values())
    if len(distinct_splits) > 1 and distinct_splits - {"train", None}:
        return splits
    return {name: get_directory_split(name) for name in images}


def _get_listed_splits(split_lists: list[SplitList], diagnostics: DiagnosticCollector) -> dict[str, str | None]:
    priorities: dict[str, int] = {}
    for split_list in split_lists:
        for entry in split_list.entries:
            priorities[entry.split] = max(priorities.get(entry.split, 0), split_list.priority)
    splits: dict[str, str | None] = {}
    sources: dict[str, SplitList] = {}
    for split_list in sorted(split_lists, key=lambda split_list: -split_list.priority):
        for entry in split_list.entries:
            if split_list.priority < priorities[entry.split]:
                continue
            if len(entry.matches) != 1:
                reason = f"may be {' or '.join(entry.matches[:3])}" if entry.matches else "does not exist"
                message = f"lists the image {entry.name}, which {reason}"
                diagnostics.add("listed images that are missing", split_list.file, message, entry.line)
                continue
            name = entry.matches[0]
            source = sources.setdefault(name, split_list)
            is_union = split_list.priority == 0 and splits.get(name) == "val"
            if splits.setdefault(name, entry.split) != entry.split and not is_union:
                message = f"lists {name} as {entry.split}, and {diagnostics.get_name(source.file)} as {splits[name]}"
                diagnostics.add("images in two splits", split_list.file, message, entry.line)
    return splits


def _get_label_splits(
    labels: dict[str, Labels], has_directory_splits: bool, diagnostics: DiagnosticCollector
) -> dict[str, str | None]:
    """Return the splits that the label files state, or nothing if they do not separate any images."""
    splits = {}
    for name, image_labels in labels.items():
        split = get_label_split(image_labels, diagnostics.get_name(image_labels.file))
        subset = find_split_word(image_labels.subset) or image_labels.subset
        splits[name] = split or (None if has_directory_splits else subset or None)
    distinct_splits = set(splits.values())
    return splits if len(distinct_splits) > 1 and distinct_splits != {"train", None} else {}


def _get_file_name_splits(images: dict[str, Path]) -> dict[str, str | None]:
    """Return the splits in names such as train_001.jpg and test_001.jpg, if train and another split occur."""
    splits = {name: find_split_word(path.stem) for name, path in images.items()}
    distinct_splits = set(splits.values()) - {None}
    return splits if "train" in distinct_splits and len(distinct_splits) > 1 else {}
