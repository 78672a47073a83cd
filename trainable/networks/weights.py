"""The initial weights that `model.weights` names: a backbone's, or a whole trained model's."""

import hashlib
import json
import re
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

from safetensors import SafetensorError, safe_open
from torch import Tensor

from trainable.config import ModelConfig, RunConfig
from trainable.errors import UserError
from trainable.storage.cache import get_or_build_cache_entry
from trainable.storage.hashing import compute_hash, get_file_version
from trainable.storage.uri import is_uri

ALTERNATIVES = "Set model.weights to a safetensors file, or to random to train from scratch."
HUB_FILE = "model.safetensors"


@dataclass(frozen=True)
class TrainedModel:
    """A file of `bmcount train` or `bmcount export`."""

    path: Path
    config: RunConfig
    max_count: int

    def load_part(self, part: str) -> dict[str, Tensor]:
        """Return the state dict of the network's submodule `part`."""
        with safe_open(self.path, "pt") as file:
            keys = [key for key in file.keys() if key.startswith(f"{part}.")]  # noqa: SIM118
            return {key.removeprefix(f"{part}."): file.get_tensor(key) for key in keys}


def resolve_weights_file(model: ModelConfig) -> Path | None:
    """Return the local safetensors file of `model.weights`, downloading it if needed, or None for random weights."""
    if model.weights == "random":
        return None
    if model.weights == "hub":
        return _download_from_hub(model.backbone)
    path = _download_from_storage(model.weights) if is_uri(model.weights) else Path(model.weights).expanduser()
    if not path.is_file():
        raise UserError(f"model.weights={path} does not exist.")
    if path.suffix != ".safetensors":
        raise UserError(
            f"model.weights={path} must be a .safetensors file. Other formats are pickles, which can run code."
        )
    return path


def read_trained_model(path: Path | None, model: ModelConfig) -> TrainedModel | None:
    """Return the trained model in `path`, or None where that holds only a backbone. Its layers must be `model`'s."""
    if path is None:
        return None
    try:
        with safe_open(path, "pt") as file:
            metadata = json.loads((file.metadata() or {}).get("bmcount", "{}"))
    except SafetensorError as error:
        raise UserError(f"model.weights={path} is not a valid safetensors file: {error}") from None
    if "config" not in metadata:
        return None
    if "backbone" in metadata:
        raise UserError(f"model.weights={path} lacks its frozen backbone. Make a whole model with `bmcount export`.")
    config = RunConfig.from_stored_dict(metadata["config"])
    expected = {key: value for key, value in asdict(config.model).items() if key not in ("weights", "precision")}
    if different := [
        f"model.{key}={json.dumps(value)}" for key, value in expected.items() if getattr(model, key) != value
    ]:
        raise UserError(f"model.weights={path} is a model with other layers. Set {', '.join(different)}.")
    return TrainedModel(path, config, metadata["max_count"])


def compute_weights_fingerprint(model: ModelConfig) -> str:
    path = resolve_weights_file(model)
    return compute_file_fingerprint(path) if path else "random"


def compute_file_fingerprint(path: Path) -> str:
    return _hash_file(path, get_file_version(path))


@cache
def _hash_file(path: Path, version: tuple) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


@cache
def _download_from_hub(backbone: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    # A cached copy comes first: a study must not change its weights half-way, or need the network twice. Most
    # repositories have the backbone's name, which spares the import of timm.
    is_tagged = re.fullmatch(r"\w+\.\w+", backbone, re.ASCII)
    if is_tagged and isinstance(path := try_to_load_from_cache(f"timm/{backbone}", HUB_FILE), str):
        return Path(path)
    repository = _get_hub_repository(backbone)
    if isinstance(path := try_to_load_from_cache(repository, HUB_FILE), str):
        return Path(path)
    try:
        return Path(hf_hub_download(repository, HUB_FILE))
    except OSError as error:  # the base class of the hub's HTTP, offline and missing-file errors
        cause = str(error).partition("\n")[0][:160]
        raise UserError(f"Can't get {repository} from huggingface.co: {cause} {ALTERNATIVES}") from error


def _get_hub_repository(backbone: str) -> str:
    import timm

    from trainable.networks.timm_backbones import TRANSFORMERS_MODELS

    if backbone in TRANSFORMERS_MODELS:
        return backbone
    try:
        pretrained = timm.get_pretrained_cfg(backbone)
    except RuntimeError as error:  # a known model with an unknown tag
        raise UserError(f"model.backbone={backbone}: {error}") from None
    if not pretrained or not pretrained.hf_hub_id:
        raise UserError(f"The hub has no weights for the backbone {backbone!r}. {ALTERNATIVES}")
    if pretrained.hf_hub_filename not in (None, HUB_FILE):
        raise UserError(f"The hub has the weights of {backbone!r} only as {pretrained.hf_hub_filename}. {ALTERNATIVES}")
    return pretrained.hf_hub_id


def _download_from_storage(uri: str) -> Path:
    from trainable.storage.directory import StorageDirectory

    source = StorageDirectory(uri)
    info = source.get_file_info("")
    if not info.is_file:
        raise UserError(f"model.weights={uri} does not exist.")
    name = f"weights/{compute_hash(uri, info.size, info.mtime_ns)}{Path(source.root).suffix}"
    return get_or_build_cache_entry(name, lambda path: path.write_bytes(source.read("")))
