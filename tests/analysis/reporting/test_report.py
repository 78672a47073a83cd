import csv
import json
import re
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import matplotlib
import numpy as np
import pytest
import yaml
from markdown_it import MarkdownIt
from matplotlib.colors import to_hex

from analysis import figures, tables
from analysis.reporting.report import write_report
from analysis.reporting.submissions import build_submissions
from analysis.reporting.tuned_configs import build_tuned_configs
from tests.analysis.results_builder import (
    SPECIAL_CHARACTER_NAMES,
    FullResultsBuilder,
    ResultsBuilder,
    add_typed_search,
    build_grid_results,
)

FORMAT_1_DIRECTORY = Path(__file__).parents[2] / "stored/format-1"


class ParsedPage(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.texts = [], [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self.texts.append(data)


def parse_page(path):
    return ParsedPage(Path(path).read_text(encoding="utf-8"))


def read_csv(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def extract_pdf_text(path):
    return subprocess.run(["pdftotext", "-layout", path, "-"], check=True, capture_output=True, text=True).stdout


def test_every_table_and_figure_is_written_and_linked(report_directory):
    expected = {f"figures/{name}.{suffix}" for name in figures.__all__ for suffix in ("png", "pdf")}
    names = [name for name in tables.__all__ if not name.endswith("_by_study") and name != "grid"]
    per_metric = ["robustness_by_level", "accuracy_pairs", "noise_pairs", "area_pairs", "rise_pairs"]
    names += [f"{name}_{metric}" for name in per_metric for metric in ("game3", "f1_8px")]
    expected |= {f"tables/{name}.{suffix}" for name in names for suffix in ("csv", "md", "tex")}
    expected |= {f"studies/{noise}.yaml" for noise in ("clean", "jitter-0-05", "jitter-0-15", "drop-0-2")}
    expected |= {"submissions/dm_count.txt", "protocol.tex", "protocol.md"}
    written = {path.relative_to(report_directory).as_posix() for path in report_directory.rglob("[!.]*.*")}
    assert written == {*expected, "index.html"}
    links = parse_page(report_directory / "index.html").links
    assert {link for link in links if not link.startswith(("data:", "#"))} == expected


def test_names_stay_text_in_html_and_markdown(report_directory):
    page = parse_page(report_directory / "index.html")
    assert {*SPECIAL_CHARACTER_NAMES, "<i>&=x", "name: </pre><script>\n"} <= set(page.texts)
    assert page.tags.count("script") == 1 and not {"c", "u"} & set(page.tags)
    markdown = MarkdownIt().enable(["table", "strikethrough"]).render((report_directory / "tables/main.md").read_text())
    assert set(SPECIAL_CHARACTER_NAMES) <= set(ParsedPage(markdown).texts)
    assert re.search(r"BM-Count</td>\n<td[^>]*>3</td>\n<td[^>]*><strong>\d+\.\d\d</strong> ±", markdown)


def test_page_has_no_post_hoc_seed_counts_and_shows_the_estimated_jitter(report_directory, results):
    text = "".join(parse_page(report_directory / "index.html").texts)
    assert not re.search("settle|too small for any", text)
    jitter = results.clean.statistic_estimated_jitter_pixels.mean()
    assert f"BM-Count estimates the labels' jitter σ at {jitter:.1f} px (clean)" in text


def test_csv_has_full_precision_and_no_formulas(report_directory, results):
    rows = read_csv(report_directory / "tables/accuracy.csv")
    assert [row["method"] for row in rows[1:6]] == [SPECIAL_CHARACTER_NAMES[0], "'=1+1", *SPECIAL_CHARACTER_NAMES[2:]]
    assert float(rows[0]["signed_error_low"]) == tables.accuracy(results).frame.signed_error_low[0]


def test_csv_columns_of_the_first_release_remain(report_directory):
    released_columns = json.loads(Path(__file__).with_name("released_csv_columns.json").read_text())
    for name, columns in released_columns.items():
        assert set(columns.split()) - set(read_csv(report_directory / f"tables/{name}.csv")[0]) == set(), name


def test_names_stay_text_in_figures(report_directory):
    text = extract_pdf_text(report_directory / "figures/robustness.pdf")
    assert all(name in text for name in [*SPECIAL_CHARACTER_NAMES[:4], "_é"])


@pytest.mark.parametrize("options", ["twocolumn", "onecolumn"])
def test_latex_compiles_without_overflow_and_keeps_names(report_directory, tmp_path, options):
    paths = [report_directory / "protocol.tex", *sorted(report_directory.glob("tables/*.tex"))]
    inputs = "".join(rf"\input{{{path}}}\clearpage" for path in paths)
    preamble = rf"\documentclass[{options}]{{article}}\usepackage{{booktabs,graphicx}}"
    (tmp_path / "all.tex").write_text(rf"{preamble}\begin{{document}}{inputs}\end{{document}}")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "all.tex"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert process.returncode == 0, process.stdout[-2000:]
    assert re.findall("Float too large.*|Overfull.*", process.stdout) == []
    text = extract_pdf_text(tmp_path / "all.pdf")
    assert all(name in text for name in ["& <c> 50%", "=1+1", "[bold]--[/x]", "(U+4EBA)", "We evaluate BM-Count"])


def test_method_keeps_its_color_and_the_callers_style_is_unchanged(results):
    style_before = dict(matplotlib.rcParams)
    colors = [to_hex(line.get_color()) for line in figures.robustness(results).legends[0].legend_handles]
    assert len(set(colors)) == 7
    assert [to_hex(bar.get_facecolor()) for bar in figures.timing(results).axes[0].patches] == colors[:6]
    assert [to_hex(ax.lines[1].get_color()) for ax in figures.counts(results).axes] == colors
    assert dict(matplotlib.rcParams) == style_before


def test_robustness_figure_draws_the_tables_values(results):
    rows = tables.robustness(results).frame.query("method == 'bm_count' and noise_kind != 'drop'")
    line = figures.robustness(results).axes[1].lines[0]
    assert line.get_xydata() == pytest.approx(np.column_stack([[0, 5, 15], rows.mae]))


def test_forest_draws_gains_relative_to_the_baseline(tmp_path):
    builder = ResultsBuilder([500, 500])
    builder.add_seeds("new", 80, 0.01)
    builder.add_seeds("old", 100, 0.01)
    results = builder.load(tmp_path)
    row = tables.verdicts(results).frame.iloc[0]
    (segment,) = figures.forest(results).axes[0].collections[1].get_segments()
    assert segment[:, 0] == pytest.approx([-row.test_set_high, -row.test_set_low], abs=0.005)


@pytest.mark.parametrize("kept_stage", ["search", "compare", "ablation", "sensitivity", "timing", "none"])
def test_unfinished_study_is_labelled_and_decides_nothing(tmp_path, kept_stage):
    builder = FullResultsBuilder(image_count=4, seed_count=1, trial_count=2, epoch_count=1, finished=False)
    builder.add_stages(("bm_count",), noise=[("drop", 0.1)])
    tags = ("stage", "role", "method", "variant", "parameter", "trial", "seed", "noise_kind", "noise_level")
    builder.rows["runs"] = [
        row if row["stage"] == kept_stage else {key: row.get(key) for key in tags} | {"status": "pending"}
        for row in builder.rows["runs"]
    ]
    results = builder.load(tmp_path)
    assert "The study is unfinished" in "".join(parse_page(write_report([tmp_path])).texts)
    assert set(tables.verdicts(results).frame.verdict) <= {"not tested", "undecided"}
    assert (tables.accuracy(results).frame.seeds[0] == 1) == (kept_stage == "compare")


def test_study_without_runs_has_a_report(tmp_path):
    assert "Not tested:" in parse_page(write_report([ResultsBuilder([]).write(tmp_path)])).texts


def test_format_1_results_get_the_new_report(tmp_path):
    write_report([FORMAT_1_DIRECTORY], tmp_path)
    assert {"metric", "test_set_verdict", "new_images_low"} <= set(read_csv(tmp_path / "tables/verdicts.csv")[0])


def test_report_has_no_directory_path_or_host_name(tmp_path):
    path, host = "/home/ada lovelace/secret project/part_A", "ada-workstation"
    config = {"data": {"path": path}, "model": {"weights": "/home/ada/w.safetensors"}, "plugins": ["/home/ada/own.py"]}
    directories = []
    for parent in ("ada1", "ada2"):  # equal names and directory names, so that only their paths differ
        builder = ResultsBuilder([5], format_version=1, study_file=yaml.safe_dump(config))
        builder.defaults = {"data_path": path, "node": host}
        builder.add_run("pixel", stage="search", role="trial", trial=0, chosen=True, searched="train_lr", val_mae=1)
        builder.add_run("pixel", status="failed", error=f"{host} cannot read {path}/1.jpg or /home/ada/x.npy")
        directories.append(builder.write(tmp_path / parent / "study"))
    write_report(directories, tmp_path / "out")
    texts = [file.read_text() for file in (tmp_path / "out").rglob("*.*") if file.suffix not in (".png", ".pdf")]
    contents = re.sub('base64,[^"]*', "", "".join(texts))
    assert re.findall(r"/home|ada\b|ada\d|lovelace|secret", contents) == []
    assert "path: part_A" in contents and "node cannot read part_A/1.jpg or x.npy" in contents


def test_several_studies_are_shown_side_by_side(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, methods in (("=A", ("pixel", "zebra")), ("a", ("aardvark", "zebra"))):
        builder = ResultsBuilder([10, 20])
        for method in methods:
            builder.add_run(method, 0, [1, -2])
        builder.write(name)
    assert write_report(["=A", tmp_path / "a", "a"]) == str(tmp_path / "report/index.html")
    rows = [(row["method"], row["'=A mae"], row["a mae"]) for row in read_csv("report/tables/accuracy_by_study.csv")]
    assert rows == [("pixel", "1.5", ""), ("zebra", "1.5", "1.5"), ("aardvark", "", "1.5")]
    assert "pixel" in Path("report/tables/a-accuracy.csv").read_text()
    assert "aardvark" in Path("report/tables/a-2-accuracy.csv").read_text()


def test_grid_report_opens_with_methods_by_datasets_and_has_a_study_file_for_each_cell(tmp_path):
    study_file = yaml.safe_dump({"data": {"max_side": 512}, "grid": {"dataset": {}}, "claims": [{"metric": "mae"}]})
    builder = build_grid_results({"a": {"x": 10, "y": 20}, "b": {"x": 90, "y": 80}}, study_file=study_file)
    best_params = add_typed_search(builder, "x", lambda params: params["train.average"], trial_count=3)
    text = "".join(parse_page(write_report([builder.write(tmp_path)])).texts)
    assert text.index("Average rank") < text.index("Who is best")
    assert [row["cell"] for row in read_csv(tmp_path / "report/tables/main.csv")] == list("aabb")
    config = yaml.safe_load((tmp_path / "report/studies/b-clean.yaml").read_text())
    assert (config["data"], config["settings"]) == ({"max_side": 512, "path": "b"}, {"x": best_params})
    assert not {"grid", "claims"} & set(config)


def test_each_fold_has_its_own_tuned_study_file(tmp_path):
    builder = ResultsBuilder([1], study_file="data: {fold: all}")
    best_params = [
        add_typed_search(builder, "x", lambda params: params["train.average"], 3, fold=fold) for fold in (0, 1)
    ]
    config = yaml.safe_load(build_tuned_configs(builder.load(tmp_path))["clean fold 1"])
    assert (config["data"], config["settings"]["x"]) == ({"fold": 1}, best_params[1])


def test_submission_has_the_best_runs_counts(tmp_path):
    builder = ResultsBuilder([10])
    for seed, val_mae in enumerate((5, 4)):
        run_id = builder.add_run("bm_count", seed, [1], val_mae=val_mae)
        builder.add_predictions(
            run_id, ["images/3611.jpg", "images/3610.jpg"], [seed + 0.5, seed + 20.25], "unlabelled"
        )
    builder.add_run("pixel", 0, [1])
    assert build_submissions(builder.load(tmp_path)) == {"bm_count": "3610 21.2500\n3611 1.5000\n"}
