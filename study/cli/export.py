"""`bmcount export`."""

from pathlib import Path
from typing import Annotated

import typer

from study.cli.options import GridCell, MethodName, ModelSource, Overwrite, Plugins, console
from trainable.process import freeze_imports


def export(
    source: ModelSource,
    file: Annotated[Path, typer.Argument(help="The .safetensors or .onnx file to write.")],
    method: MethodName = None,
    cell: GridCell = None,
    plugins: Plugins = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a study's best model to one file, or convert a model file to ONNX."""
    with freeze_imports():
        from study.output.model_export import export_model

    export_model(source, file, method, cell, plugins or (), overwrite=overwrite)
    console.print(f"Wrote {file}")
