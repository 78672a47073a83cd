"""Backbones from timm: feature pyramids, and vision transformers whose patch size does not divide into cells."""

import difflib
import math
import re
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import timm
import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from trainable.config import STRIDE, ModelConfig
from trainable.errors import UserError
from trainable.networks.layers import MAX_FEATURE_STRIDE, Backbone, resize_features
from trainable.registry import BACKBONES

FEATURE_STRIDES = (4, STRIDE, MAX_FEATURE_STRIDE)
WINDOW_SIDE = 256  # pixels that a transformer attends over at once
WINDOW_OVERLAP = 64  # pixels that neighboring windows share at least, outside training
PROBE_SIZES = ((208, 336), (32, 48))  # (height, width) on which a pyramid must give maps of the stated strides

# Hub repositories in the format of the transformers library, with the timm model that has the same layers.
TRANSFORMERS_MODELS = {f"facebook/dinov2-{size}": f"vit_{size}_patch14_dinov2" for size in ("small", "base", "large")}
TRANSFORMERS_KEYS = {
    r"^embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"^embeddings\.position_embeddings": "pos_embed",
    r"^embeddings\.": "",
    r"^encoder\.layer": "blocks",
    r"^layernorm": "norm",
    r"attention\.output\.dense": "attn.proj",
    r"attention\.attention\.query": "attn.qkv",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
}


