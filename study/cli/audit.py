"""`bmcount audit`."""

from typing import Annotated

import typer

from study.cli.options import Overrides, Overwrite, StudyName, console
from trainable.process import freeze_imports

AUDIT_METHOD = "noise_aware"
MAX_PRINTED_IMAGES = 10


def audit(
    study: StudyName,
    out: Annotated[str, typer.Option(metavar="DIR", help="A directory or s3:// URI for the results.")] = "audit",
    overrides: Overrides = None,
    folds: Annotated[int, typer.Option(min=2, max=20, help="The number of cross-validation folds.")] = 5,
    epochs: Annotated[
        int | None, typer.Option(min=1, help="Epochs of each fold. Default: train.epochs, or more for few objects.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Rank a dataset's images by how likely their labels are wrong, or continue an interrupted call."""
    from study.config.loader import load_study
    from study.planning.single_run import build_single_run_config

    study_config = load_study(study, overrides or ())
    config = build_single_run_config(study_config, AUDIT_METHOD)

    with freeze_imports():
        from study.audit.runner import run_audit
        from study.cli.progress_bar import ProgressBar

    with ProgressBar() as progress:
        checkpoint_seconds = study_config.resources.checkpoint_seconds
        report = run_audit(
            config, out, folds, checkpoint_seconds, progress.update, epoch_count=epochs, overwrite=overwrite
        )
    suspects = [image for image in report.images if image.audit.is_suspect]
    console.print(f"{len(suspects)} of {len(report.images)} images are suspect. These suggestions are model-labelled.")
    for image in suspects[:MAX_PRINTED_IMAGES]:
        console.print(f"{image.audit.score:7.1f}  {image.sample.name}: {image.audit.reason}")
    for line in report.describe_dataset():
        console.print(line)
    console.print(f"Wrote {out.rstrip('/')}/index.html, images.csv and points.csv")
