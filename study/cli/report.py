"""`bmcount report`."""

from typing import Annotated

import typer

from study.cli import reporting
from study.cli.options import Overwrite, console


def report(
    directories: Annotated[list[str], typer.Argument(metavar="DIR...", help="One study, or several to compare.")],
    out: Annotated[str | None, typer.Option(help="By default DIR/report, or ./report for several studies.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write the tables, the figures and the HTML page."""
    reporting.report(directories, out, console, overwrite)
