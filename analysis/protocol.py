"""Descriptions of a study's set-up and protocol, and the warnings that qualify its results."""

from typing import Any

import pandas as pd

from analysis.aggregation import get_unique_values
from analysis.contrasts import describe_hardware
from analysis.display_names import CLEAN, format_count, format_setting_name, format_setting_value, join_names
from analysis.reference import bm_count_paper, setup_comparison
from analysis.results import Results, cache_per_results
from analysis.run_tags import Role, Stage, Status
from analysis.searches import get_searches

TUNING_NOTES = {
    "given labels": "Settings were tuned on the labels as given.",
    "this noise": "Settings were tuned at each noise level.",
    "untuned": "Settings were not tuned.",
}


def get_setting_values(results: Results, column: str) -> list[Any]:
    """Return the distinct values of a setting in the compare stage, or in all runs if that stage has none."""
    compared = results.get_stage_runs(Stage.COMPARE)
    return get_unique_values(compared if compared.run_id.notna().any() else results.runs, column)


def _format_setting(results: Results, column: str) -> str:
    return " or ".join(map(format_setting_value, get_setting_values(results, column)))


def format_dataset_name(results: Results) -> str:
    """Return the benchmark's name, or a description of other data."""
    if benchmark := results.dataset.get("benchmark"):
        return bm_count_paper.BENCHMARKS.get(benchmark, benchmark)
    if get_setting_values(results, "data_synthetic") and not get_setting_values(results, "data_path"):
        return "synthetic crowds"
    return str(results.dataset.get("layout") or "unnamed data")


def _format_backbone(results: Results) -> str:
    is_frozen = any(get_setting_values(results, "model_frozen"))
    return f"{'frozen ' * is_frozen}{_format_setting(results, 'model_backbone') or 'unnamed'} backbone"


def count_images(results: Results, *splits: str) -> int:
    """Return the number of images in these splits. Under cross-validation, it is the mean over folds."""
    return round(results.splits.split.isin(splits).sum() / results.fold_count)


def get_training_splits(results: Results) -> list[str]:
    """Return the splits that final runs train on."""
    return ["train", "val"] if any(get_setting_values(results, "train_use_validation")) else ["train"]


@cache_per_results
def describe_setup(results: Results) -> str:
    """Return one cell's dataset, backbone, training length and checkpoint selection as a comma-separated phrase."""
    parts = [format_dataset_name(results), _format_backbone(results)]
    if epochs := _format_setting(results, "train_epochs"):
        parts.append("1 epoch" if epochs == "1" else f"{epochs} epochs")
    if selection := get_setting_values(results, "train_select"):
        parts.append("last epoch" if selection == ["last"] else "best epoch on validation")
    if "val" in get_training_splits(results):
        parts.append("trained on the validation images too")
    if results.fold_count > 1:
        parts.append(f"mean of {results.fold_count} folds")
    return ", ".join(parts)


@cache_per_results
def list_differences_from_paper(results: Results) -> list[str]:
    """Return how one cell's set-up and protocol differ from those behind the published figures."""
    setup = setup_comparison.Setup(
        benchmark=results.dataset.get("benchmark"),
        get_values=lambda column: get_setting_values(results, column),
        get_method_values=lambda method, column: get_unique_values(
            results.clean[results.clean.method == method], column
        ),
        training_image_count=count_images(results, *get_training_splits(results)),
        test_image_count=count_images(results, "test"),
        fold_count=results.fold_count,
    )
    return setup_comparison.list_differences(setup)


def describe_validity(results: Results) -> str:
    """Return what the verdicts imply about the paper. It is empty if the study tests none of the paper's claims."""
    if not {claim.statement for claim in results.claims} & {claim.statement for claim in bm_count_paper.CLAIMS}:
        return ""
    if differences := list_differences_from_paper(results):
        return (
            f"This differs from the paper's set-up ({'; '.join(differences)}), "
            "so these verdicts can't confirm or refute the paper's own figures."
        )
    return (
        "The dataset, network, training settings and protocol are the paper's, as far as it and its sources state them."
    )


def describe_published_source(results: Results) -> str:
    """Return the note of a table that shows published figures beside measured ones."""
    note = f"Published: {bm_count_paper.SOURCE}, one run each, not measured here. Ours: {describe_setup(results)}."
    differences = list_differences_from_paper(results)
    return f"{note} Unlike the paper: {'; '.join(differences)}." if differences else note


def describe_tuning(results: Results, rows: pd.DataFrame) -> str:
    """Return on which labels the settings of these final runs were tuned."""
    kinds = get_unique_values(rows, "tuned_on")
    if "this noise" in kinds:  # the clean condition of such a study is tuned on the labels as given
        kinds = [kind for kind in kinds if kind != "given labels"]
    if len(kinds) > 1:
        untuned = map(results.format_method_name, rows.method[rows.tuned_on == "untuned"].unique())
        return f"{TUNING_NOTES[next(kind for kind in kinds if kind != 'untuned')]} Not tuned: {', '.join(untuned)}."
    return TUNING_NOTES.get(kinds[0], "") if kinds else ""


