"""A table as LaTeX floats that fit a one-column or two-column article."""

import re
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import takewhile

from analysis.comparisons import Rank
from analysis.display_names import collapse_whitespace
from analysis.tables.table import TIED_MARK, Cell, Column, Table

CHARACTERS = (
    {character: "\\" + character for character in "&%$#_{}"}
    # After a row's \\, LaTeX would read a bare [ or * as that command's option.
    | {character: "{" + character + "}" for character in "[*"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "`": r"\textasciigrave{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\texttt{\char34}"}
    | {"±": r"$\pm$", "−": "$-$", "×": r"$\times$", "÷": r"$\div$", "–": "--", "²": "$^2$"}
    | {TIED_MARK: r"$^\dagger$"}
    | {"λ": r"$\lambda$", "α": r"$\alpha$", "β": r"$\beta$", "σ": r"$\sigma$"}
    | {character: character for character in "ßæÆøØłŁœŒ®©—‘’“”…"}
)
ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030c\u0327", "`'^~=u.\"rvc", strict=True))
MAX_LINES_PER_FLOAT = 36
# Widths are in characters of the table's font.
HEADING_WIDTH = 12
PROSE_WIDTH = 80  # shared by a table's columns of long text
MAX_TEXT_WIDTH = 36  # longer labels wrap too
COLUMN_PADDING = 2
SINGLE_COLUMN_WIDTH = 72  # a wider table spans both columns of the page
PAGE_WIDTH = 135  # a wider table is split by columns, so that it needs little scaling

type WrappedCell = list[str]  # lines of LaTeX


def _escape_character(character: str) -> str:
    if character in CHARACTERS:
        return CHARACTERS[character]
    if character.isascii():
        return character
    decomposed = unicodedata.normalize("NFD", character)
    letter, accent = decomposed[0], decomposed[1:]
    if letter.isascii() and letter.isalpha() and accent in ACCENTS:
        return f"\\{ACCENTS[accent]}{{{letter}}}"
    return f"(U+{ord(character):04X})"  # pdfLaTeX stops at a character that it has no font for


def escape_latex(text: str) -> str:
    """Return `text` on one line as LaTeX source that prints it literally."""
    parts = re.split(r"(?<=-)(?=-)", collapse_whitespace(text))  # two hyphens would form a dash
    return "{}".join("".join(map(_escape_character, part)) for part in parts)


def to_latex(table: Table) -> str:
    """Return the table as one float, or as several if it is too long or too wide for a page.

    The document needs the packages `booktabs` and `graphicx`.
    """
    columns = table.visible_columns
    prose_width = PROSE_WIDTH // max(2, min(4, sum(column.is_prose for column in columns)))
    wrap_widths = [prose_width if column.is_prose else MAX_TEXT_WIDTH for column in columns]
    headings = [textwrap.wrap(column.heading, HEADING_WIDTH, break_long_words=False) for column in columns]
    widths = [
        COLUMN_PADDING + max([*map(len, heading), *(min(_measure_cell(row[index]), limit) for row in table.rows)])
        for index, (heading, limit) in enumerate(zip(headings, wrap_widths, strict=True))
    ]
    rows = [list(map(_format_cell, row, columns, wrap_widths)) for row in table.rows]
    floats: list[str] = []
    for indices in _split_columns(columns, widths):
        alignments = ["r" if columns[index].format else "l" for index in indices]
        header = " & ".join(
            _stack_lines(list(map(escape_latex, headings[index])), "b", alignment)
            for index, alignment in zip(indices, alignments, strict=True)
        )
        is_wide = sum(widths[index] for index in indices) > SINGLE_COLUMN_WIDTH
        for page in _split_rows([[row[index] for index in indices] for row in rows]):
            floats.append(_format_float(table, "".join(alignments), header, page, is_wide, is_continued=bool(floats)))
    # LaTeX can hold back only about 50 floats, so long tables flush them.
    return "% \\usepackage{booktabs, graphicx}\n" + ("\\clearpage\n" * (len(floats) > 4)).join(floats)


def _measure_cell(cell: Cell) -> int:
    return len(cell.text) + round(0.8 * len(cell.spread))


def _format_cell(cell: Cell, column: Column, wrap_width: int) -> WrappedCell:
    if not column.format:
        return list(map(escape_latex, textwrap.wrap(cell.text, wrap_width, max_lines=MAX_LINES_PER_FLOAT))) or [""]
    text = escape_latex(cell.text + TIED_MARK * (cell.rank == Rank.TIED))
    text = rf"\textbf{{{text}}}" if cell.rank == Rank.BEST else text
    return [rf"{text}\,{{\scriptsize {escape_latex(cell.spread)}}}" if cell.spread else text]


def _split_columns(columns: Sequence[Column], widths: Sequence[int]) -> list[list[int]]:
    """Return the column indices of each part of a table. Every part repeats the leading label columns."""
    labels = list(range(len(list(takewhile(lambda column: not column.format, columns)))))
    parts = [list(labels)]
    for index in range(len(labels), len(columns)):
        if parts[-1] != labels and sum(widths[kept] for kept in [*parts[-1], index]) > PAGE_WIDTH:
            parts.append(list(labels))
        parts[-1].append(index)
    return parts


def _split_rows(rows: Sequence[Sequence[WrappedCell]]) -> Iterator[list[str]]:
    """Yield the LaTeX rows of each page."""
    page: list[str] = []
    line_count = 0
    for row in rows:
        height = max(map(len, row))
        if page and line_count + height > MAX_LINES_PER_FLOAT:
            yield page
            page, line_count = [], 0
        page.append(" & ".join(map(_stack_lines, row)) + r" \\")
        line_count += height
    yield page


def _stack_lines(lines: WrappedCell, anchor: str = "t", alignment: str = "l") -> str:
    text = r"\\".join(lines)
    return rf"\begin{{tabular}}[{anchor}]{{@{{}}{alignment}@{{}}}}{text}\end{{tabular}}" if len(lines) > 1 else text


def _format_float(
    table: Table, alignments: str, header: str, rows: list[str], is_wide: bool, is_continued: bool
) -> str:
    title, environment = escape_latex(table.title), "table*" if is_wide else "table"
    notes = " ".join(map(escape_latex, table.footnotes))
    lines = [
        rf"\begin{{{environment}}}[{'tp' if is_wide else 'htbp'}]\centering\small\setlength{{\tabcolsep}}{{4pt}}",
        rf"\caption{{{title}, continued}}" if is_continued else rf"\caption{{{title}}}\label{{tab:{table.name}}}",
        r"\smallskip\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{alignments or 'l'}}}",
        r"\toprule",
        header + r" \\",
        r"\midrule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}}",
        rf"\par\smallskip\parbox{{\linewidth}}{{\footnotesize\raggedright {notes}}}",
        rf"\end{{{environment}}}",
    ]
    return "\n".join(lines) + "\n"
