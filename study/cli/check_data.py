"""`bmcount check-data`."""

from pathlib import Path
from typing import Annotated

import typer

from study.cli.options import Classes, LabelFormat, Overwrite, PixelSize, console, error_console
from trainable.storage.uri import is_uri


def check_data(
    path: Annotated[str, typer.Argument(help="A dataset's directory or s3:// URI.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    classes: Classes = None,
    label_format: LabelFormat = None,
    pixel_size: PixelSize = None,
    sheet: Annotated[Path | None, typer.Option(help="Draw some images with their points into this file.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Describe a dataset, and list its problems."""
    from study.cli.data_summary import print_inspection
    from study.output.contact_sheet import ContactSheet
    from trainable.data.loading import resolve_local_directory
    from trainable.data.reading import inspect_dataset

    contact_sheet = ContactSheet(sheet, overwrite=overwrite) if sheet else None
    directory = resolve_local_directory(path) if is_uri(path) else Path(path)
    inspection = inspect_dataset(directory, classes or (), format=label_format, pixel_size=pixel_size)
    print_inspection(inspection, as_json=as_json)
    if contact_sheet and inspection.dataset.splits.keys() - {"unlabelled"}:
        contact_sheet.write(inspection.dataset)
        (error_console if as_json else console).print(f"Contact sheet: {sheet}")
    raise typer.Exit(1 if inspection.errors else 0)
