"""How many planted label faults `bmcount audit` finds: python -m tests.bench.audit STUDY DATA [--seeds 1 2 3]

DATA is a dataset's directory, of which only the training images are used, or `sparse-N` for 300 generated images of
N×N scenes with one to six objects each. Faults are planted in 6% of the images, and count as found in the top 8%.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from tests.analysis.audit.label_faults import EXPECTED_REASONS, plant_faults
from tests.study.cli.invocation import invoke_cli
from tests.trainable.scenes import SPARSE_POINT_COUNTS
from trainable import read_dataset
from trainable.data.synthetic import draw_scene


def write_sparse_mosaics(directory, side, image_count=300):
    """Write images in which about 1% of the cells are occupied."""
    directory.mkdir()
    for index in range(image_count):
        rng = np.random.default_rng([side, index])
        scenes = [draw_scene(rng, rng.integers(*SPARSE_POINT_COUNTS, endpoint=True)) for _ in range(side**2)]
        scene_size = np.array(scenes[0][0].size)
        mosaic, points = Image.new("RGB", tuple(side * scene_size)), []
        for position, (image, scene_points) in zip(np.ndindex(side, side), scenes, strict=True):
            mosaic.paste(image, tuple(position * scene_size))
            points.append(scene_points + position * scene_size)
        mosaic.save(directory / f"{index:05}.png", compress_level=1)
        np.save(directory / f"{index:05}.npy", np.concatenate(points))
    return directory


def measure_audit(study, samples, seed, overrides, directory):
    """Return one row of the benchmark's table."""
    points, kinds = plant_faults([sample.points for sample in samples], [sample.size for sample in samples], seed)
    names = [f"{index:05}{sample.image.suffix}" for index, sample in enumerate(samples)]
    (directory / "data").mkdir(parents=True)
    for name, sample, image_points in zip(names, samples, points, strict=True):
        (directory / "data" / name).symlink_to(sample.image)
        np.save((directory / "data" / name).with_suffix(".npy"), image_points)
    options = [word for override in (f"data.path={directory / 'data'}", *overrides) for word in ("--set", override)]
    start = time.perf_counter(), time.process_time()
    invoke_cli("audit", study, "--out", directory / "audit", *options)
    seconds = time.perf_counter() - start[0], time.process_time() - start[1]

    images = pd.read_csv(directory / "audit/images.csv").set_index("image")
    faults, top_count = {names[index]: kind for index, kind in kinds.items()}, round(0.08 * len(names))
    errors = images.predicted_count - images.label_count
    log_ratios = np.log((images.predicted_count + 1) / (images.label_count + 1))
    rankings = images.index, *(values.abs().sort_values(ascending=False).index for values in (errors, log_ratios))
    found_counts = [len(faults.keys() & set(ranking[:top_count])) for ranking in rankings]
    correct_count = sum(images.reason[name] == EXPECTED_REASONS[kind] for name, kind in faults.items())
    unplanted_count = (images.reason.drop(list(faults)) != "none").sum()
    missed = ", ".join(kind for name, kind in faults.items() if name not in images.index[:top_count])
    return [seed, len(faults), *found_counts, correct_count, unplanted_count, *map(round, seconds), missed]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study")
    parser.add_argument("data")
    parser.add_argument("--seeds", type=int, nargs="+", default=[101, 102, 103])
    parser.add_argument("--set", action="append", default=[], dest="overrides")
    options = parser.parse_args()
    print("| seed | faults | found | by count error | by ratio | right reason | other suspects | s | CPU s | missed |")
    with tempfile.TemporaryDirectory() as directory:
        path = options.data
        if path.startswith("sparse-"):
            path = write_sparse_mosaics(Path(directory, "scenes"), int(path.removeprefix("sparse-")))
        splits = read_dataset(path).splits
        samples = splits.get("train") or splits["all"]
        for seed in options.seeds:
            row = measure_audit(options.study, samples, seed, options.overrides, Path(directory, str(seed)))
            print("|", " | ".join(map(str, row)), "|", flush=True)


if __name__ == "__main__":
    main()
