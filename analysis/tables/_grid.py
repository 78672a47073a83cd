"""Methods × the cells of a grid. Only ranks are averaged across cells."""

import pandas as pd

from analysis.aggregation import ESTIMATE_SUFFIXES
from analysis.display_names import CLEAN
from analysis.results import Results
from analysis.tables._accuracy import summarize_clean_runs
from analysis.tables._common import METHOD, RANK_NOTE, build_metric_column, get_table_name
from analysis.tables.table import Column, Table


def grid(results: Results, metric: str = "mae") -> Table:
    """Return one metric on clean labels for methods × grid cells, with each method's average rank."""
    parts, ranks, columns, seed_counts = [], {}, [METHOD], set()
    for label, cell in results.cells.items():
        if not label or CLEAN not in cell.noise_conditions:
            continue
        frame = summarize_clean_runs(cell, [metric]).set_index("method")
        key = f"cell {label}"
        names = {metric + suffix: key + suffix for suffix in (*ESTIMATE_SUFFIXES, "_rank")}
        parts.append(frame[list(names)].rename(columns=names))
        columns.append(Column(key, label, build_metric_column(cell, metric).format))
        seed_counts |= set(frame.planned)
        is_complete = frame.seeds == frame.planned
        costs = -frame[metric] if results.metrics[metric].higher_is_better else frame[metric]
        if is_complete.any():
            ranks[label] = costs.where(is_complete).rank(na_option="bottom")
    title = f"Test {results.metrics[metric].heading} in each cell of the grid, trained on clean labels"
    if not parts:
        return Table(get_table_name("grid", metric), title, pd.DataFrame())
    frame = pd.concat(parts, axis=1).assign(metric=metric, seeds=max(seed_counts))
    frame["average_rank"] = pd.DataFrame(ranks).mean(axis=1, skipna=False)
    note = (
        f"Mean ± standard deviation over seeds, on each cell's own test set. {RANK_NOTE} The average rank is over "
        "cells; in a cell, a method with a failed or unfinished seed ranks last."
    )
    columns.append(Column("average_rank", "Average rank", ".2f"))
    frame = frame.rename_axis("method").reset_index()
    return Table(get_table_name("grid", metric), title, frame, columns, [note], results.display_names)
