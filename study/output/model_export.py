"""Loading of a study's best model, and its export to one file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from trainable.errors import UserError
from trainable.inference.predictor import Predictor, load_model, open_model_output
from trainable.plugins import read_plugin_source
from trainable.storage.directory import StorageDirectory
from trainable.storage.run_store import get_model_name
from trainable.storage.safetensors_io import deserialize_tensors, serialize_tensors


def open_model(
    source: str, method: str | None = None, cell: str | None = None, plugins: Sequence[str] = ()
) -> Predictor:
    """Return the model in the file ``source``, or the best one of ``method`` in the study ``source``."""
    if not _is_model_file(source):
        return Predictor(*_read_best_model(source, method, cell), list(map(read_plugin_source, plugins)))
    predictor = load_model(source, plugins)
    if method and method != predictor.config.method:
        raise UserError(f"--method {method} does not match {source}, which contains a {predictor.config.method} model.")
    if cell:
        raise UserError(f"--cell {cell} selects a model of a study, but {source} is a model file.")
    return predictor


def export_model(
    source: str, path: Path, method: str | None, cell: str | None, plugins: Sequence[str], *, overwrite: bool
) -> None:
    """Write the model that ``open_model`` selects in the format of ``path``'s suffix."""
    output = open_model_output(path, overwrite=overwrite)
    if path.suffix.lower() == ".safetensors" and not _is_model_file(source):
        output.write(serialize_tensors(*_read_best_model(source, method, cell)))  # needs no plug-in
    else:
        output.write(open_model(source, method, cell, plugins).serialize(path.suffix))


def _is_model_file(source: str) -> bool:
    return Path(source).is_file() or (source.lower().endswith(".safetensors") and "://" not in source)


def _read_best_model(location: str, method: str | None, cell: str | None) -> tuple[dict[str, Tensor], dict[str, Any]]:
    import analysis
    from analysis.selection import select_best_run

    directory = StorageDirectory(location)

    def read_model(key: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
        if not directory.exists(name := get_model_name(key)):
            raise UserError(
                f"The model {directory.get_path(name)} is missing. Copy models/ along with results/, "
                "or run the study again to rebuild it."
            )
        return deserialize_tensors(directory.read(name), directory.get_path(name))

    weights, metadata = read_model(select_best_run(analysis.load(location), method, cell))
    if backbone_key := metadata.pop("backbone", None):
        weights |= {f"backbone.{key}": tensor for key, tensor in read_model(backbone_key)[0].items()}
    return weights, metadata
