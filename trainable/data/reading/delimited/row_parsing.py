"""Conversion of a table's rows to arrays, row by row for any table and with Arrow for large regular ones."""

import io
import re
from array import array
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from trainable.data.reading.delimited.columns import extract_image_name
from trainable.data.reading.delimited.dialect import TEXT_ROLES, Row, TableSchema
from trainable.data.reading.delimited.number_parsing import is_number, parse_number
from trainable.data.reading.diagnostics import LabelFormatError
from trainable.data.reading.labels import MAX_POINT_COUNT

MIN_ARROW_BYTES = 300_000  # below this, importing Arrow takes longer than parsing in Python
_MAX_ERROR_COUNT = 20  # listed for one file
_TAIL_LINE_COUNT = 50  # which Arrow leaves to the row parser, since closing rows have other types


class ParsedRows:
    """The rows of a table as columns: line numbers, coordinates, and a code for each text value."""

    def __init__(self, schema: TableSchema, get_decimal_marks: Callable[[], set[str]]) -> None:
        self.schema, self._get_decimal_marks = schema, get_decimal_marks
        self._numeric_columns = [(role, schema.columns[role]) for role in schema.numeric_roles]
        self._lines, self._values = array("i"), array("d")
        self._codes = {role: array("i") for role in TEXT_ROLES if role in schema.columns}
        self._vocabularies: dict[str, dict[str, int]] = {role: {} for role in self._codes}
        self._image_names: dict[str, str] = {}
        self.errors: list[tuple[int, str]] = []

    def get_lines(self) -> np.ndarray:
        """Return the line number of each row. This and `get_values` are views: no row can be added while one exists."""
        return np.asarray(self._lines)

    def get_values(self) -> np.ndarray:
        """Return the (row_count, numeric roles) coordinates. A row that only names an image has NaN."""
        return np.asarray(self._values).reshape(-1, len(self._numeric_columns))

    def get_text(self, role: str) -> tuple[np.ndarray, list[str]]:
        """Return each row's code in a text column, and the value of each code. An absent column is empty text."""
        if role not in self._codes:
            return np.zeros(len(self._lines), np.int8), [""]
        return np.array(self._codes[role]), list(self._vocabularies[role])

    def add_rows(self, rows: Iterable[Row]) -> None:
        """Parse ``rows``, and append an entry to ``errors`` for each malformed one."""
        has_images = "image" in self._codes
        for row in rows:
            try:
                self._check_shape(row)
                cells = [(role, row.get_cell(column)) for role, column in self._numeric_columns]
                is_empty_image = has_images and not any(cell for _, cell in cells)
                values = [np.nan if is_empty_image else self._parse_cell(role, cell) for role, cell in cells]
            except ValueError as error:
                if len(self.errors) == _MAX_ERROR_COUNT:
                    raise LabelFormatError(*self.errors, f"has more such lines, from line {row.line} on") from None
                self.errors.append((row.line, str(error)))
                continue
            self._lines.append(row.line)
            self._values.extend(values)
            for role, codes in self._codes.items():
                codes.append(self._encode_text(role, row.get_cell(self.schema.columns[role])))
            if not has_images and len(self._lines) > MAX_POINT_COUNT:
                raise LabelFormatError(
                    (row.line, f"has too many points in one image: the limit is {MAX_POINT_COUNT:,}")
                )

    def add_regular_rows(self, path: Path) -> tuple[list[str], int] | None:
        """Parse all but the last lines with Arrow, and return those lines and the number of the first.

        Returns None, with nothing parsed, unless each line is one complete row of plain numbers.
        """
        schema = self.schema
        if path.stat().st_size < MIN_ARROW_BYTES:
            return None
        import pyarrow as pa
        from pyarrow import csv

        content = path.read_bytes()
        start, end = 3 if content.startswith(b"\xef\xbb\xbf") else 0, len(content)
        for _ in range(schema.first_line - 1):
            start = content.find(b"\n", start) + 1
        for _ in range(_TAIL_LINE_COUNT):
            end = content.rfind(b"\n", 0, max(0, end - 1)) + 1
        if start >= end:
            return None
        decimal_mark = "," if schema.delimiter == ";" else "."
        types = {str(schema.columns[role]): pa.dictionary(pa.int32(), pa.string()) for role in self._codes}
        types |= {str(column): pa.float64() for _, column in self._numeric_columns}
        try:
            table = csv.read_csv(
                pa.py_buffer(content).slice(start, end - start),
                csv.ReadOptions(column_names=list(map(str, range(schema.column_count)))),
                csv.ParseOptions(delimiter=schema.delimiter),
                csv.ConvertOptions(
                    column_types=types, include_columns=list(types), null_values=[""], decimal_point=decimal_mark
                ),
            )
        except (pa.ArrowInvalid, pa.ArrowKeyError):
            return None
        if table.num_rows != content.count(b"\n", start, end):
            return None
        numeric = [table[str(column)] for _, column in self._numeric_columns]
        values, is_empty_image = np.empty((table.num_rows, len(numeric))), np.ones(table.num_rows, bool)
        for destination, column in zip(values.T, numeric, strict=True):  # `to_numpy` would import pandas
            chunks = column.chunks
            np.concatenate(
                [np.frombuffer(chunk.buffers()[1], np.float64, len(chunk)) for chunk in chunks], out=destination
            )
            is_empty_image &= np.concatenate(list(map(_get_null_mask, chunks)))
        values[is_empty_image] = np.nan
        empty_count = np.count_nonzero(is_empty_image)
        if (
            any(column.null_count != empty_count for column in numeric)
            or (empty_count and "image" not in self._codes)
            or np.count_nonzero(np.isfinite(values)) != (len(values) - empty_count) * len(numeric)
        ):
            return None
        if decimal_mark == "," and (np.round(values * 100, 6) % 1 > 0).any() and self._get_decimal_marks() != {","}:
            return None  # 1,234 may be a thousand
        texts = {role: table[str(schema.columns[role])].combine_chunks() for role in self._codes}
        dictionaries = {
            role: [text.strip() for text in column.dictionary.to_pylist()] for role, column in texts.items()
        }
        if "" in dictionaries.get("image", ()) or any('"' in text for texts in dictionaries.values() for text in texts):
            return None
        for role, column in texts.items():
            codes = np.array([self._encode_text(role, text) for text in dictionaries[role]], np.int32)
            self._codes[role].frombytes(
                codes[np.frombuffer(column.indices.buffers()[1], np.int32, len(column))].data.cast("B")
            )
        self._lines.frombytes(
            np.arange(schema.first_line, schema.first_line + len(values), dtype=np.int32).data.cast("B")
        )
        self._values.frombytes(values.data.cast("B"))
        return io.StringIO(content[end:].decode(), newline=None).readlines(), schema.first_line + len(values)

    def _encode_text(self, role: str, text: str) -> int:
        if role == "image":
            if text not in self._image_names:
                self._image_names[text] = (extract_image_name(text) or text).replace("\xa0", " ")
            text = self._image_names[text]
        vocabulary = self._vocabularies[role]
        return vocabulary.setdefault(text, len(vocabulary))

    def _parse_cell(self, role: str, text: str) -> float:
        try:
            return parse_number(text, self._get_decimal_marks)
        except ValueError as error:
            raise ValueError(f"{role} {error}") from None

    def _check_shape(self, row: Row) -> None:
        schema, value_count = self.schema, len(row.cells)
        if value_count > schema.column_count:
            advice = "put quotes around a name or a number that contains the delimiter"
            raise ValueError(f"has {value_count} values for {schema.column_count} columns; {advice}")
        # Split at spaces, a missing value or a heading of two words shifts the following columns.
        if schema.delimiter == " " and schema.header and 1 < value_count < schema.column_count:
            advice = "separate the columns with commas"
            raise ValueError(f"has {value_count} values under {schema.column_count} words; {advice}")
        if "image" in schema.columns and not row.get_cell(schema.columns["image"]):
            raise ValueError("names no image; repeat the image's name in every row")
        for line in "".join(row.cells).split("\n")[1:]:
            if sum(map(is_number, re.split(r"[\t;|, ]", line))) >= 2:
                raise ValueError('a quote (") opens here and includes the rows below; close or remove it')


def _get_null_mask(column: Any) -> np.ndarray:
    if not column.null_count:
        return np.zeros(len(column), bool)
    return np.unpackbits(np.frombuffer(column.buffers()[0], np.uint8), count=len(column), bitorder="little") == 0
