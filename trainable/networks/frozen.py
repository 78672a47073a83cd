"""A frozen backbone, whose features are computed once."""

import threading
from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn

from trainable.config import ModelConfig
from trainable.data.dataset import Sample
from trainable.data.transforms import ImageTransform
from trainable.networks.backbones import build_backbone
from trainable.networks.cpu_inference import optimize_for_cpu
from trainable.networks.precision import autocast_on_cpu, uses_bfloat16
from trainable.networks.tiles import predict_tiled
from trainable.networks.weights import compute_weights_fingerprint, read_trained_model, resolve_weights_file
from trainable.parallel import map_images
from trainable.storage.cache import get_or_build_cache_entry
from trainable.storage.hashing import compute_hash

STATISTICS_IMAGE_COUNT = 32


class FeatureProjector(nn.Module):
    """A backbone's features, centered and scaled or projected, in float16: the form in which they are cached."""

    mean: Tensor
    projection: Tensor

    def __init__(self, model: ModelConfig, weights: Path | None = None, *, is_stored: bool = False) -> None:
        super().__init__()
        self.backbone = build_backbone(model, weights, is_stored=is_stored).eval()
        self.channels = min(model.components or self.backbone.channels, self.backbone.channels)
        self.register_buffer("mean", torch.zeros(self.backbone.channels))
        self.register_buffer("projection", torch.zeros(self.backbone.channels, self.channels))

    def forward(self, pixels: Tensor) -> Tensor:
        features = self.backbone(pixels).permute(0, 2, 3, 1)
        centered = features - self.mean.to(features.dtype)
        return (centered @ self.projection).half().permute(0, 3, 1, 2)


def compute_standardizing_projection(covariance: Tensor, components: int) -> Tensor:
    """Return the (C, components) matrix that gives each channel unit variance and keeps the principal components."""
    std = covariance.diagonal().clamp(min=0).sqrt()
    std = std.clamp(min=0.05 * float(std.mean()) + 1e-8)  # bounds the gain of a channel that is nearly constant
    if components == len(std):
        return torch.diag(1 / std)
    variances, axes = torch.linalg.eigh(covariance / std / std[:, None])
    variances, axes = variances[-components:].clamp(min=1e-3), axes[:, -components:]
    # An axis's sign, and the order of two with similar variance, can differ between machines. Rotating the axes
    # towards a fixed basis removes both differences, so that a run can continue on another machine.
    fixed_basis = torch.randn(axes.shape, generator=torch.Generator().manual_seed(0), dtype=axes.dtype)
    left, _, right = torch.linalg.svd(axes.T @ fixed_basis)
    half_whitened = axes / variances**0.25
    return half_whitened @ left @ right / std[:, None]


class FrozenBackbone:
    """A `FeatureProjector` that is stored in the cache, and loaded only when there are features to compute.

    Args:
        model: The model's settings.
        training: The training images, some of which give the features' statistics.
        transform: The resizing of those images.
        device: Where features are computed.
        plugin_sources: The plug-in files that the backbone may come from. They are part of the cache key.
    """

    def __init__(
        self,
        model: ModelConfig,
        training: list[Sample],
        transform: ImageTransform,
        device: torch.device,
        plugin_sources: tuple[str, ...] = (),
    ) -> None:
        self.model, self.device = model, device
        self._projector: FeatureProjector | None = None
        self._lock = threading.Lock()
        samples = training[:: -(-len(training) // STATISTICS_IMAGE_COUNT)]
        self.key = compute_hash(
            [model.backbone, model.input_scale, model.components, compute_weights_fingerprint(model), plugin_sources],
            [sample.digest for sample in samples],
            transform.max_side,
            *(["bfloat16"] if uses_bfloat16(model.precision, device) else []),
        )
        self.file = get_or_build_cache_entry(
            f"backbones/{self.key}.safetensors", lambda path: self._write_projector(samples, transform, path)
        )
        with safe_open(self.file, "pt") as stored:
            self.channels = stored.get_slice("projection").get_shape()[1]

    @torch.no_grad()
    def extract_features(self, pixels: np.ndarray) -> np.ndarray:
        """Return the (rows, columns, channels) float16 features of (H, W, 3) bytes. Threads may call it at once."""
        with self._lock:
            if self._projector is None:
                self._projector = self._build_for_inference(load_file(self.file))
        with autocast_on_cpu(self.model.precision, self.device):
            return predict_tiled(self._projector, pixels, self.device)[0].permute(1, 2, 0).numpy()

    def _build_for_inference(self, state: dict[str, Tensor]) -> FeatureProjector:
        with torch.random.fork_rng(devices=[]):
            projector = FeatureProjector(self.model, is_stored=True)
        projector.load_state_dict(state)
        projector.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return optimize_for_cpu(projector) if self.device.type == "cpu" else projector

    def _write_projector(self, samples: list[Sample], transform: ImageTransform, path: Path) -> None:
        weights = resolve_weights_file(self.model)
        if trained := read_trained_model(weights, self.model):  # its head expects its own projection
            path.write_bytes(save(trained.load_part("backbone")))
            return
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)  # random weights are shared by all runs too
            state = FeatureProjector(self.model, weights).state_dict()
        backbone = self._build_for_inference(state).backbone

        @torch.no_grad()
        def compute_moments(sample: Sample) -> tuple[Tensor, Tensor]:
            pixels = transform.transform_image(sample.open())
            with autocast_on_cpu(self.model.precision, self.device):
                features = predict_tiled(backbone, pixels, self.device)[0].flatten(1).double()
            return features.mean(1), features @ features.T / features.shape[1]

        means, products = zip(*map_images(compute_moments, samples, self.device), strict=True)
        mean = torch.stack(means).mean(0)
        covariance = torch.stack(products).mean(0) - torch.outer(mean, mean)
        state["mean"] = mean.float()
        state["projection"] = compute_standardizing_projection(covariance, state["projection"].shape[1]).float()
        path.write_bytes(save({key: value.contiguous() for key, value in state.items()}))
