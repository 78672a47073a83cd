"""Atomic creation of local files, and locks that end with their process."""

import errno
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock

PARTIAL_FILE_PATTERN = re.compile(r"\.[0-9a-f]{32}\.partial")


def create_partial_path(target: Path) -> Path:
    """Return a unique hidden path beside `target`, which matches `PARTIAL_FILE_PATTERN`."""
    return target.with_name(f".{uuid.uuid4().hex}.partial")


def commit_partial_path(partial: Path, target: Path) -> None:
    """Flush the file `partial` to the disk and rename it to `target`. A directory is only renamed."""
    if partial.is_file():
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
    partial.replace(target)


@contextmanager
def acquire_file_lock(path: str | Path, timeout_seconds: float = -1) -> Iterator[bool]:
    """Hold an exclusive lock on `path`, and yield True. Yield False if the file system has no `flock`.

    A marker file is no substitute for `flock`: it would outlive a killed process, and block its successor.

    Raises:
        filelock.Timeout: Another process held the lock for `timeout_seconds`.
    """
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(path, timeout=timeout_seconds, fallback_to_soft=False))
            is_locked = True
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                raise
            is_locked = False
        yield is_locked
