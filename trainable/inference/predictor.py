"""A trained model that counts objects in images of any size."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from trainable.config import RunConfig
from trainable.data.images import convert_to_rgb, open_image
from trainable.data.transforms import ImageTransform
from trainable.errors import DivergenceError, UserError
from trainable.hardware import get_default_device
from trainable.methods import build_method
from trainable.methods.base import Method
from trainable.networks.cpu_inference import optimize_for_cpu
from trainable.networks.network import build_network
from trainable.networks.tiles import predict_tiled
from trainable.plugins import read_plugin_source, restore_plugin_sources
from trainable.storage.output_guard import OutputFile
from trainable.storage.safetensors_io import deserialize_tensors, serialize_tensors

CHECKPOINT_MODEL_NAME = "model.safetensors"  # within the directory of a Ray Tune checkpoint


@dataclass(frozen=True)
class Prediction:
    """The result for one image."""

    count: float
    count_map: np.ndarray  # (rows, columns) count in each cell of the image as the network received it
    points: np.ndarray | None  # (n, 2) positions as (x, y) in the original image's pixels, if requested


class Predictor:
    """A trained model. ``load_model`` and ``fit`` create one.

    Args:
        weights: The network's state dict, including a frozen backbone's.
        metadata: The description that a model file stores.
        plugin: The source text of each plug-in file that the model needs. A model file never contains code.
        device: A PyTorch device. By default CUDA if it is available, else the CPU.
        method: The method, if it is an instance that no plug-in defines.
    """

    def __init__(
        self,
        weights: dict[str, Tensor],
        metadata: dict[str, Any],
        plugin: str | Sequence[str] | None = None,
        device: str | None = None,
        method: Method | None = None,
    ) -> None:
        if "config" not in metadata or "backbone" in metadata:
            raise UserError("The file is not a complete model. Create one with `bmcount export` or `bmcount train`.")
        sources = [plugin] if isinstance(plugin, str) else plugin or []
        self.config = RunConfig.from_stored_dict(restore_plugin_sources(metadata["config"], sources))
        self.metadata, self.seen_images = metadata, set(metadata["seen_images"])
        self.method, self.transform = method or build_method(self.config), ImageTransform(self.config.data.max_side)
        self.device = torch.device(device or get_default_device())
        self.network = build_network(self.config.model, self.method, metadata["max_count"])
        self.network.load_state_dict(weights)
        self.network.eval().to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._inference_network = optimize_for_cpu(self.network) if self.device.type == "cpu" else self.network

    @torch.no_grad()
    def compute_output(self, image: Image.Image) -> Tensor:
        """Return the network's (1, C, rows, columns) output for an RGB image, on the CPU."""
        return predict_tiled(self._inference_network, self.transform.transform_image(image), self.device)

    @torch.no_grad()
    def predict(self, image: str | Path | Image.Image, locate: bool = False) -> Prediction:
        """Count the objects in an image.

        Args:
            image: An image file's path, or a PIL image.
            locate: Whether to also compute the objects' positions.
        """
        image = convert_to_rgb(image) if isinstance(image, Image.Image) else open_image(Path(image))
        output = self.compute_output(image)
        count_map = self.method.count_map(output)[0].numpy()
        count = float(count_map.sum(dtype=np.float64))  # `trainable.metrics` would import Numba and SciPy
        if not np.isfinite(count):
            raise DivergenceError(f"The predicted count is {count}.")
        points = self.transform.restore_points(self.method.locate(output), image.size) if locate else None
        return Prediction(count, count_map, points)

    def serialize(self, suffix: str = ".safetensors") -> bytes:
        """Return the content of a model file with the suffix ``.safetensors`` or ``.onnx``."""
        if suffix.lower() == ".onnx":
            from trainable.inference.onnx_export import export_onnx

            return export_onnx(self)
        return serialize_tensors(self.network.state_dict(), self.metadata)

    def save(self, path: str | Path, overwrite: bool = False) -> None:
        """Write the model to one file.

        Args:
            path: A ``.safetensors`` file, which ``load_model`` and ``model.weights`` accept, or an ``.onnx`` file.
            overwrite: Whether to replace a file that bmcount did not write, or that was modified since.
        """
        open_model_output(Path(path), overwrite=overwrite).write(self.serialize(Path(path).suffix))


def open_model_output(path: Path, *, overwrite: bool) -> OutputFile:
    """Return the output file for a model. Raises ``UserError`` if its suffix is unknown or it may not be replaced."""
    if path.suffix.lower() not in (".safetensors", ".onnx"):
        raise UserError(f"The model file {path} must have the suffix .safetensors or .onnx.")
    return OutputFile(path, "export", overwrite=overwrite)


def load_model(
    file: str | Path | Any, plugin: str | Path | Sequence[str | Path] | None = None, device: str | None = None
) -> Predictor:
    """Load a model.

    Args:
        file: A ``.safetensors`` file from ``bmcount export``, ``bmcount train`` or ``Predictor.save``. A directory
            that contains ``model.safetensors``, or a local Ray Tune ``Checkpoint``, is accepted too.
        plugin: The plug-in file, or files, that define the model's method or components.
        device: A PyTorch device. By default CUDA if it is available, else the CPU.
    """
    path = Path(file if isinstance(file, str | Path) else file.path).expanduser()
    path = path / CHECKPOINT_MODEL_NAME if path.is_dir() else path
    if path.suffix.lower() == ".onnx" and path.read_bytes()[8:9] != b"{":
        raise UserError(f"{path} is an ONNX file, which is for other runtimes. Give the .safetensors model.")
    plugin_paths = [plugin] if isinstance(plugin, str | Path) else plugin or []
    weights, metadata = deserialize_tensors(path.read_bytes(), str(path))
    return Predictor(weights, metadata, list(map(read_plugin_source, plugin_paths)), device)
