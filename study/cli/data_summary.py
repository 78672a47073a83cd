"""The output of `bmcount check-data`."""

import json
from collections import Counter
from typing import Any

import numpy as np
from rich import box
from rich.table import Table

from study.cli.options import console
from trainable.cells import compute_cell_indices
from trainable.config import STRIDE
from trainable.data.dataset import Sample
from trainable.data.reading import Inspection
from trainable.data.reading.diagnostics import truncate_diagnostics

_MAX_WARNINGS_PER_KIND = 5


def print_inspection(inspection: Inspection, *, as_json: bool) -> None:
    """Print the statistics of each split, the warnings ("notes") and all errors ("problems")."""
    dataset = inspection.dataset
    splits = {name: _summarize_split(samples) for name, samples in dataset.splits.items()}
    errors = list(map(str, inspection.errors))
    if as_json:
        report = {
            "layout": dataset.layout,
            "benchmark": dataset.benchmark,
            "splits": splits,
            "classes": dataset.class_counts,
            "problems": errors,
            "notes": list(map(str, inspection.warnings)),
        }
        print(json.dumps(report, indent=2))
        return
    if splits:
        console.print(f"Layout: {dataset.layout}")
        console.print(_build_table(splits))
    _print_section("Notes", "bold yellow", truncate_diagnostics(inspection.warnings, _MAX_WARNINGS_PER_KIND))
    _print_section(f"Problems ({len(errors):,})", "bold red", errors)
    if not errors:
        console.print("No problems.", style="bold green")


def _summarize_split(samples: list[Sample]) -> dict[str, Any]:
    labelled = [(sample.points, sample.size) for sample in samples if sample.points is not None]
    if not labelled:
        return {"images": len(samples), "points": None}
    point_counts = [len(points) for points, _ in labelled]
    cell_histogram: Counter[int] = Counter()
    for points, (width, height) in labelled:
        shape = -(-height // STRIDE), -(-width // STRIDE)
        occupancy = np.bincount(compute_cell_indices(points, shape), minlength=shape[0] * shape[1])
        cell_histogram.update(dict(enumerate(np.bincount(occupancy).tolist())))
    return {
        "images": len(samples),
        "points": sum(point_counts),
        "empty_images": point_counts.count(0),
        "points_per_image": {
            "min": min(point_counts),
            "median": float(np.median(point_counts)),
            "max": max(point_counts),
        },
        "cells_by_count": [cell_histogram[count] for count in range(max(cell_histogram) + 1)],
    }


def _print_section(heading: str, style: str, lines: list[str]) -> None:
    if lines:
        console.print(heading, style=style)
        console.print("\n".join(f"  {line}" for line in lines))


def _build_table(splits: dict[str, dict[str, Any]]) -> Table:
    table = Table("split", box=box.SIMPLE_HEAD)
    headings = ("images", "points", "empty\nimages", "in an image\nmin/median/max", "empty\ncells", "most in\na cell")
    for heading in headings:
        table.add_column(heading, justify="right")
    for name, split in splits.items():
        row = [name, f"{split['images']:,}"]
        if split["points"] is not None:
            cells = split["cells_by_count"]
            spread = "/".join(f"{value:,.0f}" for value in split["points_per_image"].values())
            empty_fraction = f"{cells[0] / sum(cells):.1%}"
            row += [f"{split['points']:,}", f"{split['empty_images']:,}", spread, empty_fraction, str(len(cells) - 1)]
        table.add_row(*row)
    return table
