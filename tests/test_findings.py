"""The tables in the docs are those that the stored studies give. `python -m tests.test_findings` regenerates them.

A table follows a comment `<!-- table: [STUDY/]NAME[:METRIC] -->`, and may omit columns and rows.
"""

import re
from functools import cache
from pathlib import Path

import pytest

import analysis
from analysis import tables
from analysis.formats import to_markdown

ROOT = Path(__file__).parents[1]
PAGES = ["docs/findings.md", "README.md"]
DOCUMENTED_TABLE = re.compile(r"(<!-- table: (?:([\w-]+)/)?(\w+)(?::(\w+))? -->\n)((?:\|.*\n)*)")
LABEL_HEADINGS = {"Cell", "Method", "Noise", "Variant", "Setting", "Value", "A", "B", "Claim", "Comparison", "Question"}


@cache
def load_study(name):
    return analysis.load(ROOT / "docs/findings" / (name or "main"))


def parse_rows(markdown):
    """Return the rows by heading. The first holds the alignments."""
    headings, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in re.findall(r"(?m)^\|.*", markdown))
    return [dict(zip(headings, cells, strict=True)) for cells in rows]


def compute_rows(study, name, metric):
    return parse_rows(to_markdown(getattr(tables, name)(load_study(study), *filter(None, [metric]))))


@pytest.mark.parametrize("page", PAGES)
def test_each_documented_row_is_a_row_of_its_table(page):
    documented = DOCUMENTED_TABLE.findall((ROOT / page).read_text())
    assert documented
    for _, study, name, metric, markdown in documented:
        computed = compute_rows(study, name, metric)
        rows = parse_rows(markdown)[1:]
        assert rows and [row for row in rows if not any(row.items() <= other.items() for other in computed)] == [], name


def regenerate_table(match):
    """Return a documented table with current values. If it has no rows or no columns, it gets all."""
    comment, study, name, metric, markdown = match.groups()
    alignments, *computed = compute_rows(study, name, metric)
    template, *documented = parse_rows(markdown) if markdown else [alignments]
    labels = [{key: row[key] for key in LABEL_HEADINGS & row.keys()} for row in documented]
    rows = [next(row for row in computed if label.items() <= row.items()) for label in labels] or computed
    lines = [f"| {' | '.join(cells)} |\n" for cells in [template, *([row[key] for key in template] for row in rows)]]
    lines.insert(1, f"|{'|'.join(alignments[key] for key in template)}|\n")
    return comment + "".join(lines)


if __name__ == "__main__":
    for page in PAGES:
        (ROOT / page).write_text(DOCUMENTED_TABLE.sub(regenerate_table, (ROOT / page).read_text()))
