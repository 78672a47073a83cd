"""The report step that `bmcount run` and `bmcount report` share."""

from rich.console import Console

from trainable.process import freeze_imports


def report(directories: list[str], output_directory: str | None, console: Console, overwrite: bool = False) -> None:
    """Write the report of the studies in `directories`, and print its summary."""
    with freeze_imports():
        from analysis.reporting.report import generate_report
        from analysis.reporting.terminal import format_summary

    page_location, studies = generate_report(directories, output_directory, overwrite)
    for line in format_summary(studies, page_location, console.width):
        console.print(line)
