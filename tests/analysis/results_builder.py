"""Synthetic results with known effects, written as real Parquet files."""

import json
from collections import defaultdict

import numpy as np
import pyarrow as pa

import analysis
from analysis.reference import bm_count_paper, resolve_claims
from analysis.schema import SCHEMAS, write_results
from trainable.storage.directory import StorageDirectory

SETTINGS = {
    "model_backbone": "resnet18",
    "model_frozen": True,
    "train_epochs": 30,
    "train_crop": 256,
    "train_batch_size": 10,
    "train_select": "last",
    "train_use_validation": False,
    "train_lr": 1e-3,
}
PAPER_WEIGHTS = {"method_lam": 2.0, "method_alpha": 2.0, "method_beta": 3.0}
ALL_METHODS = ("bm_count", "dm_count", "bayesian", "pixel", "hungarian", "count_only")
SPECIAL_CHARACTER_NAMES = ["a_b & <c> 50%", "=1+1", r"$\x{$ #^~|*b*", "[bold]--[/x]", "_é人"]
PHASE_FRACTIONS = {"data": 0.1, "network": 0.3, "assignment": 0.15, "loss": 0.05, "backward": 0.4}


class ResultsBuilder:
    """Collects rows of the result files. `defaults` holds columns that every new run gets."""

    def __init__(self, true_counts, name="synthetic", benchmark=None, finished=True, **metadata):
        self.true_counts = np.asarray(true_counts, dtype=float)
        self.images = [f"test/IMG_{index}.jpg" for index in range(len(true_counts))]
        self.rows = defaultdict(list)
        self.predictions = []
        self.defaults = {}
        self.rng = np.random.default_rng(0)
        self.metadata = {
            "name": name,
            "study_file": json.dumps({"name": name}),
            "dataset": {"layout": "synthetic", "benchmark": benchmark, "fingerprint": "f1e2d3c4"},
            "updated": "2027-01-01T00:00:00Z",
            "finished": finished,
        } | metadata

    def add_run(self, method, seed=0, errors=None, metrics=None, **columns):
        """Add a row to `runs`, and with `errors` (predicted minus true) its test predictions. Return its run_id."""
        row = {"run_id": f"run{len(self.rows['runs'])}", "stage": "compare", "role": "final", "status": "completed"}
        row |= {"method": method, "seed": seed, "noise_kind": "none", "noise_level": 0.0, "tuned_on": "given labels"}
        row |= {"device": "cpu", "hardware": "Test CPU", "versions": "torch 2.9"} | SETTINGS | self.defaults | columns
        self.rows["runs"].append(row)
        if errors is not None:
            counts = self.true_counts + errors
            self.add_predictions(row["run_id"], self.images, counts, true_count=self.true_counts, **metrics or {})
        return row["run_id"]

    def add_seeds(self, method, mae, deviation=0.5, seed_count=5, failed_seeds=(), **columns):
        """Add runs whose error on each image is normal with mean `mae`."""
        for seed in range(seed_count):
            if seed in failed_seeds:
                self.add_run(method, seed, status="failed", error="diverged", **columns)
            else:
                self.add_run(method, seed, self.rng.normal(mae, deviation, len(self.images)), **columns)

    def add_predictions(self, run_id, images, counts, split="test", **columns):
        size, schema = len(images), SCHEMAS["predictions"]
        columns |= {"run_id": [run_id] * size, "split": [split] * size, "image": images, "predicted_count": counts}
        table = pa.table({key: columns.pop(key, pa.nulls(size)) for key in schema.names}, schema)
        for key, values in columns.items():
            table = table.append_column(key, pa.array(values, pa.float64()))
        self.predictions.append(table)

    def add_timed_run(self, method, epoch_seconds, timing_session="session", **columns):
        run_id = self.add_run(method, stage="timing", role="timed", timing_session=timing_session, **columns)
        for epoch, seconds in enumerate(epoch_seconds, 1):
            phases = {f"{phase}_seconds": fraction * seconds for phase, fraction in PHASE_FRACTIONS.items()}
            self.rows["timings"].append(
                {"run_id": run_id, "epoch": epoch, "device": "cpu", "seconds": seconds} | phases
            )

    def add_splits(self, dataset_id=None, **counts_by_split):
        self.rows["splits"] += [
            {"image": f"{split}/{index}", "split": split, "true_count": count, "dataset_id": dataset_id}
            for split, counts in counts_by_split.items()
            for index, count in enumerate(counts)
        ]

    def set_claims(self, subject, claims, **design):
        """Store the subject and its resolved claims, as the planner does."""
        methods = {row["method"]: row["method"] for row in self.rows["runs"]}
        metrics = self.metadata.get("metrics")
        resolved = resolve_claims(claims, subject=subject, methods=methods, metrics=metrics, **design)
        self.metadata |= {"subject": subject, "claims": resolved}

    def write(self, directory):
        tables = {}
        for name, schema in SCHEMAS.items():
            rows = self.rows[name]
            tables[name] = pa.Table.from_pylist(rows, schema)
            for key in dict.fromkeys(key for row in rows for key in row if key not in schema.names):
                tables[name] = tables[name].append_column(key, pa.array([row.get(key) for row in rows]))
        tables["predictions"] = pa.concat_tables([tables["predictions"], *self.predictions], promote_options="default")
        write_results(StorageDirectory(directory), tables, self.metadata)
        return str(directory)

    def load(self, directory):
        return analysis.load(self.write(directory))


