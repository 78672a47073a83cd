"""Simulated studies with a known truth. Run as a module, this prints the tables of docs/statistics.md."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import stats

from analysis.statistics import (
    ADAPTIVE_ERROR_RATE,
    Skew,
    apply_holm_correction,
    choose_seed_count,
    estimate_mean,
    over_seeds_and_images,
)

IMAGE_COUNT = 182
# True counts are as skewed as ShanghaiTech A's, and errors are proportional to them.
LOG_COUNT_MEAN, LOG_COUNT_DEVIATION = 5.8, 0.7
SHARED_DEVIATION = 0.15  # of the relative error that all methods make on an image
BASELINE_COUNT = 2  # the size of a claim's family, as in the paper's claims
FORMER_FAMILY_SIZE = 10  # version 0.1 corrected for all of the paper's comparisons at once
BOOTSTRAP_RESAMPLE_COUNT = 400


@dataclass(frozen=True)
class Regime:
    """Standard deviations of a method's own relative error, and the probability that a run fails."""

    by_image: float
    by_seed: float
    by_both: float
    failure_rate: float = 0.0
    baseline: "Regime | None" = None  # if it differs from the subject's


REGIMES = {
    "mixed": Regime(0.06, 0.04, 0.06),
    "images dominate": Regime(0.10, 0.005, 0.02),
    "noise dominates": Regime(0.0, 0.0, 0.12),
    "skewed seeds": Regime(0.0, 0.10, 0.03),
    "skewed and failing seeds": Regime(0.0, 0.10, 0.03, failure_rate=0.15),
}
# Equal MAE, but only the subject's seeds are skewed. No interval here has its nominal coverage.
ONE_SIDED_SKEW = Regime(0.0, 0.10, 0.03, baseline=Regime(0.0, 0.0, math.hypot(0.10, 0.03)))

_FOLDED_GRID = np.linspace(0, 60, 6001)
_FOLDED_MEANS = stats.foldnorm.mean(_FOLDED_GRID)  # E|x + a standard normal|; SciPy's is too slow to call each time


@dataclass(frozen=True)
class Draw:
    """One study of a subject and its baselines, which all have the same MAE on new images."""

    errors: np.ndarray  # absolute, (methods, seeds, images); NaN for a failed run
    test_set_maes: np.ndarray  # (methods,) the expectation over seeds on these images
    population_mae: float


def draw_study(regime, seed_count, rng):
    counts = rng.lognormal(LOG_COUNT_MEAN, LOG_COUNT_DEVIATION, IMAGE_COUNT)
    shared = rng.normal(0, SHARED_DEVIATION, IMAGE_COUNT)
    errors, test_set_maes = [], []
    for method in [regime, *[regime.baseline or regime] * BASELINE_COUNT]:
        bias = shared + rng.normal(0, method.by_image, IMAGE_COUNT)
        variation = rng.normal(0, method.by_seed, (seed_count, 1)) + rng.normal(
            0, method.by_both, (seed_count, IMAGE_COUNT)
        )
        errors.append(counts * np.abs(bias + variation))
        errors[-1][rng.random(seed_count) < regime.failure_rate] = np.nan
        deviation = math.hypot(method.by_seed, method.by_both)
        test_set_maes.append(
            np.mean(counts * deviation * np.interp(abs(bias / deviation), _FOLDED_GRID, _FOLDED_MEANS))
        )
    deviation = math.hypot(SHARED_DEVIATION, regime.by_image, regime.by_seed, regime.by_both)
    population_mae = math.exp(LOG_COUNT_MEAN + LOG_COUNT_DEVIATION**2 / 2) * deviation * math.sqrt(2 / math.pi)
    return Draw(np.array(errors), np.array(test_set_maes), population_mae)


def drop_failed_seeds(table):
    return table[np.isfinite(table[:, 0])]


def is_covered(low, high, truth):
    """Return whether the interval holds the truth, or NaN if there is no interval."""
    return math.nan if math.isnan(low) else float(low <= truth <= high)


def measure_errors(draw, error_rate=0.05):
    """Return whether each interval covers its truth, and whether a claim's family has a false finding."""
    subject, *baselines = draw.errors
    truths = draw.test_set_maes[0] - draw.test_set_maes[1:]
    cell = estimate_mean(subject.mean(axis=1), error_rate, Skew.HIGH)
    population = replace(over_seeds_and_images(drop_failed_seeds(subject)), error_rate=error_rate, skew=Skew.HIGH)
    outcomes = {
        "cell": is_covered(cell.low, cell.high, draw.test_set_maes[0]),
        "MAE on new images": is_covered(*population.get_log_scale_interval(), draw.population_mae),
    }
    # Each difference is centered on its truth, so that any finding is false.
    families = {
        "test_set": [
            estimate_mean((subject - other).mean(axis=1) - truth)
            for other, truth in zip(baselines, truths, strict=True)
        ],
        "new_images": [over_seeds_and_images(drop_failed_seeds(subject - other)) for other in baselines],
    }
    for scope, family in families.items():
        single = replace(family[0], error_rate=error_rate)
        outcomes[scope] = is_covered(single.low, single.high, 0)
        outcomes[f"{scope} family-wise error"] = any(
            estimate.is_decided() for estimate in apply_holm_correction(family, error_rate)
        )
    return outcomes


def average(outcomes):
    return {key: float(np.nanmean([row[key] for row in outcomes])) for key in outcomes[0]}


