"""A command skips the interpreter's teardown, which must lose nothing."""

import gc
import os

from tests.study.commands import run_cli, write_tiny_study
from trainable.process import freeze_imports


def test_buffered_output_reaches_a_pipe():
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    assert "synthetic" in run_cli("preset", "demo", env=environment)


def test_a_file_that_a_plugin_left_open_is_flushed(tmp_path):
    log_path = tmp_path / "log.txt"
    (tmp_path / "logger.py").write_text(f"log = open({str(log_path)!r}, 'w')\nlog.write('loaded')\n")
    run_cli("run", write_tiny_study(tmp_path), plugins="[logger.py]", methods="[unknown]", cwd=tmp_path, status=1)
    assert log_path.read_text() == "loaded"


def test_the_python_api_leaves_garbage_collection_alone():
    frozen_count = gc.get_freeze_count()
    with freeze_imports():
        assert gc.isenabled()
    assert gc.get_freeze_count() == frozen_count
