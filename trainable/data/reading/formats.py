"""The registry of label formats, and the choice of a reader for a file."""

import csv
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from trainable.data.reading.diagnostics import LabelFormatError
from trainable.data.reading.documents import clear_document_cache
from trainable.data.reading.labels import Labels
from trainable.errors import UserError
from trainable.registry import Registry

MAX_LABEL_BYTES = 500_000_000
DOT_MASK_FORMAT = "dot_mask"


@dataclass(frozen=True)
class Reader:
    """A label format. ``register_reader`` describes the fields."""

    read: Callable[[Path], Any]
    suffixes: tuple[str, ...]
    detect: Callable[[Path], bool] | None


# In the order of detection: a tool's format comes before the generic one with the same suffix.
_BUILTIN_FORMATS = {
    "label_studio": ("label_studio", "label_studio_min", "label_studio_csv"),
    "coco": ("coco",),
    "labelme": ("labelme",),
    "via": ("via", "via_csv"),
    "qupath": ("geojson",),
    "dotdotgoose": ("dotdotgoose", "dotdotgoose_csv"),
    "point_lists": ("cclabeler", "fsc147", "json"),
    "cvat": ("cvat",),
    "voc": ("voc",),
    "imagej": ("cell_counter", "imagej_roi", "imagej"),
    "yolo": ("yolo",),
    "tables": ("makesense", "carpk", "table", "point_table", "box_table"),
    "arrays": ("npy", "mat"),
    "dot_mask": (DOT_MASK_FORMAT,),
}
READERS: Registry[Reader] = Registry(
    "format", {f"trainable.data.reading.readers.{module}": names for module, names in _BUILTIN_FORMATS.items()}
)


def register_reader[F: Callable[[Path], Any]](
    name: str, *, suffixes: Sequence[str], detect: Callable[[Path], bool] | None = None
) -> Callable[[F], F]:
    """Register ``function(path)``, which reads one label file.

    The function returns a list with the ``Labels`` of each image in the file, or the (n, 2) points of the image that
    has the file's stem. It raises ``LabelFormatError`` for a file that it cannot read.

    Args:
        name: The value of ``data.format`` that selects the reader.
        suffixes: The suffixes of its files, such as ``[".csv"]``.
        detect: Returns whether a file has this format. By default, every file with one of the suffixes does.
            Plug-in readers are tried before the built-in ones.
    """
    if isinstance(suffixes, str) or not all(suffix.startswith(".") for suffix in suffixes):
        raise UserError(f"The reader {name!r} has suffixes={suffixes!r}; expected a list such as ['.csv'].")

    def decorate(function: F) -> F:
        READERS.add(name, Reader(function, tuple(suffix.lower() for suffix in suffixes), detect), function.__module__)
        return function

    return decorate


def group_readers_by_suffix(format: str | None = None) -> dict[str, dict[str, Reader]]:
    """Return the candidate readers of each suffix by name, in the order of detection, or only the reader ``format``."""
    groups: dict[str, dict[str, Reader]] = {}
    for name in [format] if format else sorted(READERS, key=READERS.is_builtin):
        reader = Reader(READERS[name].read, READERS[name].suffixes, None) if format else READERS[name]
        for suffix in reader.suffixes:
            groups.setdefault(suffix, {})[name] = reader
    return groups


def read_labels(path: Path, readers: dict[str, Reader] | None = None) -> list[Labels]:
    """Return the labels of each image in a file, by the first of ``readers`` that detects its format."""
    readers = readers or group_readers_by_suffix()[path.suffix.lower()]
    with guard_label_file(path):
        for reader in readers.values():
            if reader.detect is None or reader.detect(path):
                result = reader.read(path)
                is_labels = isinstance(result, list) and all(isinstance(item, Labels) for item in result)
                return result if is_labels else [Labels(path, result)]
        raise LabelFormatError(f"has none of the formats {', '.join(readers)}")


@contextmanager
def guard_label_file(path: Path) -> Iterator[None]:
    """Enforce the size limit on ``path``, and convert the exceptions of reading it to ``LabelFormatError``."""
    try:
        if (size := path.stat().st_size) > MAX_LABEL_BYTES:
            raise LabelFormatError(
                f"the file has {size / 1e6:,.0f} MB, and the limit is {MAX_LABEL_BYTES / 1e6:,.0f} MB"
            )
        yield
    except LabelFormatError:
        raise
    except UnicodeDecodeError:
        raise LabelFormatError("is not UTF-8 text; save it as UTF-8 (in Excel, as 'CSV UTF-8')") from None
    except json.JSONDecodeError as error:
        raise LabelFormatError((error.lineno, f"is not valid JSON: {error.msg}")) from None
    except ElementTree.ParseError as error:
        raise LabelFormatError((error.position[0], f"is not valid XML: {str(error).partition(':')[0]}")) from None
    except csv.Error:
        raise LabelFormatError('is not a table: a value is too long, possibly after an unclosed quote (")') from None
    except OSError as error:
        raise LabelFormatError(error.strerror or str(error)) from None
    except KeyError as error:
        raise LabelFormatError(f"an entry lacks the key {error}") from None
    except (TypeError, ValueError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        raise LabelFormatError(f"an entry does not have the structure of this format ({error})") from None
    finally:
        clear_document_cache()
