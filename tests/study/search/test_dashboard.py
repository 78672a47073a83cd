"""`optuna-dashboard` in real Chromium, on the journal of a running study."""

import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.study.commands import BIN, build_command, start_background_process, wait_until, write_tiny_study
from tests.study.s3_server import find_free_port, is_listening, require_isolation

BLOCKING_PLUGIN = """
import os, time
from dataclasses import dataclass
from trainable import setting
from trainable.methods.pixel import Pixel

@dataclass(frozen=True)
class Blocking(Pixel):
    name = "blocking"
    gain: float = setting(1.0, search=(0.1, 10.0))

    def loss(self, output, labels):
        while self.gain != 1 and not os.path.exists({release_path!r}):
            time.sleep(0.1)
        return super().loss(output, labels)
"""


@pytest.mark.cluster
def test_dashboard_follows_running_study(tmp_path):
    require_isolation()
    release_path, journal_path, port = tmp_path / "release", tmp_path / "out/optuna/journal.log", find_free_port()
    (tmp_path / "blocking.py").write_text(BLOCKING_PLUGIN.format(release_path=str(release_path)))
    overrides = {"plugins": tmp_path / "blocking.py", "methods": "blocking", "stages": "search"}
    overrides["search"] = "{trials: 3, finalists: 1, scheduler: none}"
    argv = build_command("run", write_tiny_study(tmp_path), "--out", tmp_path / "out", **overrides)

    with ExitStack() as stack:
        driver = stack.enter_context(start_background_process(argv, tmp_path / "driver.log"))
        wait_until(lambda: driver.poll() is not None or (journal_path.exists() and journal_path.stat().st_size))
        assert driver.poll() is None, (tmp_path / "driver.log").read_text()
        dashboard_argv = [BIN / "optuna-dashboard", journal_path, "--port", str(port)]
        stack.enter_context(start_background_process(dashboard_argv, tmp_path / "dashboard.log"))
        wait_until(lambda: is_listening(port))
        browser = stack.enter_context(sync_playwright()).chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1400, "height": 800})
        page.goto(f"http://127.0.0.1:{port}/dashboard/")
        page.get_by_text("blocking").click()
        page.get_by_role("link", name="Trials (List)").click()

        def expect_trial_count(state, count):
            expect(page.get_by_role("listitem").filter(has_text=state)).to_have_count(count, timeout=120_000)

        expect_trial_count("Complete", 1)
        expect_trial_count("Running", 1)
        release_path.touch()
        expect_trial_count("Complete", 3)  # without a reload
        assert driver.wait(300) == 0