def describe_mixed_hardware(rows: pd.DataFrame) -> str:
    """Return a note if these final runs come from more than one kind of hardware, and otherwise an empty string."""
    completed = rows.loc[rows.status == Status.COMPLETED, ["run_id", "hardware", "device"]].drop_duplicates("run_id")
    counts = describe_hardware(completed).value_counts()
    if len(counts) < 2:
        return ""
    parts = [f"{format_count(count, 'run')} on {hardware}" for hardware, count in counts.items()]
    return f"Means combine runs from different hardware: {join_names(parts)}. The hardware table separates them."


def _describe_search(results: Results) -> str:
    searches = [search for search in get_searches(results) if search.noise == CLEAN]
    if not searches:
        return "Hyperparameters were not tuned."
    counts = sorted({len(search.trials) for search in searches})
    metric = results.metrics[results.search_metric].display_name
    images = format_count(count_images(results, "val"), "validation image")
    is_per_noise = "this noise" in get_unique_values(results.runs, "tuned_on")
    return (
        f"Each method's hyperparameters were chosen by {metric} on {images}, "
        f"with {' or '.join(map(str, counts))} trials{' in each fold' * (results.fold_count > 1)}"
        f"{' at each noise level' if is_per_noise else ' on the labels as given'}. "
        "No test image was used for this choice."
    )


def describe_protocol(results: Results) -> str:
    """Return a paragraph for a paper's experiments section that states one cell's protocol."""
    compared = results.get_stage_runs(Stage.COMPARE)
    training_count = count_images(results, *get_training_splits(results))
    methods = join_names(map(results.format_method_name, results.methods))
    split = f"{training_count:,} training and {count_images(results, 'test'):,} test images"
    if results.fold_count > 1:
        split = f"{results.fold_count}-fold cross-validation, averaged over the folds, with {split} in a fold"
    training = [
        template.format(value)
        for column, template in (
            ("train_epochs", "{} epochs"),
            ("train_optimiser", "the {} optimizer"),
            ("train_schedule", "a {} learning-rate schedule"),
            ("train_batch_size", "batches of {}"),
            ("train_crop", "crops of {} pixels"),
        )
        if (value := _format_setting(results, column).replace("_", "-"))
    ]
    is_last = get_setting_values(results, "train_select") != ["best"]
    sentences = [
        f"We evaluate {methods} on {format_dataset_name(results)}, using {split}.",
        f"All methods use {join_names([f'a {_format_backbone(results)}', *training])}.",
        f"We test the weights of the {'last epoch' if is_last else 'epoch with the lowest validation MAE'}.",
        _describe_search(results),
    ]
    if noise := [label for label in results.noise_conditions if label != CLEAN]:
        sentences.append(
            f"Noise ({join_names(noise)}) is added to the training and validation labels, never to test labels."
        )
    if seed_count := compared.seed.nunique():
        rule = ", a number chosen from the width of the intervals alone" if results.has_adaptive_seeds else ""
        sentences += [
            f"Each configuration is trained with {format_count(seed_count, 'seed')}{rule}; one seed gives every method "
            "the same label noise and crops.",
            "Tables give the mean ± standard deviation over seeds. Differences have 95% paired t intervals over seeds, "
            "with Holm's correction within each claim.",
        ]
    if failed_count := compared.run_id[compared.status == Status.FAILED].nunique():
        sentences.append(
            f"{failed_count} of {len(compared)} runs failed; they are in no mean, and a method with a failed seed is "
            "never reported as better."
        )
    if hardware := sorted(describe_hardware(compared).dropna().unique()):
        sentences.append(f"Training ran on {join_names(hardware)}.")
    return " ".join(sentences)


def collect_warnings(results: Results) -> list[str]:
    """Return what a reader must know before relying on any table of a study."""
    runs, warnings = results.runs, []
    distinct = runs[runs.run_id.isna() | ~runs.run_id.duplicated()]
    if open_count := int(distinct.status.isin([Status.PENDING, Status.RUNNING]).sum()):
        warnings.append(f"The study is unfinished: {open_count} of {len(distinct)} runs are pending or running.")
    elif not results.about.get("finished", True):
        warnings.append("The study is unfinished.")
    is_failed = (runs.status == Status.FAILED) & ~runs.role.isin([Role.TRIAL, Role.CONFIRM])
    if failed_count := runs.run_id[is_failed].nunique():
        warnings.append(
            f"{format_count(failed_count, 'run')} failed outside the search. A failed run is in no mean, and "
            "its method cannot win that comparison."
        )
    seed_count = results.scores.seed[results.scores.mae.notna()].nunique()
    if seed_count == 1:
        warnings.append("One seed gives no intervals, since it cannot show how results vary between seeds.")
    elif seed_count == 2:
        warnings.append("Two seeds give very wide intervals. Use five or more.")
    for label, cell in results.cells.items():
        if note := describe_mixed_hardware(cell.scores):
            warnings.append(f"{label}: {note}" if label else note)
    return warnings


def describe_search_limits(results: Results) -> str:
    """Return a note that names each chosen value at the edge of its search range, or an empty string."""
    limited: dict[str, dict[str, None]] = {}
    for cell in results.cells.values():
        for search in get_searches(cell):
            for column, edge in search.get_edges().items():
                limited.setdefault(search.method, {})[f"{format_setting_name(column)} {edge}"] = None
    parts = [f"{results.format_method_name(method)} ({', '.join(edges)})" for method, edges in limited.items()]
    return f"A chosen value is at the edge of its search range for {join_names(parts)}." if parts else ""
