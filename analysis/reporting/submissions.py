"""Submission files for a benchmark that withholds its test labels, as NWPU-Crowd does."""

from pathlib import PurePosixPath

from analysis.results import Results
from analysis.run_tags import Status
from analysis.selection import select_best_run


def build_submissions(results: Results) -> dict[str, str]:
    """Return, for each method in one grid cell, its best run's counts of the unlabelled images as `id count` lines."""
    unlabelled = results.predictions[results.predictions.split == "unlabelled"]
    if unlabelled.empty:
        return {}
    submissions = {}
    for method in results.clean.method[results.clean.status == Status.COMPLETED].unique():
        rows = unlabelled[unlabelled.run_id == select_best_run(results, method)]
        counts = sorted(zip((PurePosixPath(image).stem for image in rows.image), rows.predicted_count, strict=True))
        if counts:
            submissions[method] = "".join(f"{image} {count:.4f}\n" for image, count in counts)
    return submissions
