"""The search against random search and against Ray Tune's `OptunaSearch` with ASHA, on a table of real runs.

The table holds the validation curves of quasi-random configs, each with four seeds. A simulated run takes the curve of
the nearest config. One seed serves a search's trials, two its confirmations, and the fourth scores its winner.
"""

import argparse
import itertools
import json
import logging
import math
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import optuna
from scipy import stats

from study.config.loader import load_study
from study.config.overrides import apply_overrides, get_run_value
from study.planning.hyperparameter_search import SEARCH_SEED_OFFSET, SEEDS_PER_SEARCH
from study.planning.variants import build_method_variants
from tests.study.simulation import build_plan, complete_plan

SEED_COUNT = 4
SEED_ORDERS = list(itertools.permutations(range(SEED_COUNT)))
TRIAL_COUNTS = (5, 10, 20)
CONFIGURATIONS = {
    "default": {},
    "no confirmation": {"finalists": 1},
    "asha": {"scheduler": "asha"},
    "asha, no confirmation": {"scheduler": "asha", "finalists": 1},
    "median": {"scheduler": "median"},
    "qmc": {"sampler": "qmc"},
    "random, no stopping": {"sampler": "random", "scheduler": "none", "finalists": 1},
}


def train_curve(config):
    """Return the validation MAE by epoch, which is empty for a run that diverges."""
    import torch

    from trainable import fit

    torch.set_num_threads(1)
    result = fit(config, "cpu")
    return {row["epoch"]: row["val_mae"] for row in result.history if "val_mae" in row and not result.error}


class RunTable:
    """Validation curves of one method's configs. Missing ones are trained, and appended to the file `path`."""

    def __init__(self, study, path, config_count, worker_count):
        (method,) = build_method_variants(study).values()
        self.space, self.train = method.build_search_space(), study.train
        self.initial_params = {key: get_run_value(method.config, key) for key in self.space}
        self.log_bounds = np.log([(distribution.low, distribution.high) for distribution in self.space.values()]).T
        sobol_points = stats.qmc.Sobol(len(self.space), seed=0).random(config_count)
        self.points = np.vstack([self.normalize(self.initial_params), sobol_points[:-1]])

        base_config = replace(method.config, test=False, train=replace(method.config.train, use_validation=False))
        values = np.exp(self.log_bounds[0] + self.points * np.diff(self.log_bounds, axis=0)).tolist()
        configs = [
            replace(apply_overrides(base_config, dict(zip(self.space, row, strict=True))), seed=seed)
            for row in values
            for seed in range(SEED_COUNT)
        ]
        stored_count = len(path.read_text().splitlines()) if path.exists() else 0
        with ProcessPoolExecutor(worker_count) as pool, path.open("a") as file:
            for curve in pool.map(train_curve, configs[stored_count:]):
                print(json.dumps(curve), file=file, flush=True)
        self.curves = [
            {int(epoch): mae for epoch, mae in json.loads(line).items()} for line in path.read_text().splitlines()
        ]

    def normalize(self, params):
        return (np.log([params[key] for key in self.space]) - self.log_bounds[0]) / np.diff(self.log_bounds, axis=0)[0]

    def get_curve(self, params, seed):
        return self.curves[np.square(self.points - self.normalize(params)).sum(axis=1).argmin() * SEED_COUNT + seed]

    def get_final_mae(self, params, seed):
        """A diverged run counts as the table's worst."""
        worst_mae = max(curve[self.train.epochs] for curve in self.curves if curve)
        return self.get_curve(params, seed).get(self.train.epochs, worst_mae)


