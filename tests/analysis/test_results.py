import re
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import analysis
from analysis import figures
from analysis.reference.format_1 import DISPLAY_NAMES
from tests.analysis.results_builder import ResultsBuilder, build_grid_results
from trainable.errors import UserError


def test_missing_directory_is_named(tmp_path):
    with pytest.raises(UserError, match=r"No results in .*nowhere"):
        analysis.load(tmp_path / "nowhere")


@pytest.mark.parametrize(
    ("corrupt_file", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:100]), "is damaged"),
        (lambda path: path.write_bytes(b""), "is damaged"),
        (lambda path: pq.write_table(pq.read_table(path).replace_schema_metadata(), path), "not written by bmcount"),
        (lambda path: pq.write_table(pq.read_table(path).drop_columns("split"), path), "lacks the columns split"),
        (lambda path: path.unlink(), "is missing"),
    ],
)
def test_corrupt_file_is_named(tmp_path, corrupt_file, message):
    ResultsBuilder([1]).write(tmp_path)
    corrupt_file(tmp_path / "results/predictions.parquet")
    with pytest.raises(UserError, match=f"predictions.parquet.* {message}"):
        analysis.load(tmp_path)


def test_newer_format_asks_for_an_upgrade(tmp_path):
    with pytest.raises(UserError, match=r"format version 99.*Upgrade"):
        ResultsBuilder([1], format_version=99).load(tmp_path)


@pytest.mark.parametrize(
    ("modules", "forbidden"),
    [
        ("analysis.reference, analysis.run_tags, analysis.redaction", "numpy pandas pyarrow"),
        ("analysis.reporting.terminal, analysis.selection, analysis.adaptive_seeds", "matplotlib torch ray optuna"),
    ],
)
def test_modules_do_not_import_heavy_libraries(modules, forbidden):
    code = f"import sys, {modules}; assert not set({forbidden.split()}) & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_only_the_reference_package_names_a_method():
    root = Path(analysis.__file__).parent
    names = [*DISPLAY_NAMES.values(), *(f'"{method}"' for method in [*DISPLAY_NAMES, "noise_aware"])]
    sources = [path for path in root.rglob("*.*") if path.suffix in (".py", ".html") and "reference" not in path.parts]
    assert [path.name for path in sources if re.search("|".join(names), path.read_text())] == []


def test_methods_that_share_a_display_name_are_told_apart(tmp_path):
    methods = {"base": {"display_name": "Base"}, "child": {"display_name": "Base"}, "other": {"display_name": "Other"}}
    results = ResultsBuilder([1], methods=methods).load(tmp_path)
    assert list(map(results.format_method_name, methods)) == ["base", "child", "Other"]


def test_cells_hold_only_their_own_rows(tmp_path):
    results = build_grid_results({"a": {"x": 10}, "bb": {"x": 90}}).load(tmp_path)
    cell = results.cells["bb"]
    assert cell.clean.mae.mean() == pytest.approx(90, abs=0.2)
    assert (cell.dataset["fingerprint"], len(cell.predictions), len(cell.splits)) == ("bb", 100, 21)
    assert cell.cells == {"bb": cell}


@pytest.mark.parametrize("name", sorted(set(figures.__all__) - {"forest"}))
def test_figure_refuses_to_pool_grid_cells(tmp_path, name):
    results = build_grid_results({"a": {"x": 10}, "b": {"x": 90}}).load(tmp_path)
    with pytest.raises(UserError, match=r"results.cells\[label\] for one of 'a', 'b'"):
        getattr(figures, name)(results)
