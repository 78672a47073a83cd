"""Whether the Triton kernels can run on a device."""

import os
import shutil
from functools import cache
from importlib.util import find_spec

import torch


@cache
def supports_triton(device: torch.device) -> bool:
    """Triton needs an Ampere GPU or a later one, and a C compiler to build its launcher."""
    if device.type != "cuda":
        return False
    compiler = os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")
    return bool(compiler and find_spec("triton")) and torch.cuda.get_device_capability(device) >= (8, 0)
