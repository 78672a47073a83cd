"""`predict`, `evaluate` and `export` on a study's output directory."""

import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from tests.study.cli.invocation import invoke_cli
from tests.study.commands import extract_code_blocks, read_results_table, run_cli, write_tiny_study
from trainable import load_model
from trainable.data.loading import resolve_data_directory
from trainable.data_config import DataConfig
from trainable.errors import UserError


@pytest.fixture(scope="module")
def data_directory():
    return resolve_data_directory(DataConfig(synthetic=40))


@pytest.fixture(scope="module")
def study_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("study")
    options = {"model__frozen": True, "model__components": 12, "data__max_side": 100, "methods": "[pixel, hungarian]"}
    run_cli("run", write_tiny_study(directory), cwd=directory, **options)
    return directory / "runs/tiny"


def read_best_predictions(study_directory, method=None):
    runs = read_results_table(study_directory)
    runs = runs[runs.method == method] if method else runs
    run_id = runs.run_id[runs.val_mae.idxmin()]
    predictions = read_results_table(study_directory, "predictions")
    return predictions[(predictions.run_id == run_id) & (predictions.split == "test")]


def test_predict_reproduces_the_best_runs_counts_and_points(study_directory, data_directory, tmp_path):
    invoke_cli("predict", study_directory, data_directory / "test", "--out", tmp_path, "--overlays", "--points")
    counts, points = pd.read_csv(tmp_path / "counts.csv"), pd.read_csv(tmp_path / "points.csv")
    expected = read_best_predictions(study_directory)
    assert list("test/" + counts.image) == list(expected.image)
    np.testing.assert_allclose(counts["count"], expected.predicted_count, rtol=1e-6)
    assert list(points.groupby("image").size()) == list(expected.predicted_points)
    assert 140 < points.x.max() <= 160  # in the original pixels, although the network's input was reduced
    assert Image.open(tmp_path / "00000.png.density.jpg").size == Image.open(tmp_path / "00000.png.points.jpg").size


@pytest.mark.parametrize("method", ["pixel", "hungarian"])
def test_exported_model_needs_no_cache(study_directory, data_directory, tmp_path, monkeypatch, capsys, method):
    invoke_cli("export", study_directory, tmp_path / "model.safetensors", "--method", method)
    shutil.copy(data_directory / "test/00000.png", tmp_path / "crowd.jpg")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BMCOUNT_CACHE", str(tmp_path / "cache"))
    exec(extract_code_blocks("docs/predict.md")[0], {})
    expected = read_best_predictions(study_directory, method).predicted_count.iloc[0]
    assert float(capsys.readouterr().out.split()[0]) == pytest.approx(expected)
    assert not (tmp_path / "cache").exists()


def test_documented_onnx_example_reproduces_the_count(study_directory, data_directory, tmp_path, monkeypatch, capsys):
    invoke_cli("export", study_directory, tmp_path / "model.onnx")
    shutil.copy(data_directory / "test/00000.png", tmp_path / "crowd.jpg")
    monkeypatch.chdir(tmp_path)
    exec(extract_code_blocks("docs/predict.md")[1], {})
    expected = read_best_predictions(study_directory).predicted_count.iloc[0]
    assert float(capsys.readouterr().out.split()[0]) == pytest.approx(expected, rel=1e-3)


def test_evaluate_reproduces_the_runs_metrics(study_directory, data_directory, tmp_path):
    expected = read_best_predictions(study_directory, "pixel")
    output = invoke_cli("evaluate", study_directory, data_directory, "--method", "pixel", "--out", tmp_path / "a.csv")
    assert f"MAE {(expected.predicted_count - expected.true_count).abs().mean():.2f}" in output
    np.testing.assert_allclose(pd.read_csv(tmp_path / "a.csv").game2, expected.game2, rtol=1e-6)


def test_evaluate_excludes_training_images(study_directory, data_directory, tmp_path):
    for file in data_directory.glob("*/*"):
        shutil.copy(file, tmp_path)
    output = invoke_cli("evaluate", study_directory, tmp_path)
    assert "30, left out" in output and "on 10 images" in output


def test_incomplete_or_foreign_model_file_is_refused(study_directory, tmp_path):
    (tmp_path / "model.pt").write_bytes(b"\x80\x04pickle")
    for file in (tmp_path / "model.pt", *study_directory.glob("models/*")):
        with pytest.raises(UserError, match=r"bmcount (wrote|export)"):
            load_model(file)
