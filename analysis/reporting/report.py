"""The report: one self-contained page, with each table and figure also as files."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from analysis import tables
from analysis.claim_spec import Scope
from analysis.display_names import build_file_stems
from analysis.reporting.files import ReportBuilder
from analysis.reporting.manifest import PAGE_NAME, write_report_files
from analysis.reporting.page import StudyPageBuilder
from analysis.results import Results, load
from analysis.tables.table import TIED_MARK
from analysis.templates import get_template
from trainable.errors import UserError
from trainable.storage.directory import StorageDirectory

OVERVIEW_TABLES = (tables.verdicts_by_study, tables.accuracy_by_study, tables.timing_by_study)


def write_report(
    directories: Sequence[str | Path], output_directory: str | Path | None = None, overwrite: bool = False
) -> str:
    """Write the report of one study, or of several side by side, and return the path or URI of its page.

    Args:
        directories: The studies' output directories, local or on S3.
        output_directory: By default `report` in the study's directory, or in the working directory for several.
        overwrite: Whether to replace files that no report wrote, or that were edited.

    Raises:
        UserError: If results cannot be read, or a file may not be replaced. No file is then changed.
    """
    return generate_report(directories, output_directory, overwrite)[0]


def generate_report(
    directories: Sequence[str | Path], output_directory: str | Path | None, overwrite: bool
) -> tuple[str, dict[str, Results]]:
    """Do what `write_report` does, and return the page's location with the loaded studies by label."""
    studies = _load_studies(directories)
    has_several = len(studies) > 1
    if output_directory or has_several:
        destination, prefix = StorageDirectory(output_directory or "report"), ""
    else:
        destination, prefix = StorageDirectory(directories[0]), "report/"

    report = ReportBuilder()
    overview_tables = [build_table(studies) for build_table in OVERVIEW_TABLES if has_several]
    overview = [report.add_table(table) for table in overview_tables if not table.empty]
    pages = [
        StudyPageBuilder(results, report, f"{stem}-" * has_several).build(label)
        for stem, (label, results) in zip(build_file_stems(studies), studies.items(), strict=True)
    ]
    page = get_template("report.html").render(overview=overview, studies=pages, tied_mark=TIED_MARK, Scope=Scope)
    write_report_files(destination, prefix, report.files | {PAGE_NAME: page.encode()}, overwrite)
    return ("" if destination.is_local else "s3://") + destination.get_path(prefix + PAGE_NAME), studies


def _load_studies(directories: Sequence[str | Path]) -> dict[str, Results]:
    """Return each distinct study by its name. If names repeat, by its directory's name, and then also by a number."""
    if not directories:
        raise UserError("directories=[] names no study. At least one output directory is required.")
    loaded = {StorageDirectory(directory).root: load(directory) for directory in directories}
    methods = tuple(method for results in loaded.values() for method in results.methods)
    directory_names = [PurePosixPath(root).name for root in loaded]
    candidates = (
        [results.name for results in loaded.values()],
        directory_names,
        [f"{name} ({number})" for number, name in enumerate(directory_names, 1)],
    )
    labels = next(labels for labels in candidates if len(set(labels)) == len(labels))
    return {
        label: replace(results, report_methods=methods) for label, results in zip(labels, loaded.values(), strict=True)
    }
