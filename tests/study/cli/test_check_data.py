import io
import json

import numpy as np
import pytest
from PIL import Image

from study.cli.data_summary import print_inspection
from study.output.contact_sheet import POINT_COLOR
from tests.study.cli.invocation import invoke_cli
from tests.trainable.data.reading.dataset_factories import write_image, write_pair, write_text
from trainable.data.reading import inspect_dataset


def test_json_report_has_split_statistics(tmp_path):
    write_pair(tmp_path / "train/a.jpg", [[1, 1], [7.9, 7.9], [8, 1], [17, 9]], size=(17, 9))  # 3×2 cells
    write_pair(tmp_path / "train/b.jpg", [], size=(16, 8))
    write_pair(tmp_path / "test/a.jpg", [[-1, 5]])
    report = json.loads(invoke_cli("check-data", tmp_path, "--json"))
    assert report["splits"]["train"] == {
        "images": 2,
        "points": 4,
        "empty_images": 1,
        "points_per_image": {"min": 0, "median": 2, "max": 4},
        "cells_by_count": [5, 2, 1],
    }
    assert (report["splits"]["test"]["points"], report["problems"], len(report["notes"])) == (1, [], 1)


def test_missing_directory_is_reported_as_json(tmp_path):
    output = invoke_cli("check-data", tmp_path / "missing", "--json", "--sheet", tmp_path / "a.png", expected_status=1)
    assert json.loads(output)["problems"] == [f"{tmp_path}/missing does not exist"]


def test_every_error_is_listed_without_markup_or_terminal_escapes(tmp_path):
    write_pair(tmp_path / "a.jpg")
    for number in range(15):
        write_image(tmp_path / f"[red]:smile:\x1b[2J {number}.jpg")
    output = invoke_cli("check-data", tmp_path, expected_status=1)
    assert all(rf"[red]:smile:\x1b[2J {number}.jpg: has no labels" in output for number in range(15))


def test_ascii_terminal_gets_escaped_names(tmp_path, monkeypatch):
    write_pair(tmp_path / "café.jpg", [[-1, 5]])
    monkeypatch.setattr("sys.stdout", terminal := io.TextIOWrapper(io.BytesIO(), encoding="ascii"))
    print_inspection(inspect_dataset(tmp_path), as_json=False)
    assert b"caf\\xe9.jpg" in terminal.buffer.getvalue()


def test_class_format_and_pixel_size_options_apply(tmp_path):
    write_image(tmp_path / "a.jpg")
    write_text(tmp_path / "a.csv", "x,y,w,h,class\n10,20,2,2,head\n300,40,2,2,car\n50,60,2,2,head\n")
    options = ["--class", "car", "--format", "box_table", "--pixel-size", 2]
    report = json.loads(invoke_cli("check-data", tmp_path, "--json", *options))
    assert (report["splits"]["all"]["points"], report["classes"]) == (1, {"head": 2, "car": 1})


def test_sheet_draws_each_point_on_its_pixels(tmp_path):
    write_pair(tmp_path / "a.png", [[900, 200]])
    image = Image.new("RGB", (1200, 600))
    image.paste("lime", (860, 160, 940, 240))
    image.save(tmp_path / "a.png")
    for _ in range(2):  # the second call finds the sheet inside the dataset
        invoke_cli("check-data", tmp_path, "--sheet", tmp_path / "new/sheet.png")
    sheet = np.asarray(Image.open(tmp_path / "new/sheet.png"))
    actual, expected = (np.argwhere((sheet == color).all(axis=2)).mean(axis=0) for color in (POINT_COLOR, (0, 255, 0)))
    assert actual == pytest.approx(expected, abs=1)


@pytest.mark.parametrize(("name", "cause"), [("sheet", "name a .png or .jpg file"), ("a.jpg", "--overwrite")])
def test_invalid_sheet_path_is_refused(tmp_path, name, cause):
    write_pair(tmp_path / "a.jpg")
    content = (tmp_path / "a.jpg").read_bytes()
    assert cause in invoke_cli("check-data", tmp_path, "--sheet", tmp_path / name, expected_status=1)
    assert (tmp_path / "a.jpg").read_bytes() == content
