"""Columns, notes and construction steps that several tables share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import wraps
from typing import Concatenate

import pandas as pd

from analysis import aggregation, protocol
from analysis.comparisons import rank_quantities
from analysis.contrasts import Quantity
from analysis.display_names import build_file_stems
from analysis.reference.bm_count_paper import PublishedMetrics
from analysis.results import Results
from analysis.statistics import Skew
from analysis.tables.table import TIED_MARK, Column, Table

NOISE_KEYS = ["noise_kind", "noise_level", "noise"]

CELL = Column("cell", "Cell", is_prose=True)
METHOD = Column("method", "Method")
NOISE = Column("noise", "Noise")
SEEDS = Column("seeds", "Seeds", ".0f")
PUBLISHED_MAE = Column("published_mae", "Published MAE", ".1f")
PUBLISHED_RMSE = Column("published_rmse", "Published RMSE", ".1f")

RANK_NOTE = f"Bold: best. {TIED_MARK}: not distinguishable from it (paired t test, Holm's correction)."

type TableFunction[**P] = Callable[Concatenate[Results, P], Table]


def for_each_cell[**P](build_table: TableFunction[P]) -> TableFunction[P]:
    """Make a table function work on a grid: it is called for each cell, and the rows are stacked under cell labels."""

    @wraps(build_table)
    def build_stacked_table(results: Results, /, *args: P.args, **kwargs: P.kwargs) -> Table:
        tables = {label: build_table(cell, *args, **kwargs) for label, cell in results.cells.items()}
        table = next(iter(tables.values()))
        tables = {label: cell_table for label, cell_table in tables.items() if label and not cell_table.empty}
        if tables:
            grid_columns = list(results.grid_columns.values())
            frames = []
            for label, cell_table in tables.items():
                labels = {"cell": label} | results.cells[label].runs[grid_columns].iloc[0].to_dict()
                frames.append(pd.concat([pd.DataFrame(labels, cell_table.frame.index), cell_table.frame], axis=1))
            columns = {column.key: column for cell_table in tables.values() for column in cell_table.columns}
            frame = pd.concat(frames, ignore_index=True)
            table = replace(
                table,
                frame=frame,
                columns=[*[CELL] * (len(results.cells) > 1), *columns.values()],
                notes=_merge_notes(tables),
            )
        return replace(table, display_names=results.display_names)

    return build_stacked_table


def _merge_notes(tables: Mapping[str, Table]) -> list[str]:
    """Return each note once, with the labels of its cells unless all cells have it."""
    labels_by_note: dict[str, list[str]] = {}
    for label, table in tables.items():
        for note in table.footnotes:
            labels_by_note.setdefault(note, []).append(label)
    return [
        note if len(labels) == len(tables) else f"{'; '.join(labels)}: {note}"
        for note, labels in labels_by_note.items()
    ]


def get_table_name(name: str, metric: str) -> str:
    """Return the file stem of a table for one metric. MAE's has no suffix."""
    return name if metric == "mae" else f"{name}_{build_file_stems([metric])[0]}"


def build_metric_column(results: Results, metric: str) -> Column:
    """Return the column of a test metric. One without a direction is shown with its sign."""
    definition = results.metrics[metric]
    decimals = definition.get_decimals(results.scores[metric].abs().median())
    return Column(metric, definition.heading, f"{'+' * (definition.higher_is_better is None)}.{decimals}f")


def get_skew(results: Results, metric: str) -> Skew:
    """Return the side of a metric's bad runs. Other quantities have no such side."""
    if metric not in results.metrics or results.metrics[metric].higher_is_better is None:
        return Skew.NONE
    return Skew.LOW if results.metrics[metric].higher_is_better else Skew.HIGH


def summarize_runs(
    results: Results, rows: pd.DataFrame, by: Sequence[str], keys: Sequence[str], metric: str | None = None
) -> pd.DataFrame:
    """Return each group's estimates over seeds, after averaging folds. With `metric`, every key is that metric."""
    rows = aggregation.average_folds(rows, by, keys, results.fold_count)
    skews = {key: get_skew(results, metric or key) for key in keys}
    return aggregation.summarize_groups(rows, by, skews, results.error_rate)


def add_ranks(
    results: Results, frame: pd.DataFrame, quantities: Sequence[Quantity], metrics: Sequence[str], by: str | None = None
) -> None:
    """Add a `<metric>_rank` column for each metric. `quantities` has one entry for each row, ranked within `by`."""
    groups = frame.groupby(by).indices.values() if by else [range(len(frame))]
    for metric in metrics:
        ranks: dict[int, str] = {}
        for positions in groups:
            ranking = rank_quantities(results, [quantities[position] for position in positions], metric)
            ranks.update(zip(positions, map(str, ranking.ranks), strict=True))
        frame[f"{metric}_rank"] = [ranks[position] for position in range(len(frame))]


def describe_cells(results: Results, frame: pd.DataFrame, rows: pd.DataFrame) -> str:
    """Return the note that explains the cells of `frame`, which summarizes the runs in `rows`."""
    sentences = {
        "Mean ± standard deviation over seeds, on this test set.": (frame.seeds > 1).any(),
        f"Each seed's value is the mean of {results.fold_count} folds.": results.fold_count > 1,
        "One seed gives no interval.": (frame.seeds == 1).any(),
        "Failed and unfinished runs are in no mean.": (frame.seeds < frame.planned).any(),
        RANK_NOTE: any(frame[key].ne("").any() for key in frame if key.endswith("_rank")),
        protocol.describe_mixed_hardware(rows): True,
    }
    return " ".join(sentence for sentence, applies in sentences.items() if applies)


def add_published_values(frame: pd.DataFrame, results: Results, published: PublishedMetrics, names: pd.Series) -> str:
    """Add a `published_<metric>` column for each of the paper's metrics on this benchmark, and return their note."""
    values = published.values.get(results.dataset.get("benchmark") or "", {})
    if not names.isin(list(values)).any():
        return ""
    for index, metric in enumerate(published.metrics):
        frame[f"published_{metric}"] = names.map({name: row[index] for name, row in values.items()})
    return protocol.describe_published_source(results)
