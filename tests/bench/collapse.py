"""Whether any method collapses at its defaults: python -m tests.bench.collapse

A run counts as collapsed if it fails, or if it predicts under 1% of the test images' objects.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch

from tests.trainable.scenes import write_scenes
from trainable import fit
from trainable.methods import METHODS

MODEL = {"backbone": "small", "weights": "random", "head": "light", "width": 32}
TRAIN = {"epochs": 18, "lr": 3e-3, "batch_size": 8, "crop": 64, "schedule": "one_cycle", "validate_every": 18}


def compute_counted_fraction(result):
    rows = [row for row in result.predictions if row["split"] == "test"]
    return sum(row["predicted_count"] for row in rows) / sum(row["true_count"] for row in rows) if rows else 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--seeds", type=int, default=10)
    options = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as directory:
        sparse, empty = (write_scenes(Path(directory), kind, 200) for kind in ("sparse", "empty"))
        conditions = {
            "sparse, 10% jitter": {"data": sparse, "noise": {"kind": "jitter", "level": 0.1}},
            "sparse": {"data": sparse},
            "75% empty": {"data": empty},
            "demo": {"data": {"synthetic": 200}},
        }
        print("| data | method | collapsed | least counted fraction | mean MAE |\n|---|---|--:|--:|--:|")
        for name, condition in conditions.items():
            for method in options.methods:
                config = {"model": MODEL, "train": TRAIN, "method": method} | condition
                results = [fit(config | {"seed": seed}, "cpu") for seed in range(options.seeds)]
                fractions = np.array([compute_counted_fraction(result) for result in results])
                mae = np.mean([result.test_mae or np.nan for result in results])
                print(
                    f"| {name} | {method} | {(fractions < 0.01).sum()} | {fractions.min():.2f} | {mae:.2f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
