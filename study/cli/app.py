"""The `bmcount` command. Each command imports what it needs, so that --help and usage errors are fast."""

import atexit
import os
import sys

import typer

from study.cli import audit, check_data, evaluate, export, predict, preset, report, run, status, submit, train
from study.cli.options import error_console
from trainable.errors import DivergenceError, UserError
from trainable.process import configure_owned_process

app = typer.Typer(
    help="Hyperparameter and robustness studies of counting from point labels.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(run.run)
app.command()(submit.submit)
app.command()(preset.preset)
app.command()(status.status)
app.command()(report.report)
app.command()(check_data.check_data)
app.command()(audit.audit)
app.command()(train.train)
app.command()(predict.predict)
app.command()(evaluate.evaluate)
app.command()(export.export)


def main() -> None:
    """Run the command in ``sys.argv``, in a process that ends with it."""
    # PyTorch then allocates large tensors in huge pages, which avoids most page faults of CPU inference.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    exit_codes: list[object] = []
    atexit.register(_exit_without_teardown, exit_codes)  # before any library's handlers, so it runs after them
    configure_owned_process()
    try:
        run_command()
    except SystemExit as request:
        exit_codes.append(request.code)
        raise


def run_command() -> None:
    """Run the command in ``sys.argv``. An expected error is printed without a traceback."""
    try:
        app(prog_name="bmcount")
    except (UserError, DivergenceError, OSError) as error:
        error_console.print(f"Error: {error}")
        sys.exit(1)


def _exit_without_teardown(exit_codes: list[object]) -> None:
    """Skip the destruction of all objects, which takes two seconds once PyTorch is imported.

    After a plug-in has run it is not skipped, since the plug-in may rely on it to flush a file.
    """
    plugins = sys.modules.get("trainable.plugins")
    if exit_codes and isinstance(exit_codes[0], int) and not (plugins and plugins.has_executed_plugins()):
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(exit_codes[0])
