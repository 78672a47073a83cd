"""The commands of docs/own-data.md, on generated cell images with dot masks and a small network."""

import shlex

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw

from tests.study.cli.invocation import invoke_cli
from tests.study.commands import extract_code_blocks
from trainable.training.trainer import Trainer

SMALL_MODEL_OPTIONS = ["--set", "model.backbone=small", "--set", "model.weights=random", "--set", "model.frozen=false"]
SMALL_MODEL_OPTIONS += ["--set", "model.components=null", "--set", "model.width=16", "--set", "train.crop=64"]
SPECIAL_NAME = "=<b>&07"
SIDE = 96


def write_cells(directory, image_count, seed, is_labelled=True):
    """Return the counts. Image 3 gets the labels of another image, and image 7 those of half of its cells."""
    directory.mkdir()
    rng, counts = np.random.default_rng(seed), []
    for index in range(image_count):
        points = rng.integers(2, SIDE - 2, (rng.integers(14, 30), 2))
        image = Image.fromarray(rng.integers(0, 30, (SIDE, SIDE, 3), np.uint8))
        for point in points:
            ImageDraw.Draw(image).circle(point, 2, fill=(20, 40, int(rng.integers(180, 256))))
        stem = SPECIAL_NAME if index == 7 else f"{index:02}"
        image.save(directory / f"{stem}cell.png")
        counts.append(len(points))
        mask = np.zeros((SIDE, SIDE), np.uint8)
        x, y = {3: rng.integers(0, SIDE, (20, 2)), 7: points[::2]}.get(index, points).T
        mask[y, x] = 255
        if is_labelled:
            Image.fromarray(mask).save(directory / f"{stem}dots.png")
    return counts


def read_files(directory):
    return {path: path.read_bytes() for path in directory.iterdir()}


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cells.yaml").write_text(extract_code_blocks("docs/own-data.md", "yaml")[0])
    write_cells(tmp_path / "cells", 40, seed=0)
    return tmp_path


def test_documented_commands_audit_train_and_predict(project):
    true_counts = write_cells(project / "new-images", 5, seed=1, is_labelled=False)
    write_cells(project / "other-cells", 6, seed=2)
    dataset_files = read_files(project / "cells")
    for line in "".join(extract_code_blocks("docs/own-data.md", "sh")).splitlines():
        command, *arguments = shlex.split(line)[1:]
        options = {"audit": [*SMALL_MODEL_OPTIONS, "--epochs", 40, "--folds", 3], "train": SMALL_MODEL_OPTIONS}
        invoke_cli(command, *options.get(command, []), *arguments)

    images = pd.read_csv("audit/images.csv")
    assert len(images) == 40 and images.score.is_monotonic_decreasing
    expected = {"03cell.png": "another image's labels", f"'{SPECIAL_NAME}cell.png": "missed objects"}
    assert dict(zip(images.image[:2], images.reason[:2], strict=True)) == expected
    assert set(pd.read_csv("audit/points.csv").source) == {"model-labelled"}
    page = (project / "audit/index.html").read_text()
    assert "=&lt;b&gt;&amp;07cell.png" in page and SPECIAL_NAME not in page and "Estimated jitter" in page
    assert read_files(project / "cells") == dataset_files
    errors = pd.read_csv("predictions/counts.csv")["count"] - true_counts
    assert errors.abs().mean() < np.abs(true_counts - np.median(true_counts)).mean()  # the best constant's error
    assert all((project / name).exists() for name in ("sheet.png", "cells.onnx", "other.safetensors"))


def test_interrupted_audit_resumes_with_equal_results(project, monkeypatch):
    train_epoch, epochs = Trainer.train_epoch, []

    def interrupt_fifth_call(trainer, epoch):
        epochs.append(epoch)
        if len(epochs) == 5:
            raise KeyboardInterrupt
        return train_epoch(trainer, epoch)

    arguments = ["audit", "cells.yaml", *SMALL_MODEL_OPTIONS, "--epochs", 3, "--folds", 2]
    arguments += ["--set", "resources.checkpoint_seconds=0"]
    assert "are unreliable" in invoke_cli(*arguments, "--out", "uninterrupted")
    monkeypatch.setattr(Trainer, "train_epoch", interrupt_fifth_call)
    for expected_status in (130, 0, 0):
        invoke_cli(*arguments, "--out", "cells", expected_status=expected_status)
    assert epochs == [0, 1, 2, 0, 1, 1, 2]
    assert (project / "cells/points.csv").read_bytes() == (project / "uninterrupted/points.csv").read_bytes()


def test_audit_trains_on_neither_the_predicted_nor_the_test_images(project, monkeypatch):
    (project / "cells").rename(project / "train")
    (project / "cells").mkdir()
    (project / "train").rename(project / "cells/train")
    write_cells(project / "cells/test", 4, seed=3)
    train_epoch, training_names, predicted_names = Trainer.train_epoch, [], []

    def record_splits(trainer, epoch):
        training_names.append({image.sample.name for image in trainer.crop_loader.images})
        predicted_names.append({sample.name for sample in trainer.splits["val"]})
        return train_epoch(trainer, epoch)

    monkeypatch.setattr(Trainer, "train_epoch", record_splits)
    invoke_cli("audit", "cells.yaml", *SMALL_MODEL_OPTIONS, "--epochs", 1, "--folds", 2)
    assert sum(map(len, predicted_names)) == len(set.union(*predicted_names)) == 44
    for training, predicted in zip(training_names, predicted_names, strict=True):
        assert len(training) == 20 and not training & predicted and all(name.startswith("train/") for name in training)


def test_audit_refuses_to_replace_the_users_points_file(project):
    (project / "cells/points.csv").write_text("user")
    assert "--overwrite" in invoke_cli("audit", "cells.yaml", "--out", "cells", expected_status=1)
