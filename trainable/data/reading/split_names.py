"""Recognition of split names in the names of directories, files and subsets."""

import re
from functools import lru_cache

_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trainval", "trn"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    # `resolve_held_out_names` decides whether each of these is the validation or the test split.
    **dict.fromkeys(("holdout", "heldout"), "holdout"),
    **dict.fromkeys(("eval", "evaluation"), "eval"),
    **dict.fromkeys(("dev", "development"), "dev"),
}
_EXACT_NAME_PATTERN = re.compile(rf"({'|'.join(_SPLIT_WORDS)})(?:[ _-]?(?:data|set|images|imgs?|\d{{4}}))?")
_COMPOUND_PATTERN = re.compile(r"(h[oe]ld(?=[ _-]out)|train(?=[ _+-]val(?![a-z])))[ _+-]", re.IGNORECASE)
_HELD_OUT_PREFERENCES = {"holdout": ("test",), "eval": ("test", "val"), "dev": ("test", "val")}


@lru_cache(maxsize=4096)
def parse_split_name(name: str) -> str | None:
    """Return the split that a whole name such as ``Train``, ``validation``, ``test_data`` or ``val2017`` denotes."""
    match = _EXACT_NAME_PATTERN.fullmatch(_COMPOUND_PATTERN.sub(r"\1", name.strip()).lower())
    return _SPLIT_WORDS[match[1]] if match else None


@lru_cache(maxsize=4096)
def find_split_word(name: str) -> str | None:
    """Return the only split that is a word of a name such as ``crowd_train``, ``testA`` or ``instances_val2017``."""
    splits = set(map(parse_split_name, split_words(name))) - {None}
    return splits.pop() if len(splits) == 1 else None


def split_words(name: str) -> list[str]:
    """Return the words and numbers of a snake_case, kebab-case or camelCase name, in lower case."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", _COMPOUND_PATTERN.sub(r"\1", name))
    return re.findall(r"[^\W\d_]+|\d+", spaced.lower())


def get_directory_split(path: str) -> str | None:
    """Return the split that a directory in the relative ``path`` denotes as a whole name."""
    return next(filter(None, map(parse_split_name, path.split("/")[:-1])), None)


def find_directory_split(path: str) -> str | None:
    """Return ``get_directory_split(path)``, or else the split that is a word of a directory's name."""
    return get_directory_split(path) or next(filter(None, map(find_split_word, path.split("/")[:-1])), None)


def resolve_held_out_names(splits: set[str]) -> dict[str, str | None]:
    """Map each of ``splits`` to train, val or test, or to None if the split that it could denote is taken."""
    resolved: dict[str, str | None] = {split: split for split in splits if split not in _HELD_OUT_PREFERENCES}
    for split, preferences in _HELD_OUT_PREFERENCES.items():
        if split in splits:
            resolved[split] = next((target for target in preferences if target not in resolved.values()), None)
    return resolved
