import os

import pytest
from typer.testing import CliRunner

from analysis.reporting.manifest import write_report_files
from study.cli.app import app
from tests.analysis.results_builder import ResultsBuilder
from trainable.errors import UserError
from trainable.storage.directory import StorageDirectory

STUDY_FILE = "studies/clean.yaml"


def write_files(directory, files, overwrite=False):
    write_report_files(
        StorageDirectory(directory), "", {name: text.encode() for name, text in files.items()}, overwrite
    )


def write_own_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def test_edited_study_file_is_replaced_only_with_overwrite(tmp_path):
    builder = ResultsBuilder([5])
    builder.add_run("pixel", stage="search", role="trial", trial=0, chosen=True, searched="train_lr")
    arguments, path = ["report", builder.write(tmp_path)], tmp_path / "report" / STUDY_FILE
    assert CliRunner().invoke(app, arguments).exit_code == 0
    original = path.read_text()
    path.write_text(original + "seeds: 9\n")
    assert "--overwrite" in str(CliRunner().invoke(app, arguments).exception)
    assert path.read_text().endswith("seeds: 9\n")
    assert CliRunner().invoke(app, [*arguments, "--overwrite"]).exit_code == 0
    assert path.read_text() == original


def test_stale_files_are_removed_unless_edited_or_foreign(tmp_path):
    write_files(tmp_path, {"tables/stale.csv": "old", "tables/edited.csv": "old"})
    for name in ("tables/edited.csv", "tables/own.csv"):
        write_own_file(tmp_path / name, "own")
    write_files(tmp_path, {"index.html": "new"})
    assert {path.name: path.read_text() for path in tmp_path.glob("tables/*")} == {
        "edited.csv": "own",
        "own.csv": "own",
    }


@pytest.mark.parametrize("name", ["out/index.html", "out/tables/accuracy.tex", "out"])
def test_foreign_file_is_not_replaced(tmp_path, name):
    write_own_file(tmp_path / name, "own")
    with pytest.raises(UserError, match="out"):
        write_files(tmp_path / "out", {"index.html": "new", "tables/accuracy.tex": "new"})
    assert (tmp_path / name).read_text() == "own"


@pytest.mark.parametrize(
    ("data_path", "edited_name", "is_replaced"),
    [
        ("/home/me/part_A", None, True),
        ("/home/me/part_A", STUDY_FILE, False),
        ("/home/me/part_A", "index.html", False),
        ("/home/me/noisy", None, False),  # edited, and then copied so that the times do not show it
    ],
)
def test_format_1_report_is_replaced_unless_it_was_edited(tmp_path, data_path, edited_name, is_replaced):
    directory = tmp_path / "report"
    old_files = {"index.html": "old", STUDY_FILE: f"data: {{path: {data_path}}}", "../outside.txt": "own"}
    for name, text in (old_files | {".report-files": "\n".join(old_files)}).items():
        write_own_file(directory / name, text)
        os.utime(directory / name, (0, 2000 if name == edited_name else 1000))
    new_files = {"index.html": "new", STUDY_FILE: "data: {path: part_A, format: null}"}
    if is_replaced:
        write_files(directory, new_files)
    else:
        with pytest.raises(UserError, match=edited_name or STUDY_FILE):
            write_files(directory, new_files)
    expected = old_files | new_files if is_replaced else old_files
    assert {name: (directory / name).read_text() for name in old_files} == expected
