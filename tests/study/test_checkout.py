"""`python -m study run` in a checkout that is not installed."""

import shutil
import subprocess
import sys

from tests.study.commands import ROOT, read_results_table, write_tiny_study
from trainable.plugin_imports import BMCOUNT_PACKAGES


def test_workers_import_the_checkout_of_the_driver(tmp_path):
    for package in BMCOUNT_PACKAGES:
        shutil.copytree(ROOT / package, tmp_path / package)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    with open(tmp_path / "trainable/methods/pixel.py", "a") as file:
        file.write("\nPixel.compute_statistics = lambda *arguments: {'from_checkout': 1.0}\n")
    argv = [sys.executable, "-m", "study", "run", write_tiny_study(tmp_path), "--set", "seeds=1", "--out", "out"]
    subprocess.run(argv, cwd=tmp_path, check=True)
    assert read_results_table(tmp_path / "out", "runs").statistic_from_checkout.tolist() == [1]
