"""`bmcount evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from study.cli.options import (
    Classes,
    GridCell,
    LabelFormat,
    MethodName,
    ModelSource,
    Overwrite,
    PixelSize,
    Plugins,
    console,
)
from trainable.process import freeze_imports


def evaluate(
    source: ModelSource,
    data: Annotated[str, typer.Argument(help="A labelled dataset's directory or s3:// URI.")],
    method: MethodName = None,
    cell: GridCell = None,
    classes: Classes = None,
    label_format: LabelFormat = None,
    pixel_size: PixelSize = None,
    out: Annotated[Path | None, typer.Option(help="Write each image's metrics to this CSV file.")] = None,
    plugins: Plugins = None,
    overwrite: Overwrite = False,
) -> None:
    """Evaluate a model on a labelled dataset."""
    from trainable.data.loading import resolve_local_directory
    from trainable.data_config import DataConfig
    from trainable.storage.output_guard import OutputFile

    output = OutputFile(out, "evaluate", overwrite=overwrite) if out else None
    directory = resolve_local_directory(data)
    config = DataConfig(str(directory), classes=tuple(classes or ()), format=label_format, pixel_size=pixel_size)

    with freeze_imports():
        from study.inference.evaluation import evaluate_model, load_evaluation_split
        from study.output.csv_writer import format_csv
        from study.output.model_export import open_model
        from trainable.metrics.image_metrics import RADII

    predictor = open_model(source, method, cell, plugins or ())
    split = load_evaluation_split(predictor, config)
    if split.seen_count:
        handling = "kept, as part of the test split" if split.includes_seen else "left out"
        console.print(f"Images that the model was trained or tuned on: {split.seen_count}, {handling}.")
    evaluation = evaluate_model(predictor, split.samples)
    rows = evaluation.predictions
    selection = f", counting {', '.join(map(str, split.classes))}" if split.classes else ""
    console.print(f"{predictor.config.method} on {len(rows)} images of the split {split.name!r}{selection}")
    signed_error = evaluation.compute_errors().mean()
    console.print(f"MAE {evaluation.mae:.2f}  RMSE {evaluation.rmse:.2f}  signed error {signed_error:+.2f}")
    if point_count := sum(row["predicted_points"] + row["true_count"] for row in rows):
        match_counts = {radius: sum(row[f"found_{radius}px"] for row in rows) for radius in RADII}
        console.print(
            "  ".join(f"F1 at {radius} px {2 * count / point_count:.3f}" for radius, count in match_counts.items())
        )
    if output:
        output.write(format_csv(list(rows[0]), (list(row.values()) for row in rows)))
