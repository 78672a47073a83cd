"""Listing of a dataset's files, without hidden files and without bmcount's own output."""

import os
import re
from pathlib import Path

from trainable.storage.manifest import MANIFEST_NAME_PATTERN, compute_content_hash, parse_manifest
from trainable.storage.run_store import STUDY_MARKER, STUDY_SUBDIRECTORIES

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".webp")
# The overlays of `bmcount predict`, which are recognized even where their manifest was not copied.
_OVERLAY_PATTERN = re.compile(rf"({'|'.join(map(re.escape, IMAGE_SUFFIXES))})\.(density|points)\.jpg$", re.IGNORECASE)


def find_files(directory: Path) -> list[Path]:
    """Return every input file below ``directory``, sorted by path. Symbolic links are followed, except in cycles."""
    paths: list[str] = []
    output_hashes: dict[str, list[str]] = {}
    ancestors = {str(directory): {os.path.realpath(directory)}}
    for parent, subdirectories, names in os.walk(directory, followlinks=True):
        visited = ancestors.pop(parent)
        excluded = STUDY_SUBDIRECTORIES if _is_study_directory(parent, subdirectories, names) else ()
        targets = {
            name: os.path.realpath(os.path.join(parent, name))
            for name in subdirectories
            if _is_visible(name) and name not in excluded
        }
        subdirectories[:] = [name for name, target in targets.items() if target not in visited]
        ancestors |= {os.path.join(parent, name): visited | {targets[name]} for name in subdirectories}
        for manifest_name in filter(MANIFEST_NAME_PATTERN.fullmatch, names):
            for name, hashes in parse_manifest(Path(parent, manifest_name).read_bytes()).items():
                output_hashes.setdefault(os.path.join(parent, name), []).extend(hashes)
        paths += [
            os.path.join(parent, name) for name in names if _is_visible(name) and not _OVERLAY_PATTERN.search(name)
        ]
    return [
        Path(path)
        for path in sorted(paths)
        if path not in output_hashes or compute_content_hash(Path(path).read_bytes()) not in output_hashes[path]
    ]


def find_images(directory: Path) -> list[Path]:
    """Return the image files among ``find_files(directory)``."""
    return [path for path in find_files(directory) if is_image(path)]


def is_image(path: Path) -> bool:
    """Return whether ``path`` has the suffix of a supported image format."""
    return path.suffix.lower() in IMAGE_SUFFIXES


def _is_visible(name: str) -> bool:
    return not name.startswith((".", "~$")) and name != "__MACOSX"


def _is_study_directory(directory: str, subdirectories: list[str], file_names: list[str]) -> bool:
    has_results = "results" in subdirectories and os.path.exists(os.path.join(directory, "results", "runs.parquet"))
    return has_results or STUDY_MARKER in file_names or (".lock" in file_names and "records" in subdirectories)
