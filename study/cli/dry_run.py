"""Terminal output of `bmcount run --dry-run`."""

from rich.console import Console
from rich.table import Table

from analysis.run_tags import Status
from study.api import StudyPlan
from study.cli.progress import format_duration


def print_plan(plan: StudyPlan, console: Console) -> None:
    """Print each stage's runs and device-hours, and the expected duration. `plan` must have its `cost`."""
    cost = plan.cost
    assert cost
    is_done = plan.runs.status != Status.PENDING
    table = Table("stage", "runs", "done", "device-hours left", box=None)
    for stage, seconds in cost.device_seconds.items():
        if (in_stage := plan.runs.stage == stage).any():
            table.add_row(stage, str(in_stage.sum()), str((in_stage & is_done).sum()), f"{seconds / 3600:.3f}")
    total_hours = sum(cost.device_seconds.values()) / 3600
    table.add_row("all", str(len(plan.runs)), str(is_done.sum()), f"{total_hours:.3f}", style="bold")
    console.print(table)
    console.print(
        f"{plan.run_count - plan.finished_run_count} runs to train: about {format_duration(cost.wall_seconds)}, "
        f"with {cost.slot_count} at a time on {plan.hardware}."
    )
    console.print(
        f"A node with an empty cache first spends up to {format_duration(cost.preparation_seconds)} on the images."
    )