def simulate_fixed_seeds(regime, seed_count, study_count):
    rng = np.random.default_rng(seed_count)
    return average([measure_errors(draw_study(regime, seed_count, rng)) for _ in range(study_count)])


def simulate_adaptive_seeds(regime, study_count, target_seed_count, minimum=3, maximum=20):
    """Apply the adaptive rule, with a `half_width` that a typical study reaches at about `target_seed_count`."""
    rng = np.random.default_rng(target_seed_count)

    def get_differences(draw):
        return (draw.errors[0] - draw.errors[1:]).mean(axis=2)

    pilot = [get_differences(draw_study(regime, target_seed_count, rng))[0] for _ in range(200)]
    half_width = np.nanmedian(
        [estimate_mean(values, ADAPTIVE_ERROR_RATE / BASELINE_COUNT).half_width for values in pilot]
    )
    outcomes = []
    for _ in range(study_count):
        draw = draw_study(regime, maximum, rng)
        seed_count = choose_seed_count([get_differences(draw)], minimum, maximum, half_width)
        outcome = measure_errors(replace(draw, errors=draw.errors[:, :seed_count]), ADAPTIVE_ERROR_RATE)
        outcomes.append(outcome | {"seeds": seed_count})
    return average(outcomes)


def compute_former_upper_bound(differences):
    """Return the upper bound of version 0.1: a critical value for each variance, and Bonferroni's correction."""
    estimate = over_seeds_and_images(differences)
    counts = np.array([estimate.seed_count, IMAGE_COUNT])
    variances = np.array([estimate.seed_variance, estimate.image_variance]) / counts
    return estimate.mean + math.sqrt(stats.t.isf(0.025 / FORMER_FAMILY_SIZE, counts - 1) ** 2 @ variances)


def simulate_power(regime, study_count, former_powers=(0.1, 0.2, 0.3, 0.39), seed_count=5):
    """Return, for each power of version 0.1, the power on this test set at the same gain over every baseline."""
    rng, former_bounds, families = np.random.default_rng(0), [], []
    for _ in range(study_count):
        draw = draw_study(regime, seed_count, rng)
        differences = draw.errors[0] - draw.errors[1:] - (draw.test_set_maes[0] - draw.test_set_maes[1:])[:, None, None]
        former_bounds.append(compute_former_upper_bound(differences[0]))
        families.append([estimate_mean(table.mean(axis=1)) for table in differences])
    powers = {}
    for former_power in former_powers:
        gain = np.quantile(former_bounds, former_power)
        shifted = ([replace(estimate, mean=estimate.mean - gain) for estimate in family] for family in families)
        powers[former_power] = float(np.mean([apply_holm_correction(family)[0].high < 0 for family in shifted]))
    return powers


def simulate_bootstrap(regime, seed_count, study_count):
    """Return the coverage of rliable's stratified percentile bootstrap, on the draws of `simulate_fixed_seeds`.

    The bootstrap resamples runs within each task. A task is either the whole test set, or one image.
    """
    rng, resampling_rng, outcomes = np.random.default_rng(seed_count), np.random.default_rng(0), []
    for _ in range(study_count):
        draw = draw_study(regime, seed_count, rng)
        truth, outcome = draw.test_set_maes[0] - draw.test_set_maes[1], {}
        for name, tables in (
            ("one task", draw.errors[:2].mean(axis=2, keepdims=True)),
            ("image tasks", draw.errors[:2]),
        ):
            means = []
            for table in map(drop_failed_seeds, tables):
                if len(table) > 1:
                    rows = resampling_rng.integers(
                        len(table), size=(BOOTSTRAP_RESAMPLE_COUNT, *table.shape), dtype=np.int16
                    )
                    means.append(table[rows, np.arange(table.shape[1])].mean(axis=(1, 2)))
            bounds = np.quantile(means[0] - means[1], [0.025, 0.975]) if len(means) == 2 else [math.nan] * 2
            outcome[name] = is_covered(*bounds, truth)
        outcomes.append(outcome)
    return average(outcomes)


def print_table(title, rows):
    """Print Markdown. `rows` maps a label to a list of dicts, whose values for one key share a cell."""
    keys = list(next(iter(rows.values()))[0])
    print(f"\n{title}\n\n| regime | {' | '.join(map(str, keys))} |\n|{'---|' * (len(keys) + 1)}")
    for label, results in rows.items():
        cells = (" / ".join(f"{row[key] * (1 if key == 'seeds' else 100):.1f}" for row in results) for key in keys)
        print(f"| {label} | {' | '.join(cells)} |", flush=True)


def main(study_count=4000):
    regimes, seed_counts = REGIMES | {"one side skewed": ONE_SIDED_SKEW}, (3, 5, 10)
    print_table(
        "3 / 5 / 10 seeds",
        {
            name: [simulate_fixed_seeds(regime, count, study_count) for count in seed_counts]
            for name, regime in regimes.items()
        },
    )
    print_table(
        "Adaptive, with a half_width for about 4 / 10 seeds",
        {
            name: [simulate_adaptive_seeds(regime, study_count, count) for count in (4, 10)]
            for name, regime in regimes.items()
        },
    )
    print_table(
        "Power at five seeds, by the power of version 0.1",
        {name: [simulate_power(regime, study_count)] for name, regime in REGIMES.items() if not regime.failure_rate},
    )
    print_table(
        "Stratified bootstrap, 3 / 5 / 10 seeds",
        {
            name: [simulate_bootstrap(regime, count, study_count // 8) for count in seed_counts]
            for name, regime in regimes.items()
        },
    )


if __name__ == "__main__":
    main()
