"""Content hashes for run IDs and cache keys."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

# Part of every run id and cache key. Raise it when a fix changes results.
NUMERICS_VERSION = 1


def compute_hash(*parts: Any) -> str:
    """A short, stable name for JSON-like values."""
    return hashlib.sha256(json.dumps([NUMERICS_VERSION, parts], sort_keys=True).encode()).hexdigest()[:16]


def get_file_version(path: str | Path) -> tuple[int, int, int]:
    """Return a cache key for a file's content. Its change time alone may stay the same when it is replaced quickly."""
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_ctime_ns
