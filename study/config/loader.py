"""Reading of a study from a file or a preset, with overrides."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

import configs
from study.config.overrides import set_study_value
from study.config.schema import StudyConfig
from trainable.errors import UserError
from trainable.storage.uri import is_uri
from trainable.validation import format_suggestion

MAX_FILE_BYTES = 1_000_000
MAX_VALUE_COUNT = 200_000  # YAML aliases can expand a small file to any size
PATH_KEYS = ("data.path", "model.weights", "plugins")
DATABASE_KEYS = ("search.storage", "tracking.mlflow")
SQLITE_PREFIX = "sqlite:///"

type Overrides = Mapping[str, Any] | Sequence[str]


class _UniqueKeyLoader(yaml.SafeLoader):
    """Rejects a repeated key, which would otherwise replace the first silently."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        keys = set()
        for key, _ in node.value:
            if str(key.value) in keys:
                raise yaml.MarkedYAMLError(problem=f"the key {key.value} is given twice", problem_mark=key.start_mark)
            keys.add(str(key.value))
        return super().construct_mapping(node, deep)


def list_presets() -> dict[str, Path]:
    """Return the file of each preset, by name."""
    return {path.stem: path for path in sorted(Path(configs.__file__).parent.glob("*.yaml"))}


def get_preset_path(name: str) -> Path:
    """Return the file of the preset `name`, or raise UserError."""
    if name not in list_presets():
        raise UserError(f"There is no study file or preset {name!r}. {format_suggestion(name, list_presets())}")
    return list_presets()[name]


def load_study(source: str | Path | Mapping[str, Any], overrides: Overrides = ()) -> StudyConfig:
    """Return the config in `source` with `overrides` applied. Plug-ins are not loaded, and names are not checked.

    Args:
        source: A study file, the name of a preset, or a study file's values.
        overrides: Values by dotted key, or strings of the form KEY=VALUE with YAML values.
    """
    if isinstance(source, Mapping):
        values, default_name = _copy_as_plain_values(source), "study"
    else:
        path = Path(source) if Path(source).is_file() else get_preset_path(str(source))
        values, default_name = _resolve_paths(_read_study_file(path, str(source)), path.parent), path.stem
    pairs = (
        _copy_as_plain_values(overrides).items() if isinstance(overrides, Mapping) else map(_parse_override, overrides)
    )
    for key, value in pairs:
        set_study_value(values, key, value)
    values = _resolve_paths(values, Path.cwd())
    return StudyConfig.from_dict(values | {"name": str(values.get("name") or default_name)})


def dump_study_yaml(study: StudyConfig) -> str:
    """Return the text of a study file with every key of `study`."""
    return yaml.safe_dump(study.to_dict(), sort_keys=False, allow_unicode=True)


def _read_study_file(path: Path, source: str) -> dict[str, Any]:
    if (size := path.stat().st_size) > MAX_FILE_BYTES:
        raise UserError(f"{source} has {size} bytes, but a study file has at most {MAX_FILE_BYTES}.")
    values = _parse_yaml(path.read_bytes(), source)
    if not isinstance(values, dict):
        raise UserError(f"{source} must hold keys and values, such as `seeds: 3`.")
    return values


def _parse_yaml(text: str | bytes, source: str) -> Any:
    try:
        values = yaml.load(text, _UniqueKeyLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{source}{line}: {error.problem}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise UserError(f"{source} is not YAML saved as UTF-8: {str(error).splitlines()[0]}") from None
    nodes = [values]
    for node in nodes:  # the list grows while it is read
        nodes += node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
        if len(nodes) > MAX_VALUE_COUNT:
            raise UserError(f"{source} expands to more than {MAX_VALUE_COUNT} values.")
    return values


def _parse_override(override: str) -> tuple[str, Any]:
    key, separator, text = override.partition("=")
    if not separator:
        raise UserError(f"--set takes KEY=VALUE, not {override!r}.")
    # A directory may be called `2024` or `a #1`, which YAML would read as something else.
    is_literal = key in ("data.path", "model.weights", "name") and text not in ("", "null") and text[0] not in "'\""
    return key, text if is_literal else _parse_yaml(text, f"--set {key}")


def _copy_as_plain_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return a deep copy in which paths are strings, and NumPy values are numbers and lists."""
    return json.loads(json.dumps(dict(values), default=lambda value: getattr(value, "tolist", value.__str__)()))


def _resolve_paths(value: Any, directory: Path, key: str = "") -> Any:
    """Return a copy of the value of the dotted `key`, in which paths are absolute, also in a grid or a variant."""
    if isinstance(value, dict):
        return {name: _resolve_paths(item, directory, f"{key}.{name}") for name, item in value.items()}
    if isinstance(value, list):
        return [_resolve_paths(item, directory, key) for item in value]
    if not isinstance(value, str):
        return value
    if key.endswith(DATABASE_KEYS) and value.startswith(SQLITE_PREFIX):
        return SQLITE_PREFIX + os.path.abspath(directory / value.removeprefix(SQLITE_PREFIX))
    is_keyword = key.endswith("model.weights") and value in ("hub", "random")
    if key.endswith(PATH_KEYS) and not is_keyword and not is_uri(value):
        return os.path.abspath(directory / Path(value).expanduser())
    return value
