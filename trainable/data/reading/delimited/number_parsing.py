"""Parsing of numbers as spreadsheets write them: 1234.5, 1234,5, 1,234.5, 1.234,5 or 1 234,5."""

import re
from collections.abc import Callable, Iterable

_SIMPLE_PATTERN = re.compile(r"[0-9]+(\.([0-9]{1,2}|[0-9]{4,}))?")  # the common case, which is unambiguous
_GROUPING = str.maketrans({" ": "", "\xa0": "", "\u202f": "", "'": "", "’": "", "−": "-"})
_PLAIN = r"[-+−]?(\d+({0}\d+)?|{0}\d+)([eE][-+]?\d+)?"
_GROUPED = r"[-+−]?[1-9]\d{{0,2}}([{1} \xa0\u202f'’]\d{{3}})+({0}\d+)?"
_DECIMAL_POINT_PATTERN = re.compile(rf"{_PLAIN}|{_GROUPED}|[-+]?\d+\.".format(r"\.", ","))
_DECIMAL_COMMA_PATTERN = re.compile(f"{_PLAIN}|{_GROUPED}".format(",", "."))
# 1,234 may be about one or about a thousand. 598,123 cannot be 598 thousand: no image is that wide.
_AMBIGUOUS_PATTERN = re.compile(r"[-+−]?[1-9]\d?[.,]\d{3}")


def is_number(text: str) -> bool:
    """Return whether ``text`` is a number with either decimal mark."""
    return bool(_DECIMAL_POINT_PATTERN.fullmatch(text) or _DECIMAL_COMMA_PATTERN.fullmatch(text))


def detect_decimal_marks(cells: Iterable[str], delimiter: str) -> set[str]:
    """Return the decimal marks of the unambiguous numbers among ``cells``."""
    marks, has_commas = set(), False
    for cell in cells:
        has_commas |= "," in cell
        if ("." in cell or "," in cell) and not _AMBIGUOUS_PATTERN.fullmatch(cell) and is_number(cell):
            marks.add(_get_last_mark(cell))
    # Locales that delimit with semicolons may write a thousand as 1.234. Otherwise a decimal point is assumed.
    return marks if marks or has_commas or delimiter == ";" else {"."}


def parse_number(text: str, get_marks: Callable[[], set[str]]) -> float:
    """Return the value, or raise ``ValueError`` with a predicate. ``get_marks`` returns the file's decimal marks."""
    if _SIMPLE_PATTERN.fullmatch(text):
        return float(text)
    if not is_number(text):
        raise ValueError(f"is {text[:40]!r}, which is not a number" if text else "is empty")
    decimal = get_marks() if _AMBIGUOUS_PATTERN.fullmatch(text) else {_get_last_mark(text)}
    if len(decimal) != 1:
        small, large = re.sub("[.,]", ".", text), re.sub("[.,]", "", text)
        raise ValueError(
            f"is {text}, which may mean {small} or {large}; "
            "save the file as comma-separated, with decimal points and no thousands separators"
        )
    text = text.translate(_GROUPING)
    return float(text.replace(".", "").replace(",", ".") if "," in decimal else text.replace(",", ""))


def _get_last_mark(text: str) -> str:
    return "," if text.rfind(",") > text.rfind(".") else "."
