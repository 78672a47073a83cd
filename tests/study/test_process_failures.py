"""Kills of the driver, of workers and of nodes, at random moments."""

import random
import time

import pandas as pd
import pytest

from tests.study.commands import (
    build_command,
    get_record_mtimes,
    read_results_table,
    run_cli,
    start_background_process,
    wait_until,
    write_tiny_study,
)
from tests.study.local_cluster import LocalCluster, kill_process_tree

SLOW_PLUGIN = """
import time
from trainable.methods.pixel import Pixel

class Slow(Pixel):
    name = "slow"
    def loss(self, output, labels):
        time.sleep(0.02)
        return super().loss(output, labels)
"""


@pytest.mark.parametrize("kill_count", [3, pytest.param(20, marks=pytest.mark.cluster)])
def test_kills_lose_no_finished_run_and_change_no_result(tmp_path, kill_count):
    (tmp_path / "slow.py").write_text(SLOW_PLUGIN)
    overrides = {"plugins": tmp_path / "slow.py", "methods": "slow", "seeds": 4 * kill_count, "train__epochs": 20}
    overrides |= {"noise__jitter": 0.05, "resources__checkpoint_seconds": 0.3}
    baseline_directory, interrupted_directory = tmp_path / "baseline", tmp_path / "interrupted"
    rng, finished_records = random.Random(kill_count), {}
    kill_targets = [("driver", "worker", "node")[index % 3] for index in range(kill_count)]
    rng.shuffle(kill_targets)

    with LocalCluster(tmp_path) as cluster:
        cluster.start_head()
        for name in ("worker-1", "worker-2"):
            cluster.start_worker(name)
        arguments = ["run", write_tiny_study(tmp_path), "--address", cluster.address, "--out"]

        def start_driver():
            argv = build_command(*arguments, interrupted_directory, **overrides)
            return cluster.enter_context(start_background_process(argv, tmp_path / "log", env=cluster.env))

        driver = start_driver()
        for target in kill_targets:
            wait_until(lambda: len(get_record_mtimes(interrupted_directory)) > len(finished_records))
            time.sleep(rng.uniform(0, 1.5))
            assert driver.poll() is None, (tmp_path / "log").read_text()
            if target == "driver":
                driver.kill()
                driver.wait()
                driver = start_driver()
            elif target == "worker":
                kill_process_tree(rng.choice(wait_until(cluster.list_trial_processes)))
            else:
                cluster.kill_worker_node(name := rng.choice(list(cluster.workers)))
                cluster.start_worker(name)
            assert finished_records.items() < get_record_mtimes(interrupted_directory).items()
            finished_records.update(get_record_mtimes(interrupted_directory))
        assert driver.wait(900) == 0, (tmp_path / "log").read_text()
        run_cli(*arguments, baseline_directory, env=cluster.env, **overrides)

    assert finished_records.items() <= get_record_mtimes(interrupted_directory).items()
    assert not list(interrupted_directory.glob("checkpoints/*"))
    expected, actual = (
        read_results_table(directory, "predictions").sort_values(["run_id", "image"], ignore_index=True)
        for directory in (baseline_directory, interrupted_directory)
    )
    assert expected.run_id.nunique() == 8 * kill_count
    pd.testing.assert_frame_equal(actual, expected, check_exact=True)
