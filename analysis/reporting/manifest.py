"""Writing a report's files in place of an earlier report's, and of no others."""

import re
from collections.abc import Mapping
from typing import Any

import yaml

from analysis.redaction import redact_config
from trainable.errors import UserError
from trainable.storage.directory import StorageDirectory
from trainable.storage.output_guard import OutputGuard

PAGE_NAME = "index.html"
FORMAT_1_MANIFEST = ".report-files"  # names without hashes
FORMAT_1_NAMES = re.compile(r"index\.html|(tables|figures|submissions|studies)/[a-z0-9_-]+\.[a-z]+")


def write_report_files(directory: StorageDirectory, prefix: str, files: Mapping[str, bytes], overwrite: bool) -> None:
    """Write `files` under `prefix`, and delete the unmodified files that only an earlier report had.

    Raises:
        UserError: If a file exists that no report wrote or that was edited, unless `overwrite` is set.
    """
    try:
        guard = OutputGuard(directory, "report", prefix=prefix, overwrite=overwrite)
        has_format_1_manifest = directory.exists(prefix + FORMAT_1_MANIFEST)
        if has_format_1_manifest:
            guard.adopt_files(_list_unmodified_format_1_files(directory, prefix, files))
        guard.write_files(files)
        guard.remove_stale_files()
        if has_format_1_manifest:
            directory.remove(prefix + FORMAT_1_MANIFEST)
    except OSError as error:
        raise UserError(f"Cannot write the report to {directory}: {error}") from None


def _list_unmodified_format_1_files(directory: StorageDirectory, prefix: str, files: Mapping[str, bytes]) -> list[str]:
    """Return the listed files that are no newer than the manifest, which a format-1 report wrote last.

    A copy of the directory resets modification times, so a study file must also agree with its replacement.
    """
    manifest_name = prefix + FORMAT_1_MANIFEST
    manifest_time = directory.get_file_info(manifest_name).mtime_ns
    listed_names = directory.read(manifest_name).decode(errors="replace").splitlines()
    return [
        name
        for name in filter(FORMAT_1_NAMES.fullmatch, listed_names)
        if directory.exists(prefix + name)
        and directory.get_file_info(prefix + name).mtime_ns <= manifest_time
        and (not name.startswith("studies/") or _is_same_study(directory.read(prefix + name), files.get(name)))
    ]


def _is_same_study(old_content: bytes, new_content: bytes | None) -> bool:
    """Return whether two study files agree in all shared keys but `settings`, which a new search changes."""

    def have_equal_values(old: Any, new: Any) -> bool:
        if isinstance(old, dict) and isinstance(new, dict):
            return all(have_equal_values(old[key], new[key]) for key in old.keys() & new.keys() - {"settings"})
        return old == new

    try:
        return have_equal_values(redact_config(yaml.safe_load(old_content)), yaml.safe_load(new_content or b""))
    except yaml.YAMLError:
        return False
