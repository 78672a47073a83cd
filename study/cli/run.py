"""`bmcount run`."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from study.cli.options import Overrides, StudyName, console

if TYPE_CHECKING:
    from study.api import FailedRun

MAX_LISTED_FAILURES = 5


def run(
    study: StudyName,
    out: Annotated[str | None, typer.Option(help="A directory or s3:// URI. By default, runs/NAME.")] = None,
    overrides: Overrides = None,
    address: Annotated[str | None, typer.Option(help="Join a Ray cluster: auto, or HOST:PORT.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the plan and its expected duration.")] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace results that have no records, and edited report files.")
    ] = False,
) -> None:
    """Run a study, or continue it. Finished runs are never repeated."""
    from study.api import load_study, plan_study, run_study
    from study.cli.dry_run import print_plan
    from study.cli.progress import ProgressDisplay, print_log_messages

    config = load_study(study, overrides or ())
    with _exit_on_signals(), print_log_messages(console):
        if dry_run:
            print_plan(plan_study(config, out, address=address, estimate_cost=True), console)
            return
        with ProgressDisplay(console, config.search.metric) as display:
            outcome = run_study(
                config, out, address=address, on_progress=display.update, overwrite=overwrite, write_report=False
            )

        from study.cli.reporting import report

        report([outcome.output_directory], None, console, overwrite)
    if outcome.failed_runs:
        _print_failures(outcome.failed_runs)
        raise typer.Exit(1)


@contextmanager
def _exit_on_signals() -> Iterator[None]:
    """Treat SIGTERM like Ctrl-C: the results are written, and the exit status is 128 plus the signal's number."""
    received_signals = []

    def handle_sigterm(number: int, frame: object) -> None:
        received_signals.append(number)
        raise KeyboardInterrupt  # the one exception that Ray's blocking calls pass on

    previous_handler = signal.signal(signal.SIGTERM, handle_sigterm)
    try:
        yield
    except KeyboardInterrupt:
        console.print("Interrupted. The same command continues the study.")
        raise typer.Exit(128 + (received_signals or [signal.SIGINT])[0]) from None
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def _print_failures(failed_runs: list["FailedRun"]) -> None:
    console.print(f"Failed runs: {len(failed_runs)}. The report lists them all.", style="red")
    for failed_run in failed_runs[:MAX_LISTED_FAILURES]:
        console.print(f"  {failed_run.stage}, {failed_run.method}, seed {failed_run.seed}: {failed_run.error}")
