import re
from dataclasses import fields
from pathlib import Path

import duckdb
import pytest
import yaml

from analysis import figures, tables
from analysis.claim_spec import ClaimSpec
from analysis.reference import resolve_claims
from analysis.schema import SCHEMAS
from tests.analysis.results_builder import FullResultsBuilder
from tests.study.commands import extract_code_blocks

DOCS = Path(__file__).parents[2] / "docs"


def get_documented_names(page, heading):
    """Return the names in backticks in the table rows of one section."""
    section = re.split(r"(?m)^## ", (DOCS / page).read_text(encoding="utf-8").partition(f"\n## {heading}\n")[2])[0]
    return [re.findall(r"`([^`]+)`", row) for row in re.findall(r"(?m)^\|.*", section)]


def test_examples_run_as_printed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FullResultsBuilder(image_count=8, trial_count=1, epoch_count=1).add_stages(("bm_count", "dm_count")).write("runs/a")
    namespace = {}
    for code in extract_code_blocks("docs/results.md", "python"):
        exec(code, namespace)
    assert len(namespace["final"]) == 2 * 4 * 3
    row = tables.accuracy_pairs(namespace["results"]).frame.iloc[0]
    assert (namespace["difference"].mean, namespace["difference"].low) == pytest.approx(
        (row.difference, row.new_images_low)
    )
    assert (tmp_path / "robustness.pdf").exists()
    (query,) = extract_code_blocks("docs/results.md", "sql")
    assert [row[0] for row in duckdb.sql(query).fetchall()] == ["bm_count"] * 3 + ["dm_count"] * 3


def test_example_claims_are_valid():
    (example,) = map(yaml.safe_load, extract_code_blocks("docs/report.md", "yaml"))
    noise = [{kind: level} for kind, levels in example["noise"].items() for level in levels]
    methods = {method: method for method in example["methods"]}
    claims = resolve_claims(example["claims"], subject=example["subject"], methods=methods, noise=noise)
    assert len(claims) == len(example["claims"])


@pytest.mark.parametrize(
    ("heading", "names"),
    [("Tables", tables.__all__), ("Figures", figures.__all__)],
)
def test_documented_tables_and_figures_are_exactly_those_that_exist(heading, names):
    documented = {name for row in get_documented_names("report.md", heading) for name in row}
    assert documented == set(names)


@pytest.mark.parametrize(
    ("page", "heading", "names"),
    [
        ("results.md", "Files", [column for schema in SCHEMAS.values() for column in schema.names]),
        ("report.md", "Claims", [field.name for field in fields(ClaimSpec)]),
    ],
)
def test_each_column_and_claim_key_is_in_a_table_row(page, heading, names):
    assert set(names) - {name for row in get_documented_names(page, heading) for name in row} == set()
