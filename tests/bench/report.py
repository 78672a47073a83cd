"""Times whole reports, imports included, at the usual size and at 5,000 runs: python -m tests.bench.report"""

import subprocess
import sys
import tempfile

from tests.analysis.results_builder import FullResultsBuilder

NOISE = [(kind, level) for kind in ("jitter", "drop", "spurious") for level in (0.02, 0.05, 0.1, 0.15, 0.2)]
# A separate process, so that imports are timed and building the results is not.
TIMED_SOURCE = """
import sys, time
start = time.perf_counter()
from study.cli.options import console
from study.cli.reporting import report
console.quiet = True
report([sys.argv[1]], None, console)
print(f"{time.perf_counter() - start:.1f} s ({time.process_time():.1f} s of CPU)")
"""


def build_usual_study():
    return FullResultsBuilder(image_count=182, trial_count=20, epoch_count=30).add_stages()


def build_large_study():
    return FullResultsBuilder(image_count=216, seed_count=40, trial_count=56, epoch_count=30).add_stages(noise=NOISE)


def build_large_grid():
    grid = {"dataset": {name: {} for name in "abcd"}}
    builder = FullResultsBuilder(image_count=216, seed_count=24, trial_count=30, epoch_count=30, grid=grid)
    for name in grid["dataset"]:
        builder.defaults = {"grid_dataset": name, "dataset_id": name}
        builder.add_stages()
    return builder


def main():
    for build_study in (build_usual_study, build_large_study, build_large_grid):
        builder = build_study()
        with tempfile.TemporaryDirectory() as directory:
            command = [sys.executable, "-c", TIMED_SOURCE, builder.write(directory)]
            timing = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()
        size = f"{len(builder.rows['runs']):,} runs, {sum(map(len, builder.predictions)):,} predictions"
        print(f"{build_study.__name__.removeprefix('build_')}: {size}: {timing}")


if __name__ == "__main__":
    main()
