"""The node-local cache of prepared data, which any number of processes may fill concurrently."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from trainable.storage.atomic import acquire_file_lock, commit_partial_path, create_partial_path


def get_cache_directory() -> Path:
    """Return `$BMCOUNT_CACHE`, or `~/.cache/bmcount`."""
    return Path(os.environ.get("BMCOUNT_CACHE") or "~/.cache/bmcount").expanduser().absolute()


def get_or_build_cache_entry(name: str, build: Callable[[Path], object]) -> Path:
    """Return the path of the entry `name`. If it is missing, `build(path)` creates it, as a file or a directory.

    The entry appears atomically. On a file system with locks it is built once, and `build` may find the partial
    output of an interrupted call at `path`.
    """
    path = get_cache_directory() / name
    if path.exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    with acquire_file_lock(f"{path}.lock") as is_locked:
        if not path.exists():
            partial = path.with_name(f"{path.name}.partial") if is_locked else create_partial_path(path)
            build(partial)
            if path.is_dir():  # a process without the lock finished first
                shutil.rmtree(partial)
            else:
                commit_partial_path(partial, path)
    return path