class FullResultsBuilder(ResultsBuilder):
    """Builds all five stages. Each method is less accurate, slower and less robust than the one before it."""

    def __init__(self, image_count=60, seed_count=3, trial_count=12, epoch_count=10, **metadata):
        super().__init__(np.random.default_rng(1).lognormal(5.5, 0.7, image_count).round(), **metadata)
        self.seed_count, self.trial_count, self.epoch_count = seed_count, trial_count, epoch_count
        self.base_errors = self.rng.normal(0, 0.15, image_count) * self.true_counts

    def add_final_run(self, method, seed, scale, **columns):
        rng, truth, size = self.rng, self.true_counts, len(self.images)
        errors = scale * self.base_errors * rng.normal(1, 0.01) + rng.normal(0, 0.01, size) * truth
        points = (truth + errors).clip(0).astype(int)
        metrics = {f"game{level}": np.abs(errors) * (1 + level / 4) for level in (1, 2, 3)}
        metrics |= {"psnr": rng.normal(25 / scale, 1, size), "ssim": rng.uniform(0.5, 0.7, size) / scale}
        metrics |= {f"found_{radius}px": (points.clip(max=truth) * radius / 11).astype(int) for radius in (4, 8)}
        if method == "bm_count":
            columns = PAPER_WEIGHTS | {"statistic_estimated_jitter_pixels": rng.normal(3 * scale, 0.1)} | columns
        metrics["predicted_points"] = points
        run_id = self.add_run(method, seed, errors, metrics, val_mae=40 * scale + rng.normal(), **columns)
        for epoch in range(1, self.epoch_count + 1):
            loss = scale * (40 + 90 / epoch) + rng.normal()
            row = {"run_id": run_id, "epoch": epoch, "val_mae": loss, "loss_count": loss / 3, "loss_total": 2 * loss}
            if method == "bm_count":
                row["loss_shift"] = 8 * scale / columns["method_lam"] + rng.normal(0, 0.1)
            self.rows["history"].append(row)
        return run_id

    def add_search(self, method, trial_count, **columns):
        searched = ["train_lr", *(PAPER_WEIGHTS if method == "bm_count" else ["method_sigma"] * (method != "pixel"))]
        params = [{key: 10 ** self.rng.uniform(-1, 1) for key in searched} for _ in range(trial_count)]
        errors = [40 + 30 * np.log10(row["train_lr"]) ** 2 + 5 * np.log10(row[searched[-1]]) for row in params]
        for trial, (settings, error) in enumerate(zip(params, errors, strict=True)):
            row = columns | settings | {"train_lr": settings["train_lr"] / 1000, "searched": ",".join(searched)}
            row |= {"trial": trial, "chosen": error == min(errors), "epochs_done": self.epoch_count, "val_mae": error}
            status = "completed" if error < 55 or row["chosen"] else "pruned" if error < 68 else "failed"
            self.add_run(method, role="trial", status=status, error="diverged" if status == "failed" else None, **row)
            for seed in (100, 101) if row["chosen"] and row["stage"] == "search" else ():
                self.add_run(method, seed, role="confirm", **row | {"val_mae": error + self.rng.normal()})

    def add_maps(self, run_id, blur):
        for image in self.images[:3]:
            values = self.rng.gamma(0.1 * blur, 1 / blur, 24 * 32) * np.linspace(2, 0, 24 * 32)
            row = {"run_id": run_id, "image": image, "height": 24, "width": 32, "values": values}
            self.rows["maps"].append(row | {"dataset_id": self.defaults.get("dataset_id")})

    def add_stages(
        self, methods=ALL_METHODS, noise=(("jitter", 0.05), ("jitter", 0.15), ("drop", 0.2)), per_noise=False
    ):
        training_counts = self.rng.lognormal(5.5, 0.7, 100).round()
        self.add_splits(self.defaults.get("dataset_id"), train=training_counts, test=self.true_counts)
        self.add_maps("truth", 1)
        for index, method in enumerate(methods):
            for kind, level in (("none", 0.0), *noise):
                tags = {"noise_kind": kind, "noise_level": level}
                if kind == "none" or per_noise:
                    self.add_search(method, self.trial_count, stage="search", **tags)
                tags["tuned_on"] = "this noise" if per_noise and level else "given labels"
                for seed in range(self.seed_count):
                    run_id = self.add_final_run(method, seed, 1 + 0.3 * index + level * (1 + 5 * index), **tags)
                    if (kind, seed) == ("none", 0):
                        self.add_maps(run_id, 2 + 5 * index)
            self.add_timed_run(method, self.rng.normal(1 + index, 0.01, 5))
        for index, variant in enumerate(bm_count_paper.VARIANTS):
            self.add_search("bm_count", 2, stage="ablation", variant=variant)
            for seed in range(self.seed_count):
                self.add_final_run("bm_count", seed, 2 - index / 4, stage="ablation", variant=variant)
        for parameter in PAPER_WEIGHTS:
            for value in (0.5, 1.0, 2.0, 4.0, 8.0):
                tags = {"stage": "sensitivity", "parameter": parameter, parameter: value}
                for seed in range(self.seed_count):
                    self.add_final_run("bm_count", seed, 1 + 0.3 * (value in (0.5, 8.0)), **tags)
        return self


