"""Selection of a study's best model. It uses validation scores only."""

import math

from analysis.display_names import CLEAN
from analysis.results import Results
from analysis.run_tags import Role, Stage, Status
from analysis.searches import get_searches
from trainable.errors import UserError


def select_best_run(results: Results, method: str | None = None, cell: str | None = None) -> str:
    """Return the run_id of the completed run on clean labels with the lowest validation MAE.

    Args:
        results: The study's results.
        method: The method to choose from. By default, all.
        cell: The label of the grid cell to choose from. By default all, if they have the same validation images.

    Raises:
        UserError: If there is no such run, or the cells' validation scores are not comparable.
    """
    cells = _select_cells(results, cell)
    trained = []
    for cell_results in cells:
        runs = cell_results.runs
        is_final = (runs.stage == Stage.COMPARE) & (runs.role == Role.FINAL) & (runs.noise == CLEAN)
        # A run that trained on the validation images has no score, so that of its search stands in for it.
        search_scores = {
            search.method: search.chosen_evidence.val_mae.mean()
            for search in get_searches(cell_results)
            if search.noise == CLEAN
        }
        for run in runs[is_final & (runs.status == Status.COMPLETED)].itertuples():
            scores = run.val_mae, search_scores.get(run.method, math.nan)
            sort_key = [math.inf if math.isnan(score) else score for score in scores]
            trained.append(((*sort_key, results.methods.index(run.method), run.seed), run.method, run.run_id))
    if not trained:
        raise UserError("The study has no trained model yet: no run of its compare stage on clean labels is completed.")
    candidates = [(sort_key, run_id) for sort_key, name, run_id in trained if method in (None, name)]
    if not candidates:
        available = ", ".join(dict.fromkeys(name for _, name, _ in trained))
        raise UserError(f"The study has no completed model for method={method!r}. It has: {available}.")
    return min(candidates)[1]


def _select_cells(results: Results, label: str | None) -> list[Results]:
    labels = ", ".join(map(repr, filter(None, results.cells))) or "none"
    if label is not None:
        if label not in results.cells:
            raise UserError(f"The study has no grid cell {label!r}. Its cells: {labels}.")
        return [results.cells[label]]
    if len({frozenset(cell.runs.dataset_id.dropna()) for cell in results.cells.values()}) > 1:
        raise UserError(f"The study's grid cells have different validation images. Pass --cell with one of {labels}.")
    return list(results.cells.values())
