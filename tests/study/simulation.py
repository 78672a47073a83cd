"""Studies in which a formula replaces training."""

import math
import random
from collections import defaultdict

from study.config.loader import load_study
from study.planning.design import build_design
from study.planning.plan import Plan
from study.planning.run_tracker import InputFingerprints, RunTracker
from trainable.storage.hashing import compute_hash
from trainable.storage.run_store import RunStore

BASE_STUDY = {
    "data": {"synthetic": 40},
    "model": {"backbone": "small", "weights": "random", "head": "light", "width": 32},
    "train": {"epochs": 18, "lr": 0.005, "batch_size": 8, "crop": 64, "validate_every": 3},
    "methods": ["bm_count", "pixel"],
    "seeds": 2,
    "noise": {"jitter": 0.1},
    "search": {"trials": 8, "finalists": 3, "finalist_seeds": 2, "lr_span": 3},
    "ablation": {"trials": 2},
    "sensitivity": {"lam": [1, 2, 4], "alpha": [0.5], "beta": [0.3]},
}


class SimulatedCrashError(Exception):
    """Raised by an objective for a run that crashes."""


class _DatasetFingerprints(dict):
    def __init__(self, content):
        self.content = content

    def __missing__(self, data):
        return self.setdefault(data, compute_hash(self.content, data.synthetic, data.fold))


def quadratic_objective(config):
    """Return a validation MAE that is lowest at a learning rate of 0.003 and, for BM-Count, a λ of 1."""
    return 10 + math.log(config.train.lr / 0.003) ** 2 + math.log(config.settings.get("lam", 1)) ** 2


def build_record(config, final_mae):
    """Return the record of a run whose validation MAE falls linearly to `final_mae`, or that diverges for None."""
    if final_mae is None:
        return {"status": "failed", "error": "NaN", "history": []}
    history, train = [], config.train
    for epoch in [*range(train.validate_every, train.epochs, train.validate_every), train.epochs]:
        history.append({"epoch": epoch, "val_mae": final_mae + train.epochs - epoch})
        if history[-1]["val_mae"] > dict(config.stop_above).get(epoch, math.inf):
            return {"status": "pruned", "val_mae": history[-1]["val_mae"], "history": history}
    predictions = [
        {"split": "test", "image": f"{config.data.fold}-{index}", "true_count": 99, "predicted_count": 99 + final_mae}
        for index in range(3 * config.test)
    ]
    return {"status": "completed", "val_mae": final_mae, "history": history, "predictions": predictions}


def build_plan(directory, study, dataset_content="data"):
    design = build_design(study).expand_folds(lambda data: round(1 / data.test_share))
    fingerprints = InputFingerprints(_DatasetFingerprints(dataset_content), defaultdict(str))
    return Plan(design, RunTracker(RunStore(directory), fingerprints, design.objective.metric), "hardware")


def complete_plan(plan, train, order_seed=0, max_run_count=math.inf):
    """Store `train(config)` as the record of each run, in a random order. Return the IDs of those runs."""
    tracker, trained_ids, rng = plan.tracker, [], random.Random(order_seed)
    while tracker.pending_run_ids and len(trained_ids) < max_run_count:
        tracker.pending_run_ids.rotate(rng.randrange(len(tracker.pending_run_ids)))
        trained_ids.append(run_id := tracker.pending_run_ids.popleft())
        try:
            tracker.store.write_record(run_id, train(tracker.requests[run_id].config))
            tracker.mark_finished(run_id)
        except SimulatedCrashError:
            tracker.mark_crashed(run_id, "crash")
        plan.schedule_ready_runs()
    return trained_ids


def simulate_study(directory, *overrides, objective=quadratic_objective, dataset_content="data", **options):
    """Return the final plan of `BASE_STUDY` with `overrides`, and the IDs of the runs that were trained."""
    plan = build_plan(directory, load_study(BASE_STUDY, overrides), dataset_content)
    return plan, complete_plan(plan, lambda config: build_record(config, objective(config)), **options)


def select_runs(plan, method="bm_count", **columns):
    """Return the planned runs of `method` that have these values in `runs.parquet`."""
    columns["method"] = method
    return [run for run in plan.iter_planned_runs() if columns.items() <= run.to_row().items()]
