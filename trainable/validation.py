"""Validation of plain values against a config class, for study files, `fit` and Tune alike."""

import difflib
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any, get_origin, get_type_hints

from trainable.errors import UserError


def validate_config[T](config_class: type[T], values: Mapping[str, Any], prefix: str = "") -> T:
    """Build the dataclass `config_class` from `values`, or raise a UserError that lists every invalid key.

    `prefix` is the dotted path of `values`, such as "train.", for the messages.
    """
    from pydantic import ValidationError

    errors: list[str] = []
    normalized = _normalize_config(config_class, values, prefix, errors)
    try:
        config = _get_adapter(config_class).validate_python(normalized)  # type: ignore[arg-type]
    except ValidationError as validation_error:
        for error in validation_error.errors():
            key = prefix + ".".join(map(str, error["loc"]))
            if error["type"] == "value_error":  # raised by `__post_init__`, whose message starts with the field's name
                errors.append(f"{key.rstrip('.')}.{error['ctx']['error']}".lstrip("."))
            else:
                errors.append(f"{key}: {error['msg']} (got {error['input']!r:.60})")
    if errors:
        raise UserError("\n".join(errors))
    return config


def format_suggestion(invalid_name: str, choices: Iterable[str], prefix: str = "") -> str:
    """Return a sentence that names the choice closest to `invalid_name`, or else lists the top-level choices."""
    choices = list(choices)
    top_level = [choice for choice in choices if "." not in choice]
    matches = (
        difflib.get_close_matches(invalid_name.lower(), top_level, n=1, cutoff=0.75)
        or [choice for choice in choices if choice.endswith(f".{invalid_name}")]
        or difflib.get_close_matches(invalid_name.lower(), choices, n=1)
    )
    return f"Did you mean {prefix}{matches[0]}?" if matches else f"Choose from: {', '.join(top_level) or 'nothing'}."


@cache
def _get_adapter(config_class: type) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(config_class)


@cache
def _get_field_types(config_class: type) -> dict[str, Any]:
    hints = get_type_hints(config_class)
    return {field.name: hints[field.name] for field in fields(config_class)}


def _normalize_config(config_class: type, values: Mapping[str, Any], prefix: str, errors: list[str]) -> dict[str, Any]:
    """Drop unknown keys and empty sections, and wrap a single value that stands for a list. Append to `errors`."""
    field_types = _get_field_types(config_class)
    normalized: dict[str, Any] = {}
    for key, value in values.items():
        field_type = field_types.get(key)
        if field_type is None:
            errors.append(f"Unknown key {prefix}{key}. {format_suggestion(str(key), _list_keys(field_types), prefix)}")
        elif isinstance(field_type, type) and is_dataclass(field_type) and isinstance(value, Mapping):
            normalized[key] = _normalize_config(field_type, value, f"{prefix}{key}.", errors)
        elif is_dataclass(field_type) or get_origin(field_type) is dict:
            if isinstance(value, Mapping) or is_dataclass(value):
                normalized[key] = value
            elif value is not None:
                errors.append(f"{prefix}{key} is a section of keys, not {value!r:.60}")
        elif get_origin(field_type) is tuple and not isinstance(value, list | tuple):
            normalized[key] = [] if value is None else [value]
        elif isinstance(value, bool) and not _accepts_bool(field_type):
            errors.append(f"{prefix}{key} can't be {str(value).lower()}")
        else:
            normalized[key] = value
    return normalized


def _accepts_bool(field_type: Any) -> bool:
    return field_type in (bool, Any) or bool in getattr(field_type, "__args__", ())


def _list_keys(field_types: dict[str, Any]) -> list[str]:
    sections = {key: field_type for key, field_type in field_types.items() if is_dataclass(field_type)}
    return [*field_types, *(f"{key}.{field.name}" for key, section in sections.items() for field in fields(section))]
