import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import analysis
from tests.analysis.results_builder import SPECIAL_CHARACTER_NAMES, FullResultsBuilder


@pytest.fixture(scope="package")
def report_directory(tmp_path_factory):
    """The report of a study with all stages and special characters in its names, written by a separate process."""
    builder = FullResultsBuilder(image_count=8, trial_count=14, epoch_count=3, name="<i>&=x")
    builder.add_stages(("bm_count", *SPECIAL_CHARACTER_NAMES), per_noise=True)
    builder.add_run("pixel", 0, status="failed", error="<script>\x1b[31m\n100% $NaN", hardware="<u>")
    builder.metadata["study_file"] = json.dumps({"name": "</pre><script>"})
    run_id = builder.add_run("dm_count", 0, np.full(8, 90), hardware="Other CPU")
    builder.add_predictions(run_id, ["1.jpg"], [2.0], split="unlabelled")
    directory = builder.write(tmp_path_factory.mktemp("study"))
    code = "import sys, analysis.reporting.report as r; r.write_report(sys.argv[1:]); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code, directory], check=True, stdout=subprocess.PIPE).stdout
    assert not {"torch", "ray", "optuna", "study"} & set(modules.decode().split())
    return Path(directory, "report")


@pytest.fixture(scope="package")
def results(report_directory):
    return analysis.load(report_directory.parent)
