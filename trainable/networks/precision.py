"""Mixed precision on a CPU, for `model.precision`. On CUDA, `train.mixed_precision` decides."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache

import torch

from trainable.config import Precision


@cache
def has_native_bfloat16() -> bool:
    """Return whether the processor multiplies in bfloat16. Emulation is slower than float32."""
    return torch.cpu._is_avx512_bf16_supported() and torch.backends.mkldnn.is_available()


def uses_bfloat16(precision: Precision, device: torch.device) -> bool:
    """Return whether `model.precision` results in bfloat16 on `device`."""
    return precision == "bfloat16" and device.type == "cpu" and has_native_bfloat16()


def autocast_on_cpu(precision: Precision, device: torch.device) -> AbstractContextManager:
    """Return a context in which convolutions and matrix products are in bfloat16 if `uses_bfloat16` holds."""
    return torch.autocast("cpu", torch.bfloat16) if uses_bfloat16(precision, device) else nullcontext()
