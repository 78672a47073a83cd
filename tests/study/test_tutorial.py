"""`docs/tutorial.md` with smaller budgets, and the example of the Python API."""

import re
import shlex

import pandas as pd

from tests.study.commands import ROOT, extract_code_blocks, read_results_table, run_cli

PAGE = "docs/tutorial.md"
SMALL_BUDGETS = {"search__trials": 2, "search__finalists": 1, "ablation__trials": 1, "seeds": 2, "timing__epochs": 2}


def test_tutorial_leads_from_one_file_to_latex_tables(tmp_path):
    (tmp_path / "blocks.py").write_text(extract_code_blocks("docs/plugins.md")[0])
    (tmp_path / "paper.yaml").write_text(extract_code_blocks(PAGE, "yaml")[0])
    run_cli(*shlex.split(extract_code_blocks(PAGE, "sh")[0])[1:], cwd=tmp_path, train__epochs=2, **SMALL_BUDGETS)

    report_directory, page = tmp_path / "runs/paper/report", (ROOT / PAGE).read_text()
    latex = {name: (report_directory / name).read_text() for name in re.findall(r"`([\w/]+\.tex)`", page)}
    expected_words = {
        "tables/grid.tex": ["Blocks", "small", "large"],
        "tables/ablation.tex": ["count only", "single cells", "full"],
        "tables/sensitivity.tex": ["side", "crop"],
        "tables/robustness_by_level.tex": ["Blocks", r"10\%"],
        "tables/timing.tex": ["Blocks"],
        "protocol.tex": ["validation"],
    }
    assert latex.keys() == expected_words.keys()
    for name, words in expected_words.items():
        assert all(word.lower() in latex[name].lower() for word in words), latex[name]
    assert "Blocks counts more accurately" in pd.read_csv(report_directory / "tables/verdicts.csv").to_csv()
    runs = read_results_table(tmp_path / "runs/paper")
    assert set(runs[runs.stage.isin(["ablation", "sensitivity"])].method) == {"blocks"}

    run_cli(*shlex.split(re.search(r"`bmcount (export .*?)`", page)[1]), cwd=tmp_path)
    assert (tmp_path / "blocks.safetensors").exists()


def test_documented_api_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(extract_code_blocks("docs/python-api.md")[0], example := {})
    assert list(example["outcome"].results.clean.status) == ["completed"] * 2
    assert example["outcome"].report_path == str(tmp_path / "runs/a/report/index.html")
