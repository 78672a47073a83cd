"""The hidden file in which a command lists its output files and their hashes."""

import hashlib
import json
import re
from pathlib import PurePosixPath

type Manifest = dict[str, list[str]]  # file name, relative to the manifest, to the hashes of its known versions

MANIFEST_NAME_PATTERN = re.compile(r"\.bmcount-[a-z-]+\.json")


def get_manifest_name(command: str) -> str:
    """Return the file name of ``command``'s manifest."""
    return f".bmcount-{command}.json"


def compute_content_hash(content: bytes) -> str:
    """Return the hexadecimal SHA-256 of ``content``."""
    return hashlib.sha256(content).hexdigest()


def parse_manifest(content: bytes) -> Manifest:
    """Return the entries that lie below the manifest's directory. A corrupt manifest has no entries."""
    try:
        entries = {name: list(hashes) for name, hashes in json.loads(content).items()}
    except (ValueError, AttributeError, TypeError):
        return {}
    return {
        name: hashes
        for name, hashes in entries.items()
        if not name.startswith("/") and ".." not in PurePosixPath(name).parts
    }
