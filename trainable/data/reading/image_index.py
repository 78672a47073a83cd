"""Lookup of the image that a label file refers to, by the file's own name or by a name in its content."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache

from trainable.data.reading.labels import normalize_name
from trainable.data.reading.split_names import find_split_word, get_directory_split, parse_split_name, split_words

# Directories that only separate images from labels: train/images/a.jpg corresponds to train/labels/a.txt.
LABEL_DIRECTORY_PATTERN = re.compile(
    r"labels?|annotations?|anns?|points|dots|masks?|gt|ground[-_ ]?truth|jsons|mats|rois|xmls?", re.IGNORECASE
)
_IMAGE_DIRECTORY_PATTERN = re.compile(r"(jpeg)?images?|imgs?")
_LABEL_AFFIX_PATTERN = re.compile(
    r"^(gt|cellcounter|results|roiset)_|[-_ ](ann|gt|points|labels|detections?|results|roiset|rois)$"
)
_UPLOAD_PREFIX_PATTERN = re.compile(r"^[0-9a-f]{8}-")  # Label Studio adds it to an uploaded file
_MAX_CASE_VARIANT_COUNT = 8
_ANY_SPLIT = "*"

type _Parts = tuple[str, ...]


class ImageIndex:
    """An index of relative image paths. A lookup returns all best matches, so several mean an ambiguous name."""

    def __init__(self, names: Iterable[str]) -> None:
        self._by_context: dict[tuple[_Parts, str], list[str]] = defaultdict(list)
        self._by_file_name: dict[str, list[str]] = defaultdict(list)
        self._by_location: dict[str, dict[tuple[_Parts, _Parts, str | None], list[str]]] = {}
        for name in names:
            file_name = _split_path(name)[-1]
            for key in (file_name, remove_suffix(file_name)):
                self._by_context[get_context(name), key].append(name)
                self._by_file_name[key].append(name)

    def find_by_label_path(self, label_path: str) -> list[str]:
        """Return the images that the label file is named after."""
        context, stem = get_context(label_path), remove_suffix(_split_path(label_path)[-1])
        matches = self._by_context.get((context, stem))
        matches = matches or self._by_context.get((context, _LABEL_AFFIX_PATTERN.sub("", stem)), [])
        return [name for name in matches if remove_suffix(name) == remove_suffix(label_path)] or matches

    def find_by_image_name(self, image_name: str, label_path: str, split: str | None = None) -> list[str]:
        """Return the images that a label file calls ``image_name``, which may be a path on another machine.

        The best matches share the most trailing directories with ``image_name``, and then the most leading ones with
        ``label_path``. Images in the directory of a split other than ``split`` match only if no other does.
        """
        parts = _split_path(image_name) or ("",)
        keys = (parts[-1], _UPLOAD_PREFIX_PATTERN.sub("", parts[-1]))
        key = next((key for key in keys if key in self._by_file_name), None)
        if key is None or len(self._by_file_name[key]) == 1:
            return self._by_file_name[key] if key else []
        locations = self._get_locations(key)
        for splits in ([split, None], [_ANY_SPLIT]) if split else ([_ANY_SPLIT],):
            for trailing, leading in _iter_locations(parts[:-1], _split_path(label_path)[:-1]):
                groups = [
                    locations[trailing, leading, name] for name in splits if (trailing, leading, name) in locations
                ]
                if matches := groups[0] if len(groups) == 1 else [name for group in groups for name in group]:
                    is_few = len(matches) <= _MAX_CASE_VARIANT_COUNT
                    return [name for name in (matches if is_few else ()) if name.endswith(image_name)] or matches
        return []

    def _get_locations(self, key: str) -> dict[tuple[_Parts, _Parts, str | None], list[str]]:
        """Index the images that share a file name by their directories, so that a lookup takes constant time."""
        if key not in self._by_location:
            locations = defaultdict(list)
            for name in self._by_file_name[key]:
                directories = _split_path(name)[:-1]
                for trailing, leading in _iter_locations(directories, directories):
                    for split in (get_directory_split(name), _ANY_SPLIT):
                        locations[trailing, leading, split].append(name)
            self._by_location[key] = dict(locations)
        return self._by_location[key]


def get_context(path: str) -> _Parts:
    """Return the normalized directories of ``path``, without those that only separate images from labels."""
    return tuple(filter(None, map(_normalize_directory, _split_path(path)[:-1])))


def remove_suffix(path: str) -> str:
    """Return ``path`` without its last suffix."""
    return path.rpartition(".")[0] or path


@lru_cache(maxsize=4096)
def _normalize_directory(name: str) -> str:
    def is_container(word: str) -> bool:
        return bool(LABEL_DIRECTORY_PATTERN.fullmatch(word) or _IMAGE_DIRECTORY_PATTERN.fullmatch(word))

    if find_split_word(name) and not parse_split_name(name):  # train_img/ corresponds to train_gt/
        return " ".join(parse_split_name(word) or word for word in split_words(name) if not is_container(word))
    return "" if is_container(name) else parse_split_name(name) or name


def _split_path(path: str) -> _Parts:
    """Return the normalized components of a Windows or POSIX path."""
    return tuple(part for part in normalize_name(path).replace("\\", "/").split("/") if part not in ("", "."))


def _iter_locations(trailing: _Parts, leading: _Parts) -> Iterator[tuple[_Parts, _Parts]]:
    """Yield each suffix of ``trailing`` with each prefix of ``leading``, longest first."""
    for start in range(len(trailing) + 1):
        for end in range(len(leading), -1, -1):
            yield trailing[start:], leading[:end]
