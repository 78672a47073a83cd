"""`bmcount predict`."""

from pathlib import Path
from typing import Annotated

import typer

from study.cli.options import GridCell, MethodName, ModelSource, Overwrite, Plugins, console
from study.inference.point_formats import PointFormat
from trainable.process import freeze_imports

MAX_PRINTED_COUNTS = 20


def predict(
    source: ModelSource,
    images: Annotated[list[Path], typer.Argument(metavar="IMAGE...", help="Images, or directories of them.")],
    method: MethodName = None,
    cell: GridCell = None,
    out: Annotated[Path, typer.Option(help="The directory for counts.csv.")] = Path("predictions"),
    overlays: Annotated[bool, typer.Option("--overlays", help="Draw the density on each image.")] = False,
    points: Annotated[bool, typer.Option("--points", help="Write points.csv, and draw the points.")] = False,
    points_format: Annotated[
        PointFormat | None, typer.Option(help="Also write the points for this labelling tool. Implies --points.")
    ] = None,
    plugins: Plugins = None,
    overwrite: Overwrite = False,
) -> None:
    """Count the objects in unlabelled images."""
    from study.cli.progress_bar import ProgressBar
    from study.inference.prediction import COUNTS_FILE_NAME, PredictionJob, find_input_images

    point_format = points_format or (PointFormat.CSV if points else None)
    job = PredictionJob(
        find_input_images(images), out, draws_density=overlays, point_format=point_format, overwrite=overwrite
    )

    with freeze_imports():
        from study.output.model_export import open_model

    predictor = open_model(source, method, cell, plugins or ())
    counts = {}
    with ProgressBar() as progress:
        for index, result in enumerate(job.iter_results(predictor), 1):
            progress.update("Counting", index, len(job.images))
            if result.count is None:
                console.print(f"Not counted: {result.error}", style="red")
            else:
                counts[result.name] = result.count
    for name, count in counts.items() if len(counts) <= MAX_PRINTED_COUNTS else ():
        console.print(f"{count:9.1f}  {name}")
    console.print(
        f"Counted {len(counts)} of {len(job.images)} with {predictor.config.method}: {out / COUNTS_FILE_NAME}"
    )
    raise typer.Exit(0 if len(counts) == len(job.images) else 1)
