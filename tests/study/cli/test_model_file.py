"""`train`, and `predict`, `evaluate` and `export` on its model file. None of them starts Ray."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from tests.study.cli.invocation import invoke_cli
from tests.study.commands import write_tiny_study
from trainable import read_dataset
from trainable.data.synthetic import write_synthetic
from trainable.training.trainer import Trainer


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    """Generated images whose labels have the counted class 1, and a class 2 with 30 points in each image."""
    directory = tmp_path_factory.mktemp("data")
    write_synthetic(directory, 16)
    for file in directory.glob("*/*.npy"):
        rows = [f"{x},{y},1" for x, y in np.load(file)] + [f"{x},5,2" for x in range(30)]
        file.with_suffix(".csv").write_text("\n".join(["x,y,class", *rows]))
        file.unlink()
    return directory


def invoke_train(directory, data_directory, *overrides, name="model.safetensors", **options):
    overrides = (f"data.path={data_directory}", "data.classes=[1]", *overrides)
    arguments = [argument for override in overrides for argument in ("--set", override)]
    return invoke_cli("train", write_tiny_study(directory), "--out", directory / name, *arguments, **options)


@pytest.fixture(scope="module")
def training(tmp_path_factory, data_directory):
    directory = tmp_path_factory.mktemp("training")
    return directory / "model.safetensors", invoke_train(directory, data_directory)


@pytest.fixture
def model_file(training):
    return training[0]


def test_evaluate_uses_the_models_classes(training, data_directory):
    model_file, output = training
    expected = output.partition("Test ")[2].partition("\n")[0]
    assert expected.startswith("MAE") and expected in invoke_cli("evaluate", model_file, data_directory)
    assert expected not in invoke_cli("evaluate", model_file, data_directory, "--class", "2")


def test_evaluate_counts_all_points_of_labels_without_classes(model_file, tmp_path):
    write_synthetic(tmp_path, 8)
    assert "on 2 images of the split 'test'\n" in invoke_cli("evaluate", model_file, tmp_path)


def test_interrupted_training_resumes_exactly(model_file, data_directory, tmp_path, monkeypatch):
    train_epoch, epochs = Trainer.train_epoch, []

    def interrupt_third_call(trainer, epoch):
        epochs.append(epoch)
        if len(epochs) == 3:
            raise KeyboardInterrupt
        return train_epoch(trainer, epoch)

    monkeypatch.setattr(Trainer, "train_epoch", interrupt_third_call)
    invoke_train(tmp_path, data_directory, "resources.checkpoint_seconds=0", expected_status=130)
    invoke_train(tmp_path, data_directory)
    assert epochs == [0, 1, 2, 2, 3]
    torch.testing.assert_close(load_file(tmp_path / "model.safetensors"), load_file(model_file), rtol=0, atol=0)
    assert not list(tmp_path.glob(".*.checkpoint"))


def test_fine_tuning_starts_from_the_model_file(model_file, data_directory, tmp_path):
    invoke_train(tmp_path, data_directory, f"model.weights={model_file}", "train.lr=1e-9", "train.epochs=1")
    actual, expected = load_file(tmp_path / "model.safetensors"), load_file(model_file)
    torch.testing.assert_close(actual["output.weight"], expected["output.weight"])


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("predict MODEL IMAGES --points --out DIRECTORY", "points.csv"),
        ("predict MODEL IMAGES --overlays --out DIRECTORY", "00000.png.density.jpg"),
        ("evaluate MODEL DATA --out FILE", "labels.csv"),
        ("export MODEL FILE", "model.safetensors"),
        ("train STUDY --out FILE", "model.safetensors"),
    ],
)
def test_users_file_is_replaced_only_with_overwrite(model_file, data_directory, tmp_path, command, name):
    paths = {"MODEL": model_file, "DATA": data_directory, "IMAGES": data_directory / "test", "DIRECTORY": tmp_path}
    paths |= {"FILE": tmp_path / name, "STUDY": write_tiny_study(tmp_path)}
    arguments = [paths.get(word, word) for word in command.split()]
    (tmp_path / name).write_text("user")
    assert "--overwrite" in invoke_cli(*arguments, expected_status=1)
    assert (tmp_path / name).read_text() == "user"
    invoke_cli(*arguments, "--overwrite")
    assert (tmp_path / name).read_bytes() != b"user"
    invoke_cli(*arguments)


def test_unknown_model_suffix_is_refused(model_file, tmp_path):
    assert ".safetensors or .onnx" in invoke_cli("export", model_file, tmp_path / "model.pt", expected_status=1)
    assert not list(tmp_path.iterdir())


def test_second_predict_leaves_no_stale_file_and_ignores_its_own_output(model_file, data_directory, tmp_path):
    shutil.copy(data_directory / "test/00000.png", tmp_path)
    invoke_cli("predict", model_file, tmp_path, "--out", tmp_path, "--overlays", "--points-format", "cvat")
    assert "Counted 1 of 1" in invoke_cli("predict", model_file, tmp_path, "--out", tmp_path)
    assert {path.name for path in tmp_path.glob("[!.]*")} == {"00000.png", "counts.csv"}


def test_unreadable_image_is_skipped_and_names_stay_text(model_file, data_directory, tmp_path):
    content = (data_directory / "test/00000.png").read_bytes()
    (tmp_path / "input/a").mkdir(parents=True)
    for name in ("=1+1.png", "a/é, [b].PNG", "\x1b[2J.png", os.fsdecode(b"caf\xe9.png")):
        (tmp_path / "input" / name).write_bytes(content)
    (tmp_path / "input/cut\x1b.png").write_bytes(content[:500])
    Image.new("L", (1, 1)).save(tmp_path / "input/dot.png")
    arguments = ["--out", tmp_path, "--overlays", "--points-format", "cvat"]
    output = invoke_cli("predict", model_file, tmp_path / "input", *arguments, expected_status=1)
    counts = pd.read_csv(tmp_path / "counts.csv").set_index("image")["count"]
    assert list(counts.dropna().index) == ["\x1b[2J.png", "'=1+1.png", "a/é, [b].PNG", r"caf\xe9.png", "dot.png"]
    assert "cut\x1b.png" in counts and "truncated" in output and "\x1b" not in output


@pytest.mark.parametrize(("point_format", "name"), [("cvat", "cvat.xml"), ("label-studio", "label-studio.json")])
def test_predicted_points_round_trip_through_a_tools_format(model_file, data_directory, tmp_path, point_format, name):
    (tmp_path / "images").mkdir()
    shutil.copy(data_directory / "test/00000.png", tmp_path / "images/a & b.png")
    invoke_cli("predict", model_file, tmp_path / "images", "--out", tmp_path, "--points-format", point_format)
    text = (tmp_path / name).read_text()
    if point_format == "label-studio":  # an accepted prediction becomes an annotation
        text = json.dumps([task | {"annotations": task["predictions"]} for task in json.loads(text)])
    (tmp_path / "images" / name).write_text(text)
    dataset = read_dataset(tmp_path / "images", classes=[1])
    np.testing.assert_allclose(dataset.splits["all"][0].points, pd.read_csv(tmp_path / "points.csv")[["x", "y"]])


def test_predict_imports_no_library_that_it_does_not_need(model_file, data_directory, tmp_path):
    arguments = ["predict", model_file, data_directory / "test/00000.png", "--out", tmp_path]
    command = [sys.executable, "-X", "importtime", "-m", "study", *arguments]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    modules = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "torch" in modules and not modules & {"pandas", "scipy", "numba", "timm", "ray"}
