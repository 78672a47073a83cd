"""`bmcount train`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from study.cli.options import Overrides, Overwrite, StudyName, console
from trainable.errors import UserError
from trainable.process import freeze_imports


def train(
    study: StudyName,
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The .safetensors file to write.")],
    overrides: Overrides = None,
    method: Annotated[str | None, typer.Option(help="The method to train. Default: the study's subject.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="The seed of the initial weights and the crops.")] = 0,
    overwrite: Overwrite = False,
) -> None:
    """Train one model without Ray, or continue an interrupted call."""
    from study.config.loader import load_study
    from study.planning.single_run import build_single_run_config

    study_config = load_study(study, overrides or ())
    config = build_single_run_config(study_config, method or study_config.subject_name, seed)
    if study_config.is_cross_validated:
        raise UserError("data.fold=all trains several models, but this command trains one. Add --set data.fold=0.")

    with freeze_imports():
        from study.cli.progress_bar import ProgressBar
        from trainable.data.loading import load_data
        from trainable.inference.predictor import open_model_output
        from trainable.training.model_file import train_model_file

    if out.suffix.lower() != ".safetensors":
        raise UserError(f"--out {out} must have the suffix .safetensors. `bmcount export` converts that file to ONNX.")
    output = open_model_output(out, overwrite=overwrite)
    data = load_data(config.data)
    for note in data.notes:
        console.print(f"Note: {note}", style="yellow")
    counts = {name: len(samples) for name, samples in data.splits.items()}
    validation_count = 0 if config.train.use_validation else counts["val"]
    console.print(
        f"{config.method}: {counts['train'] + counts['val'] - validation_count} training, "
        f"{validation_count} validation and {counts['test']} test images"
    )
    with ProgressBar() as progress:
        progress.update("Preparing the images", 0, 1)

        def show_epoch(row: dict[str, Any]) -> None:
            validation = f", validation MAE {row['val_mae']:.2f}" if "val_mae" in row else ""
            progress.update("Epoch", row["epoch"], config.train.epochs, f"loss {row['loss_total']:.4g}{validation}")

        result = train_model_file(config, data, output, study_config.resources.checkpoint_seconds, show_epoch)
    if result.val_mae is not None:
        console.print(f"Validation MAE {result.val_mae:.2f}")
    console.print(f"Test MAE {result.test_mae:.2f}  RMSE {result.test_rmse:.2f}")
    console.print(f"Wrote {out}")
