"""Parsing of text, JSON and XML files, with limits that bound the memory.

A format's detector and its reader share one parse: the last document is cached until ``clear_document_cache``.
"""

import json
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from trainable.data.reading.diagnostics import LabelFormatError

ENCODING = "utf-8-sig"  # UTF-8, with or without a byte-order mark
MAX_JSON_CONTAINER_COUNT = 10_000_000
MAX_JSON_VALUE_COUNT = 60_000_000
MAX_XML_ELEMENT_COUNT = 5_000_000
TOP_LINE_COUNT = 100  # from which a text file's format is detected


_cached_loaders: list[Any] = []


def cache_document[T](loader: Callable[[Path], T]) -> Callable[[Path], T]:
    """Cache the last result of ``loader`` until ``clear_document_cache``."""
    _cached_loaders.append(lru_cache(maxsize=1)(loader))
    return _cached_loaders[-1]


def iter_lines(path: Path) -> Iterator[str]:
    """Yield the lines of a text file."""
    with path.open(encoding=ENCODING) as file:
        yield from file


@cache_document
def read_top_lines(path: Path) -> list[str]:
    """Return the first lines that contain more than whitespace and delimiters."""
    return list(islice((line for line in iter_lines(path) if line.strip(" \t\n,;|")), TOP_LINE_COUNT))


@cache_document
def load_json(path: Path) -> Any:
    """Return the parsed content of a JSON file."""
    text = path.read_text(encoding=ENCODING)
    _check_limit(text.count("[") + text.count("{"), MAX_JSON_CONTAINER_COUNT, "JSON arrays and objects")
    _check_limit(text.count(","), MAX_JSON_VALUE_COUNT, "JSON values")
    return json.loads(text)


def get_first_object(path: Path) -> dict[str, Any]:
    """Return a JSON file's top-level object, or the first item of its top-level array, or else an empty dict."""
    content = load_json(path)
    first = content[0] if isinstance(content, list) and content else content
    return first if isinstance(first, dict) else {}


@cache_document
def load_xml(path: Path) -> ElementTree.Element:
    """Return the root element of an XML file."""
    content = path.read_bytes()
    _check_limit(content.count(b"<") - content.count(b"</"), MAX_XML_ELEMENT_COUNT, "XML elements")
    return ElementTree.fromstring(content)


def clear_document_cache() -> None:
    """Release the cached documents."""
    for loader in _cached_loaders:
        loader.cache_clear()


def _check_limit(count: int, limit: int, description: str) -> None:
    if count > limit:
        raise LabelFormatError(f"has {count:,} {description}, and the limit is {limit:,}; split the file")
