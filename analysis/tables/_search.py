"""The results of the hyperparameter searches."""

from typing import Any

import pandas as pd

from analysis.aggregation import estimate_to_columns
from analysis.display_names import format_setting_name, format_setting_value
from analysis.results import Results
from analysis.run_tags import Status, get_setting_column
from analysis.searches import MIN_R_SQUARED, SearchResults, get_all_searches, get_clean_searches
from analysis.statistics import estimate_mean
from analysis.tables._common import METHOD, NOISE, SEEDS, build_metric_column, for_each_cell
from analysis.tables.table import Column, Table


@for_each_cell
def chosen_settings(results: Results) -> Table:
    """Return each search's chosen settings and validation score, and which values are at the edge of their range."""
    objective = build_metric_column(results, results.search_metric)
    columns = [
        *(METHOD, Column("variant", "Variant"), NOISE, Column("fold", "Fold", ".0f")),
        Column("settings", "Chosen settings", is_prose=True),
        Column("at_edge", "At the edge of its range", is_prose=True),
        Column("objective", f"Validation {objective.heading}", objective.format),
        *(SEEDS, *(Column(key, key.capitalize(), ".0f") for key in ("trials", "pruned", "failed"))),
    ]
    note = (
        "The validation score is the mean ± standard deviation of the chosen trial's repeats on new seeds, or else the "
        "trial's own. Both took part in the choice, so both are optimistic. Validation labels include the noise. "
        "Diverged trials count as failed. For a value at the edge of its range, a wider range may hold a better one."
    )
    frame = pd.DataFrame(map(_build_record, get_all_searches(results)))
    return Table("chosen_settings", "Settings that the searches chose", frame, columns, [note])


def _build_record(search: SearchResults) -> dict[str, Any]:
    evidence, statuses = search.chosen_evidence, search.trials.status
    values = {get_setting_column(key): value for key, value in search.best_params.items()}
    settings = [f"{format_setting_name(column)} = {format_setting_value(value)}" for column, value in values.items()]
    return {
        "method": search.method,
        "variant": search.variant,
        "noise_kind": search.rows.noise_kind.iloc[0],
        "noise_level": search.rows.noise_level.iloc[0],
        "noise": search.noise,
        "fold": search.fold,
        "settings": ", ".join(settings) or "none chosen",
        "at_edge": ", ".join(f"{format_setting_name(column)} ({edge})" for column, edge in search.get_edges().items()),
        **values,
        **estimate_to_columns("val_mae", estimate_mean(evidence.val_mae)),
        **estimate_to_columns("objective", estimate_mean(evidence.objective)),
        "seeds": int(evidence.objective.count()),
        "trials": len(statuses),
        "pruned": int((statuses == Status.PRUNED).sum()),
        "failed": int((statuses == Status.FAILED).sum()),
    }


@for_each_cell
def importance(results: Results) -> Table:
    """Return the fraction of the variance in each search's trial ranks that each setting explains."""
    records, unfitted = [], []
    for search in get_clean_searches(results):
        if (surrogate := search.surrogate) is None:
            unfitted.append(results.format_method_name(search.method))
            continue
        for key, fraction in zip(surrogate.params, surrogate.fit.compute_importances(), strict=True):
            column = get_setting_column(key)
            records.append(
                {"method": search.method, "parameter": column, "setting": format_setting_name(column)}
                | {"importance": fraction, "trials": len(surrogate.trials), "explained": surrogate.fit.loo_r_squared}
            )
    columns = [METHOD, Column("setting", "Setting"), Column("importance", "Importance", ".0%")]
    columns += [Column("trials", "Trials", ".0f"), Column("explained", "Fit, R²", ".2f")]
    note = (
        "Each setting's fraction of the variance of a Gaussian process through the trials' ranks, on clean labels"
        f"{' in the first fold' * (results.fold_count > 1)}. The rest is interaction. R² is leave-one-out: below about "
        f"0.5 the fractions are unreliable, and below {MIN_R_SQUARED} no figure shows the fit."
    )
    if unfitted:
        note += f" Too few trials for a fit: {', '.join(unfitted)}."
    return Table("importance", "Importance of each searched setting", pd.DataFrame(records), columns, [note])