def run_own_search(table, study, options, search_seed):
    """Return the chosen params, and the epochs that the search trained."""
    seeds, epoch_counts = SEED_ORDERS[search_seed % len(SEED_ORDERS)], []

    def look_up_record(config):
        params = {key: get_run_value(config, key) for key in table.space}
        curve = table.get_curve(params, seeds[(config.seed - SEARCH_SEED_OFFSET) % SEEDS_PER_SEARCH])
        thresholds = dict(config.stop_above)
        last_epoch = next((e for e, mae in curve.items() if mae > thresholds.get(e, math.inf)), config.train.epochs)
        epoch_counts.append(last_epoch)
        status = "failed" if not curve else "completed" if last_epoch == config.train.epochs else "pruned"
        history = [{"epoch": epoch, "val_mae": mae} for epoch, mae in curve.items() if epoch <= last_epoch]
        return {"status": status, "val_mae": curve.get(last_epoch), "history": history}

    with tempfile.TemporaryDirectory() as directory:
        search_config = replace(study.search, **options, seed=search_seed)
        complete_plan(plan := build_plan(directory, replace(study, search=search_config)), look_up_record)
    return plan.list_searches()[0].best_params or table.initial_params, sum(epoch_counts)


def run_stock_search(table, trial_count, search_seed):
    """As `run_own_search`, for Tune's searcher and scheduler at their defaults, from the same first trial."""
    from ray import tune
    from ray.tune.schedulers import ASHAScheduler
    from ray.tune.search.optuna import OptunaSearch

    space = {key: tune.loguniform(distribution.low, distribution.high) for key, distribution in table.space.items()}
    searcher = OptunaSearch(space, "val_mae", "min", points_to_evaluate=[table.initial_params], seed=search_seed)
    scheduler = ASHAScheduler(
        metric="val_mae", mode="min", max_t=math.ceil(table.train.epochs / table.train.validate_every)
    )
    results = []
    for trial_id in map(str, range(trial_count)):
        params = searcher.suggest(trial_id)
        scheduler.on_trial_add(None, trial := SimpleNamespace(trial_id=trial_id))
        curve = table.get_curve(params, SEED_ORDERS[search_seed % len(SEED_ORDERS)][0]) or {
            table.train.epochs: math.inf
        }
        for iteration, (epoch, mae) in enumerate(curve.items(), 1):
            result = {"training_iteration": iteration, "epoch": epoch, "val_mae": mae}
            if scheduler.on_trial_result(None, trial, result) == "STOP":
                break
            searcher.on_trial_result(trial_id, result)
        searcher.on_trial_complete(trial_id, result)
        results.append((result, params))
    return min(results, key=lambda item: item[0]["val_mae"])[1], sum(result["epoch"] for result, _ in results)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", help="a preset or a study file")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--table", type=Path, required=True, help="the file of curves; an existing one is continued")
    parser.add_argument("--configs", type=int, default=64)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--search-seeds", type=int, default=len(SEED_ORDERS))
    arguments = parser.parse_args()
    overrides = ["methods=bm_count", "stages=search", "claims=[]", "search.finalists=3", "search.finalist_seeds=2"]
    study = load_study(arguments.study, [*overrides, *arguments.set])
    table = RunTable(study, arguments.table, arguments.configs, arguments.workers)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    logging.disable(logging.WARNING)

    def print_row(name, trial_count, outcomes):
        held_out_seeds = (SEED_ORDERS[seed % len(SEED_ORDERS)][-1] for seed in range(len(outcomes)))
        maes = [table.get_final_mae(params, seed) for (params, _), seed in zip(outcomes, held_out_seeds, strict=True)]
        epochs = np.mean([epoch_count for _, epoch_count in outcomes])
        print(f"{name:28}{trial_count:7}{epochs:8.0f}{np.mean(maes):9.2f} ± {stats.sem(maes):.2f}", flush=True)

    seeds = range(arguments.search_seeds)
    print(f"{'search':28}{'trials':>7}{'epochs':>8}   MAE on a fresh seed ± standard error")
    print_row("no search", 0, [(table.initial_params, 0) for _ in seeds])
    for trial_count in TRIAL_COUNTS:
        print_row("OptunaSearch with ASHA", trial_count, [run_stock_search(table, trial_count, seed) for seed in seeds])
    for (name, options), trial_count in itertools.product(CONFIGURATIONS.items(), TRIAL_COUNTS):
        print_row(
            name, trial_count, [run_own_search(table, study, options | {"trials": trial_count}, s) for s in seeds]
        )


if __name__ == "__main__":
    main()
