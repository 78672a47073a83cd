"""The cost of a study beyond its training. It starts Ray, and wall times need an otherwise idle machine.

With `--baseline CHECKOUT`, each measurement alternates with the same one of that checkout.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import astuple, dataclass
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil

from study.config.loader import load_study
from tests.study.commands import ROOT, build_command, read_results_table, write_tiny_study
from tests.study.simulation import BASE_STUDY, build_plan


@dataclass
class Measurement:
    wall_seconds: float
    cpu_seconds: float  # of the command and all of its descendants
    driver_cpu_seconds: float
    driver_megabytes: float


def measure_command(checkout, *arguments, cores=None, status=0, **overrides):
    """Run `bmcount` from `checkout`, on the CPUs `cores`, and sample its process tree."""
    argv = [sys.executable, "-m", "study", *build_command(*arguments, **overrides)[1:]]
    argv = ["taskset", "--cpu-list", ",".join(map(str, cores)), *argv] if cores else argv
    start_time, cpu_seconds, peak_bytes = time.perf_counter(), {}, 0
    env = os.environ | {"PYTHONPATH": str(checkout)}
    driver = psutil.Popen(argv, cwd=checkout, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while driver.status() != psutil.STATUS_ZOMBIE:
        peak_bytes = max(peak_bytes, driver.memory_info().rss)
        for process in (driver, *driver.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                cpu_seconds[process.pid] = sum(process.cpu_times()[:2])
        time.sleep(0.1)
    wall_seconds = time.perf_counter() - start_time
    assert driver.wait() == status, argv
    return Measurement(wall_seconds, sum(cpu_seconds.values()), cpu_seconds[driver.pid], peak_bytes / 1e6)


def measure_trivial_runs(checkout, run_count):
    """Measure a study whose runs each train one step."""
    with tempfile.TemporaryDirectory() as directory:
        overrides = {"train": "{epochs: 1, lr: 1e-4, crop: 32}", "data__synthetic": 6, "seeds": run_count}
        study_path = write_tiny_study(Path(directory))
        measurement = measure_command(checkout, "run", study_path, "--out", f"{directory}/out", **overrides)
        assert (read_results_table(f"{directory}/out").status == "completed").sum() == run_count
    return measurement


def benchmark_overhead(checkouts, options):
    """The fixed cost is that of two trivial runs. The cost of a run comes from 200 more."""
    samples = {(checkout, run_count): [] for run_count in (2, 202) for checkout in checkouts}
    for checkout in checkouts:
        measure_trivial_runs(checkout, 2)  # fills the caches
    for _ in range(options.repeats):
        for (checkout, run_count), values in samples.items():
            values.append(astuple(measure_trivial_runs(checkout, run_count)))
    for checkout in checkouts:
        fixed, large = (np.median(samples[checkout, run_count], axis=0) for run_count in (2, 202))
        per_run = (large - fixed) / 200
        print(f"{checkout}: fixed cost {fixed[0]:.1f} s, CPU {fixed[1]:.1f} s; driver's memory {large[3]:.0f} MB")
        print(f"  each run {per_run[0]:.3f} s, CPU {per_run[1]:.3f} s, of which the driver's {per_run[2]:.3f} s")


def benchmark_cores(checkouts, options):
    overrides = {"stages": "compare", "methods": "[bm_count, dm_count]", "noise": "{}", "data__path": options.data}
    cores = sorted(os.sched_getaffinity(0))

    def measure_wall_seconds(checkout, core_count, seed_count):
        with tempfile.TemporaryDirectory() as directory:
            arguments = "run", "shanghai-a-cpu", "--out", directory
            return measure_command(
                checkout, *arguments, cores=cores[:core_count], seeds=seed_count, **overrides
            ).wall_seconds

    for checkout in checkouts:
        measure_wall_seconds(checkout, 2, 1)  # fills the caches
        for _ in range(options.repeats):
            one, two = (measure_wall_seconds(checkout, core_count, 6) for core_count in (1, 2))
            print(f"{checkout}: 12 runs take {one:.0f} s on one core, {two:.0f} s on two: {one / two:.2f}×", flush=True)


def benchmark_whole_study(checkouts, options):
    """Every stage and method of `shanghai-a-cpu` with fewer repeats, from an empty cache."""
    overrides = {"seeds": 1, "noise": "{jitter: [0.05]}", "data__path": options.data, "timing__epochs": 2}
    overrides |= {
        "search__trials": 2,
        "search__finalists": 1,
        "ablation__trials": 1,
        "sensitivity": "{lam: [1], seeds: 1}",
    }
    for checkout in checkouts:
        with tempfile.TemporaryDirectory() as directory, patch.dict(os.environ, BMCOUNT_CACHE=f"{directory}/cache"):
            start_time = time.time()
            measurement = measure_command(checkout, "run", "shanghai-a-cpu", "--out", f"{directory}/out", **overrides)
            cache_times = [
                path.stat().st_mtime for path in Path(directory, "cache").rglob("*") if path.stat().st_size > 1e7
            ]
            record_count = len(list(Path(directory, "out/records").glob("*.json")))
        extraction_seconds = max(cache_times) - start_time
        print(
            f"{checkout}: {record_count} runs in {measurement.wall_seconds:.0f} s: {extraction_seconds:.0f} s until "
            f"the features are cached, then {measurement.wall_seconds - extraction_seconds:.0f} s",
            flush=True,
        )


def benchmark_precision(checkouts, options):
    """The test MAE of five seeds in each `model.precision`, at the preset's initial settings."""
    overrides = {"stages": "compare", "methods": "[bm_count, dm_count]", "noise": "{}", "data__path": options.data}
    overrides |= {"settings__bm_count__beta": 0.3, "grid": "{model.precision: [float32, bfloat16]}"}
    with tempfile.TemporaryDirectory() as directory:
        measure_command(ROOT, "run", "shanghai-a-cpu", "--out", directory, **overrides)
        runs = read_results_table(directory)
    print(runs.groupby(["method", "model_precision"]).test_mae.agg(["mean", "std"]).round(2))


