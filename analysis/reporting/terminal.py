"""The summary that ends a command: a table, the decided findings, and the report's path."""

import re
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import replace

from rich.text import Text

from analysis import protocol, tables
from analysis.claims import Claim, Verdict, evaluate_claims
from analysis.comparisons import Outcome, Rank
from analysis.display_names import collapse_whitespace, format_count
from analysis.results import Results
from analysis.tables.table import TIED_MARK, Table

MAX_LINE_COUNT = 25
MAX_TABLE_ROW_COUNT = 8
MAX_WARNING_LINE_COUNT = 5
INDENT = len(Verdict.CONTRADICTED) + 1
VERDICT_STYLES = {Verdict.SUPPORTED: "bold blue", Verdict.CONTRADICTED: "bold red"}
BEST_MARK = "*"
INTERVAL = re.compile(r" \[\S+, \S+\]")

type Block = list[Text]  # lines that are printed together or not at all


def format_summary(studies: Mapping[str, Results], page_location: str, width: int) -> list[Text]:
    """Return at most `MAX_LINE_COUNT` lines for a terminal of `width` columns. The last names the report.

    Each line is a `Text`, so users' names are never parsed as markup.
    """
    cells = {
        ", ".join(filter(None, [name * (len(studies) > 1), label])): cell
        for name, results in studies.items()
        for label, cell in results.cells.items()
    }
    results = next(iter(studies.values()))
    if len(studies) > 1:
        table = tables.accuracy_by_study(studies)
        table = replace(table, columns=[column for column in table.columns if column.key.endswith(("method", " mae"))])
    else:
        table = tables.grid(results, results.headline_metrics[0]) if len(cells) > 1 else tables.main(results)
    head = [] if table.empty else _format_table(table, width)
    warnings = dict.fromkeys(warning for study in studies.values() for warning in protocol.collect_warnings(study))
    tail = [line for warning in warnings for line in _wrap(warning, width, "yellow")][:MAX_WARNING_LINE_COUNT]
    tail.append(Text(f"Report: {collapse_whitespace(page_location)}"))

    claims = [(label, claim) for label, cell in cells.items() for claim in evaluate_claims(cell)]
    available_count = MAX_LINE_COUNT - len(head) - len(tail) - 2 - len(tail[-1]) // width
    blocks = [_format_claim(label, claim, width) for label, claim in claims]
    if sum(map(len, blocks)) > available_count:
        blocks = [_format_claim(label, claim, width, has_effects=False) for label, claim in claims]
    blocks += [block for label, cell in cells.items() for block in _format_leaders(label, cell, width)]
    body: list[Text] = []
    omitted_count = 0
    for block in blocks:
        if len(body) + len(block) <= available_count:
            body += block
        else:
            omitted_count += 1
    open_count = sum(claim.verdict == Verdict.UNDECIDED for _, claim in claims)
    remainder = [
        f"{format_count(omitted_count, 'more finding')} in the report." * bool(omitted_count),
        f"{format_count(open_count, 'claim')} not established." * bool(open_count),
    ]
    return [*head, Text(), *body, *_wrap(" ".join(remainder), width, "dim")[:1], *tail]


def _wrap(text: str, width: int, style: str = "", label: str = "", label_style: str = "") -> Block:
    """Return `text` wrapped at spaces, indented after `label` if there is one."""
    indent = INDENT * bool(label)
    text = INTERVAL.sub(lambda match: match[0].replace(" ", "\0"), collapse_whitespace(text))  # kept on one line
    lines = [line.replace("\0", " ") for line in textwrap.wrap(text, max(width - indent, 20), break_on_hyphens=False)]
    return [
        Text.assemble(((label * (index == 0)).ljust(indent), label_style), (line, style))
        for index, line in enumerate(lines)
    ]


def _format_table(table: Table, width: int) -> Block:
    """Return the title, the headings and the first rows, with as many columns as fit."""
    marks = {Rank.BEST.value: BEST_MARK, Rank.TIED.value: TIED_MARK}
    rows = [[Text(collapse_whitespace(column.heading), "bold") for column in table.visible_columns]]
    for row in table.rows[:MAX_TABLE_ROW_COUNT]:
        texts = [f"{cell.text}{marks.get(cell.rank, ' ')}{cell.spread}".rstrip() for cell in row]
        rows.append([Text(text, "bold" * (cell.rank == Rank.BEST)) for text, cell in zip(texts, row, strict=True)])
    lines = [Text() for _ in rows]
    for index, column in enumerate(zip(*rows, strict=True)):
        column_width = min(max(cell.cell_len for cell in column), width // 2)
        if lines[0].cell_len + column_width + 2 > width:
            break
        for line, cell in zip(lines, column, strict=True):
            cell.truncate(column_width, overflow="ellipsis")
            cell.align("right" if index else "left", column_width)
            line.append("  " * bool(index)).append(cell)
    omitted = f", first {MAX_TABLE_ROW_COUNT} rows" * (len(table.rows) > MAX_TABLE_ROW_COUNT)
    legend = f"Mean ± SD over seeds{omitted}. {BEST_MARK} best; {TIED_MARK} not distinguishable from it."
    return [*_wrap(table.title, width, "bold")[:1], *lines, *_wrap(legend, width, "dim")[:1]]


def _format_leaders(label: str, results: Results, width: int) -> Iterator[Block]:
    """Yield each question on which the best method beats another, starting with those on which it beats all."""
    for row in sorted(tables.leaders(results).frame.to_dict("records"), key=lambda row: row["tied_count"] > 0):
        if row["beaten"]:
            lead = f"beats {row['beaten']}" if row["tied_count"] else f"by {row['lead_interval']}"
            text = f"{f'{label}: ' * bool(label)}{row['question']}: {results.format_method_name(row['method'])} {lead}"
            yield _wrap(text, width, label="ahead" if row["tied_count"] else "best", label_style="bold")


def _format_claim(label: str, claim: Claim, width: int, has_effects: bool = True) -> Block:
    """Return the lines of a supported or contradicted claim, and none for any other."""
    if claim.verdict not in VERDICT_STYLES:
        return []
    deciding = [
        evidence
        for evidence in claim.evidence
        if claim.get_comparison_verdict(evidence.comparison) == claim.verdict
        and evidence.comparison.get_outcome(claim.scope) != Outcome.FAILED_SEEDS
    ]
    text = f"{f'{label}: ' * bool(label)}{claim.spec.statement}"
    if deciding and has_effects:
        closest = min(deciding, key=lambda evidence: abs(evidence.comparison.get_estimate().mean))
        text += f": {closest.comparison.format_effect(claim.scope)} {closest.label}"
    return _wrap(text, width, label=claim.verdict, label_style=VERDICT_STYLES[claim.verdict])