class TimmBackbone(Backbone):
    """A timm model's stages of stride 4, 8 and 16, resampled to stride 8 and concatenated."""

    def __init__(self, model: Any, freezes_statistics: bool) -> None:
        super().__init__(sum(model.feature_info.channels()), model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
        self.model, self.freezes_statistics = model, freezes_statistics

    def train(self, mode: bool = True) -> Self:
        # Ten crops are too few to estimate batch statistics, so pretrained ones are kept.
        return super().train(mode and not self.freezes_statistics)

    def extract_stages(self, images: Tensor) -> list[Tensor]:
        is_channels_last = getattr(self.model, "output_fmt", None) == "NHWC"
        return [stage.permute(0, 3, 1, 2) if is_channels_last else stage for stage in self.model(images)]

    def extract(self, images: Tensor) -> Tensor:
        size = images.shape[2] // STRIDE, images.shape[3] // STRIDE
        return torch.cat([resize_features(stage, size) for stage in self.extract_stages(images)], dim=1)


class WindowedTransformer(Backbone):
    """A vision transformer on square windows, so that it attends over the same area in training and on whole images.

    Each window is resized to the model's input size. The outputs of three evenly spaced blocks are concatenated and
    resampled to stride 8. Where windows overlap, a cell takes the features of the one whose center is nearest.
    """

    def __init__(self, model: Any) -> None:
        self.block_indices = [len(model.blocks) * third // 3 - 1 for third in (1, 2, 3)]
        channels = len(self.block_indices) * model.embed_dim
        super().__init__(channels, model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
        self.model = model

    def extract(self, images: Tensor) -> Tensor:
        batch_size, _, height, width = images.shape
        if min(height, width) < WINDOW_SIDE:
            images = functional.pad(images, (0, max(0, WINDOW_SIDE - width), 0, max(0, WINDOW_SIDE - height)))
        overlap = 0 if self.training else WINDOW_OVERLAP
        rows, columns = (_list_windows(length, overlap) for length in images.shape[2:])
        windows = torch.cat([images[:, :, y, x] for y, _ in rows for x, _ in columns])
        windows = functional.interpolate(windows, self.model.patch_embed.img_size, mode="bilinear")
        blocks = self.model.forward_intermediates(windows, self.block_indices, norm=True, intermediates_only=True)
        features = resize_features(torch.cat(blocks, dim=1), (WINDOW_SIDE // STRIDE,) * 2)
        parts = iter(features.split(batch_size))
        strips = [torch.cat([next(parts)[:, :, y, x] for _, x in columns], dim=3) for _, y in rows]
        return torch.cat(strips, dim=2)[:, :, : height // STRIDE, : width // STRIDE]


def _list_windows(length: int, overlap: int) -> list[tuple[slice, slice]]:
    """Return, along an axis of `length` pixels, each window's pixels and the cells to keep of its output."""
    cell_count, side = length // STRIDE, WINDOW_SIDE // STRIDE
    gap_count = math.ceil((length - WINDOW_SIDE) / (WINDOW_SIDE - overlap))
    starts = [index * (cell_count - side) // max(gap_count, 1) for index in range(gap_count + 1)]
    borders = [0, *((start + next_start + side) // 2 for start, next_start in pairwise(starts)), cell_count]
    return [
        (slice(start * STRIDE, (start + side) * STRIDE), slice(first - start, last - start))
        for start, (first, last) in zip(starts, pairwise(borders), strict=True)
    ]


def build_timm_backbone(model: ModelConfig, weights: Path | None, freezes_statistics: bool) -> Backbone:
    """Build the timm model that `model.backbone` names. Raise UserError unless it works on images of any size."""
    name = TRANSFORMERS_MODELS.get(model.backbone, model.backbone)
    if not timm.is_model(name):
        matches = difflib.get_close_matches(name, [*BACKBONES, *TRANSFORMERS_MODELS, *timm.list_models()], n=1)
        suggestion = f" Did you mean {matches[0]}?" if matches else ""
        raise UserError(f"model.backbone: there is no backbone {name!r}.{suggestion}")
    with torch.random.fork_rng(devices=[]), torch.device("meta"):
        patch_size = _get_transformer_patch_size(name)
    if patch_size and patch_size not in FEATURE_STRIDES:
        input_side = round(WINDOW_SIDE * model.input_scale / patch_size) * patch_size
        return WindowedTransformer(_create_model(name, weights, img_size=input_side, num_classes=0))
    backbone = TimmBackbone(_create_model(name, weights, **_select_stages(name)), freezes_statistics)
    backbone.input_scale = model.input_scale
    _check_strides(name, backbone)
    return backbone


def _get_transformer_patch_size(name: str) -> int | None:
    """Return the patch size of a plain vision transformer, or None for any other model."""
    if not timm.models.is_model_in_modules(name, ["vision_transformer"]):
        return None
    return timm.create_model(name).patch_embed.patch_size[0]  # type: ignore[index,union-attr,return-value]


def _select_stages(name: str) -> dict[str, Any]:
    """Return the options of `timm.create_model` that give the model's stages of stride 4, 8 and 16."""
    options: dict[str, Any] = {"features_only": True}
    if timm.get_pretrained_cfg(name).fixed_input_size:  # type: ignore[union-attr]
        options["dynamic_img_size"] = True
    try:
        stages: Any = timm.create_model(name, **options).feature_info
    except TypeError:
        raise UserError(f"model.backbone={name} takes only one image size, so it can't count whole images.") from None
    strides = dict(zip(stages.out_indices, stages.reduction(), strict=True))
    if not (indices := [index for index, stride in strides.items() if stride in FEATURE_STRIDES]):
        raise UserError(f"model.backbone={name} has no features at a stride of 4, 8 or 16 pixels.")
    return options | {"out_indices": indices}


def _create_model(name: str, weights: Path | None, **options: Any) -> nn.Module:
    with torch.random.fork_rng(devices=[]):
        untrained = timm.create_model(name, **options)
    if weights is None:
        return untrained
    source = {"state_dict": _convert_transformers_keys(load_file(weights)), "custom_load": False}
    model = timm.create_model(name, pretrained=True, pretrained_cfg_overlay=source, **options)
    # timm renames keys, and loads feature extractors without `strict`, so the file's keys don't show what it skipped.
    # From the same random state, a skipped layer equals the untrained one.
    for (key, loaded), initial in zip(model.named_parameters(), untrained.parameters(), strict=True):
        if loaded.dim() > 1 and initial.std() > 0 and torch.equal(loaded, initial):
            raise RuntimeError(f"it lacks {key}")
    return model


def _convert_transformers_keys(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return DINOv2 weights of the transformers library in timm's layout, and any other weights unchanged."""
    if "embeddings.mask_token" not in tensors:
        return tensors
    converted = {}
    for key, tensor in tensors.items():
        if ".query." in key:
            tensor = torch.cat([tensors[key.replace("query", part)] for part in ("query", "key", "value")])
        if not re.search(r"\.(key|value)\.|mask_token", key):
            for pattern, replacement in TRANSFORMERS_KEYS.items():
                key = re.sub(pattern, replacement, key)
            converted[key] = tensor
    return converted


@torch.no_grad()
def _check_strides(name: str, backbone: TimmBackbone) -> None:
    """Raise UserError unless each stage's map is exactly the image's size divided by its stride, at any image size."""
    backbone.eval()
    for height, width in PROBE_SIZES:
        expected = [(height // stride, width // stride) for stride in backbone.model.feature_info.reduction()]
        try:
            actual: object = [
                tuple(stage.shape[2:]) for stage in backbone.extract_stages(torch.zeros(1, 3, height, width))
            ]
        except (RuntimeError, AssertionError, ValueError) as error:
            actual = f"the error {str(error).partition(chr(10))[0]!r:.120}"
        if actual != expected:
            raise UserError(
                f"model.backbone={name} can't count images of any size: at {width}×{height} pixels it gives {actual}, "
                f"instead of maps of {expected}."
            )
    backbone.train()
