"""The machine and the library versions that a result came from."""

import hashlib
import platform
import re
import secrets
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

from trainable.storage.cache import get_or_build_cache_entry

RECORDED_PACKAGES = ("bmcount", "torch", "timm", "numba", "numpy", "scipy", "pillow", "ray", "optuna")
NODE_LABEL_PATTERN = re.compile(r"node-[0-9a-f]{8}")


def get_default_device() -> str:
    """Return "cuda" if PyTorch can use a GPU, and else "cpu"."""
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"


def get_host_name() -> str:
    """Return this machine's name, for messages. Results store `anonymize_host_name` of it."""
    return platform.node()


def anonymize_host_name(host_name: str) -> str:
    """Return a stable label that does not reveal `host_name`. A label is returned unchanged."""
    if NODE_LABEL_PATTERN.fullmatch(host_name):
        return host_name
    salt = get_or_build_cache_entry("node-label-salt", lambda path: path.write_text(secrets.token_hex())).read_text()
    return f"node-{hashlib.sha256((salt + host_name).encode()).hexdigest()[:8]}"


def describe_machine(device: str, thread_count: int) -> dict[str, str]:
    """Return the `device`, `hardware`, `node` and `versions` fields of a record."""
    hardware = f"{_get_processor_name()}, {thread_count} thread{'s' * (thread_count > 1)}"
    if device == "cuda":
        import torch

        hardware = f"{torch.cuda.get_device_name()}; {hardware}"
    node = anonymize_host_name(get_host_name())
    return {"device": device, "hardware": hardware, "node": node, "versions": _format_versions()}


@cache
def _get_processor_name() -> str:
    path = Path("/proc/cpuinfo")
    lines = path.read_text().splitlines() if path.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else platform.processor() or platform.machine()


@cache
def _format_versions() -> str:
    versions = {"python": platform.python_version()}
    versions |= {name: package.version for name in RECORDED_PACKAGES for package in distributions(name=name)}
    return ", ".join(f"{name} {version}" for name, version in versions.items())
