"""Files that state a split by listing images: train.txt, test.list, a JSON of lists, or a table with a split column."""

import re
from pathlib import Path
from typing import NamedTuple

from trainable.data.reading.delimited.columns import IMAGE_NAME_PATTERN
from trainable.data.reading.delimited.dialect import iter_rows
from trainable.data.reading.documents import iter_lines, load_json, read_top_lines
from trainable.data.reading.formats import guard_label_file
from trainable.data.reading.image_index import ImageIndex
from trainable.data.reading.split_names import find_split_word, parse_split_name, split_words

LIST_SUFFIXES = (".txt", ".list", ".lst", ".csv", ".tsv", ".json")


class ListedImage(NamedTuple):
    """One entry of a split list."""

    name: str  # as the file gives it
    split: str
    line: int | None
    matches: list[str]  # the images that the name may refer to


class SplitList(NamedTuple):
    """The entries of one file."""

    file: Path
    entries: list[ListedImage]
    priority: int  # among the lists of one split, only those with the highest priority apply


def read_split_list(path: Path, name: str, index: ImageIndex) -> SplitList | None:
    """Return the split list in the file ``name``, or None if it is not one. Raises ``LabelFormatError``."""
    file_split = find_split_word(path.stem)
    with guard_label_file(path):
        rows = (
            _read_json_rows(path, file_split) if path.suffix.lower() == ".json" else _read_text_rows(path, file_split)
        )
    entries = []
    for line, text, split in rows:
        # A name may contain spaces, or be followed by a label path or a count.
        with_suffix = IMAGE_NAME_PATTERN.match(text)
        spellings = (with_suffix[0] if with_suffix else text, re.split(r"[\s,;]+", text)[0])
        matches = next(filter(None, (index.find_by_image_name(item, name, split) for item in spellings)), [])
        entries.append(ListedImage(spellings[0], split, line, matches))
    if (
        len(entries) > 1
        and not entries[0].matches
        and entries[0].line
        and not IMAGE_NAME_PATTERN.match(entries[0].name)
    ):
        entries = entries[1:]  # a header
    if not any(entry.matches or IMAGE_NAME_PATTERN.match(entry.name) for entry in entries):
        return None
    # trainval.txt is the union of two other lists, and car_train.txt is a subset of train.txt.
    priority = 0 if "trainval" in split_words(path.stem) else 2 if parse_split_name(path.stem) else 1
    return SplitList(path, entries, priority)


def _read_json_rows(path: Path, file_split: str | None) -> list[tuple[int | None, str, str]]:
    content = load_json(path)
    if isinstance(content, dict):
        has_exact_keys = any(map(parse_split_name, content))
        lists = [
            ((parse_split_name if has_exact_keys else find_split_word)(key), items) for key, items in content.items()
        ]
    else:
        lists = [(file_split, content)]
    return [
        (None, str(item), split)
        for split, items in lists
        if split and isinstance(items, list)
        for item in items
        if isinstance(item, str | int)
    ]


def _read_text_rows(path: Path, file_split: str | None) -> list[tuple[int | None, str, str]]:
    top_lines = read_top_lines(path)
    for delimiter in "\t;, ":
        top_rows = [row for row in iter_rows(top_lines, delimiter) if len(row.cells) > 1]
        body = top_rows[1:] or top_rows
        for column in range(len(body[0].cells) if body else 0):
            if 2 * sum(bool(parse_split_name(row.get_cell(column))) for row in body) > len(body):
                return _read_split_table(path, delimiter, column)
    if not file_split:
        return []
    lines = ((number, line.strip().strip('"')) for number, line in enumerate(iter_lines(path), 1))
    return [(number, line, file_split) for number, line in lines if line and not line.startswith("#")]


def _read_split_table(path: Path, delimiter: str, split_column: int) -> list[tuple[int | None, str, str]]:
    rows: list[tuple[int | None, str, str]] = []
    for row in iter_rows(iter_lines(path), delimiter):
        if subset := row.get_cell(split_column):
            cells = [cell for column, cell in enumerate(row.cells) if cell and column != split_column]
            image_name = next(filter(IMAGE_NAME_PATTERN.match, cells), cells[0] if cells else "")
            rows.append((row.line, image_name, parse_split_name(subset) or subset))
    return rows
