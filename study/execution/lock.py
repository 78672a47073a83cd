"""The lock that allows one driver for each output directory. It ends with its process, however that ends.

S3 and some cluster file systems have no locks. There a second driver repeats work, and writes the same records.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import Timeout

from trainable.errors import UserError
from trainable.storage.atomic import acquire_file_lock
from trainable.storage.directory import StorageDirectory

LOCK_NAME = ".lock"


@contextmanager
def acquire_study_lock(directory: StorageDirectory) -> Iterator[bool]:
    """Lock `directory`, and yield whether it supports locks. Raise UserError if another driver holds the lock."""
    if not directory.is_local:
        yield False
        return
    Path(directory.root).mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            is_locked = stack.enter_context(acquire_file_lock(directory.get_path(LOCK_NAME), timeout_seconds=1))
        except Timeout:
            raise UserError(f"Another bmcount is running in {directory}. Follow it with `bmcount status`.") from None
        yield is_locked


def is_study_locked(directory: StorageDirectory) -> bool | None:
    """Return whether a driver is running in `directory`, or None if that cannot be determined."""
    if not directory.is_local:
        return None
    try:
        with acquire_file_lock(directory.get_path(LOCK_NAME), timeout_seconds=0) as is_locked:
            return False if is_locked else None
    except Timeout:
        return True
    except OSError:  # another user's directory
        return None
