"""Formatting of numbers, noise conditions and settings for tables and figures."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from analysis.redaction import redact_text
from analysis.run_tags import get_setting_key

CLEAN = "clean"  # the label of the condition without added noise
SETTING_SYMBOLS = {"lam": "λ", "alpha": "α", "beta": "β", "sigma": "σ"}
CONTROL_CATEGORIES = ("Cc", "Cs")
MAX_FILE_STEM_LENGTH = 60


@dataclass(frozen=True)
class NoiseKind:
    """How the levels of one kind of noise are displayed. `unit` is "fraction", "pixels" or empty."""

    short_name: str
    axis_label: str
    unit: str = ""

    @property
    def scale(self) -> int:
        """The factor from a stored level to a displayed one."""
        return 100 if self.unit == "fraction" else 1

    def format_level(self, level: float) -> str:
        """Return a level with its unit, such as `5%` or `8 px`."""
        return f"{level * self.scale:g}" + {"fraction": "%", "pixels": " px"}.get(self.unit, "")


BUILTIN_NOISE_KINDS = {
    "jitter": NoiseKind("jitter", "jitter, % of height", "fraction"),
    "jitter_pixels": NoiseKind("jitter", "jitter, pixels", "pixels"),
    "jitter_gaussian": NoiseKind("Gaussian jitter", "Gaussian jitter σ, pixels", "pixels"),
    "jitter_head": NoiseKind("head jitter", "jitter, % of head size", "fraction"),
    "offset": NoiseKind("offset", "offset, pixels", "pixels"),
    "drop_dense": NoiseKind("dense drop", "dropped points in dense regions, %", "fraction"),
    "drop": NoiseKind("drop", "dropped points, %", "fraction"),
    "spurious": NoiseKind("spurious", "spurious points, %", "fraction"),
}


def get_noise_kind(kind: str, metadata: Mapping[str, Any]) -> NoiseKind:
    """Return the display of a noise kind: a built-in one, or else as the results' metadata declares it."""
    if kind in BUILTIN_NOISE_KINDS:
        return BUILTIN_NOISE_KINDS[kind]
    declared = (metadata.get("noise_kinds") or {}).get(kind) or {}
    unit = declared.get("unit") or ""
    suffix = {"fraction": ", %", "pixels": ", pixels"}.get(unit, "")
    return NoiseKind(kind, (declared.get("display_name") or kind) + suffix, unit)


def format_noise_name(condition: Mapping[str, float], metadata: Mapping[str, Any]) -> str:
    """Return the label of a noise condition, such as `drop 10% + jitter 5%`. It identifies the condition."""
    kinds = [(get_noise_kind(kind, metadata), level) for kind, level in sorted(condition.items()) if kind != "none"]
    return " + ".join(f"{kind.short_name} {kind.format_level(level)}" for kind, level in kinds) or CLEAN


def format_noise_levels(kind: str, levels: Iterable[float], metadata: Mapping[str, Any]) -> str:
    """Return the label of several levels of one kind, such as `jitter 5%, 15%`."""
    display = get_noise_kind(kind, metadata)
    return f"{display.short_name} {', '.join(map(display.format_level, sorted(levels)))}"


def format_setting_name(column: str) -> str:
    """Return the display name of a setting's column: its symbol, or its key in a study file."""
    key = get_setting_key(column)
    return SETTING_SYMBOLS.get(key, key)


def format_setting_value(value: Any) -> str:
    """Return a setting's value as text: floats with three significant digits, and booleans as in YAML."""
    if isinstance(value, bool) or value is None:
        return {True: "true", False: "false", None: "null"}[value]
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() and abs(value) < 1e6 else f"{value:.3g}"
    return redact_text(str(value))


def format_number(value: float, spec: str) -> str:
    """Return `format(value, spec)` with a typographic minus sign."""
    text = format(value, spec)
    return "−" + text[1:] if text.startswith("-") else text


def format_count(count: int, noun: str) -> str:
    """Return a count with its noun in the singular or the regular plural."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def join_names(names: Iterable[str]) -> str:
    """Return names as an English list: `A, B and C`."""
    *leading, last = list(names) or [""]
    return f"{', '.join(leading)} and {last}" if leading else last


def collapse_whitespace(value: object) -> str:
    """Return a value as one line without control characters, which would break a table row or drive a terminal."""
    text = str(value)
    if not text.isprintable():
        text = "".join(
            " " if unicodedata.category(character) in CONTROL_CATEGORIES else character for character in text
        )
    return " ".join(text.split())


def build_file_stems(names: Iterable[str]) -> list[str]:
    """Return a distinct file name stem of lowercase letters, digits, `_` and `-` for each name."""
    stems: list[str] = []
    for name in names:
        stem = base = re.sub(r"[^a-z0-9_]+", "-", name.lower()).strip("-")[:MAX_FILE_STEM_LENGTH] or "unnamed"
        copy_count = 1
        while stem in stems:
            copy_count += 1
            stem = f"{base}-{copy_count}"
        stems.append(stem)
    return stems