def build_grid_results(maes, **metadata):
    """Return a builder with a cell for each dataset of `maes`, which maps a dataset to each method's MAE."""
    grid = {"dataset": {name: {"data.path": f"/data/{name}"} for name in maes}}
    datasets = {name: {"layout": f"layout {name}", "benchmark": None, "fingerprint": name} for name in maes}
    builder = ResultsBuilder(np.full(20, 500), grid=grid, datasets=datasets, **metadata)
    for dataset, mae_by_method in maes.items():
        builder.defaults = {"grid_dataset": dataset, "dataset_id": dataset}
        builder.add_splits(dataset, train=[500 - len(dataset)], test=builder.true_counts)
        for method, mae in mae_by_method.items():
            builder.add_seeds(method, mae, val_mae=mae)
    return builder


def add_typed_search(builder, method, objective, trial_count=30, **columns):
    """Add a search over an integer, a linear float and a category. `objective` maps the params to a score."""
    space = {
        "side": {"type": "int", "low": 1, "high": 8, "log": False},
        "train.average": {"type": "float", "low": 0, "high": 0.3, "log": False},
        "train.optimiser": {"type": "categorical", "choices": ["adam", "muon", None]},
    }
    rng = builder.rng
    trials = [
        {"side": int(rng.integers(1, 9)), "train.average": rng.uniform(0, 0.3), "train.optimiser": choice}
        for choice in space["train.optimiser"]["choices"] * (trial_count // 3)
    ]
    scores = list(map(objective, trials))
    best = max(scores) if builder.metadata.get("search_metric") == "f1_8px" else min(scores)
    for trial, (params, score) in enumerate(zip(trials, scores, strict=True)):
        tags = {"stage": "search", "role": "trial", "trial": trial, "chosen": score == best, "objective": score}
        builder.add_run(method, search_space=json.dumps(space), params=json.dumps(params), **tags | columns)
    return trials[scores.index(best)]