def benchmark_startup(checkouts, options):
    for arguments, status in ((["--help"], 0), (["preset"], 0), (["run", "demo", "--set", "sedes=1"], 1)):
        for checkout in checkouts:
            seconds = [
                measure_command(checkout, *arguments, status=status).wall_seconds for _ in range(options.repeats)
            ]
            print(f"{checkout}: {' '.join(arguments)}: {np.median(seconds):.1f} s")


def benchmark_planning(checkouts, options):
    studies = {
        "one cell": lambda size: {"stages": "compare", "seeds": size // 4},
        "a grid, all stages": lambda size: {"grid.model.width": list(range(1, size // 70 + 1))},
    }
    for name, build_overrides in studies.items():
        for size in (1000, 10_000):
            with tempfile.TemporaryDirectory() as directory:
                start_time = time.process_time()
                plan = build_plan(directory, load_study(BASE_STUDY, build_overrides(size)))
                print(f"planning {plan.count_runs()[1]} runs in {name}: CPU {time.process_time() - start_time:.2f} s")


def main():
    benchmarks = {
        "planning": benchmark_planning,
        "startup": benchmark_startup,
        "overhead": benchmark_overhead,
        "cores": benchmark_cores,
        "whole": benchmark_whole_study,
        "precision": benchmark_precision,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=os.path.abspath, required=True, help="ShanghaiTech's part_A")
    parser.add_argument("--only", nargs="+", choices=benchmarks, default=list(benchmarks))
    parser.add_argument("--baseline", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    for name in options.only:
        benchmarks[name]([ROOT, *filter(None, [options.baseline])], options)


if __name__ == "__main__":
    main()
