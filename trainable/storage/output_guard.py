"""Protection of existing files from the commands that write output.

A command records the SHA-256 of each file that it writes in a hidden manifest in the output directory. It replaces or
deletes a file only if the file still has a recorded hash.
"""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from trainable.errors import UserError
from trainable.storage.directory import StorageDirectory
from trainable.storage.manifest import Manifest, compute_content_hash, get_manifest_name, parse_manifest

MAX_LISTED_CONFLICTS = 5


class OutputGuard:
    """Writer of one command's files in one directory, local or on S3.

    Args:
        directory: The directory that contains the output.
        command: The command's name. Each command has its own manifest, and owns only the files listed there.
        prefix: The output's subdirectory within ``directory``, with a trailing slash.
        overwrite: Whether to replace files that the command did not write, or that were modified since.
    """

    def __init__(self, directory: StorageDirectory, command: str, *, prefix: str = "", overwrite: bool = False) -> None:
        self._directory, self._command, self._prefix, self._overwrite = directory, command, prefix, overwrite
        self._manifest_name = prefix + get_manifest_name(command)
        has_manifest = directory.exists(self._manifest_name)
        self._manifest: Manifest = parse_manifest(directory.read(self._manifest_name)) if has_manifest else {}
        self._written_names: set[str] = set()

    def adopt_files(self, names: Iterable[str]) -> None:
        """Treat the current content of ``names`` as the command's own, for output that predates manifests."""
        for name in names:
            if name not in self._manifest and (content_hash := self._read_hash(name)):
                self._manifest[name] = [content_hash]

    def check_writable(self, names: Iterable[str]) -> None:
        """Raise ``UserError`` if any of ``names`` may not be replaced. Call it before expensive work."""
        self._reject_conflicts(dict.fromkeys(names))

    def write_files(self, files: Mapping[str, bytes]) -> None:
        """Write ``files``, a mapping from name to content, or none of them if one may not be replaced."""
        hashes = {name: compute_content_hash(content) for name, content in files.items()}
        self._reject_conflicts(hashes)
        # Both the old and the new hash are recorded first, so that an interrupted call leaves no unlisted file.
        self._write_manifest({name: [*self._manifest.get(name, []), hashes[name]] for name in files})
        for name, content in files.items():
            self._directory.write(self._prefix + name, content)
        self._write_manifest({name: [hashes[name]] for name in files})
        self._written_names.update(files)

    def remove_stale_files(self) -> None:
        """Delete the unmodified files of earlier calls that this guard did not write. Modified ones are kept."""
        for name in self._manifest.keys() - self._written_names:
            if self._read_hash(name) in self._manifest.pop(name):
                self._directory.remove(self._prefix + name)
        self._write_manifest({})

    def _reject_conflicts(self, new_hashes: Mapping[str, str | None]) -> None:
        if self._overwrite:
            return
        conflicts = [
            name
            for name, new_hash in new_hashes.items()
            if self._read_hash(name) not in (None, new_hash, *self._manifest.get(name, []))
        ]
        if conflicts:
            listed = ", ".join(self._prefix + name for name in conflicts[:MAX_LISTED_CONFLICTS])
            if len(conflicts) > MAX_LISTED_CONFLICTS:
                listed += f" and {len(conflicts) - MAX_LISTED_CONFLICTS:,} more files"
            raise UserError(
                f"Cannot replace {listed} in {self._directory}: not written by `bmcount {self._command}`, or modified "
                "since. Choose another output path, or pass --overwrite."
            )

    def _read_hash(self, name: str) -> str | None:
        if not self._directory.exists(self._prefix + name):
            return None
        return compute_content_hash(self._directory.read(self._prefix + name))

    def _write_manifest(self, updates: Manifest) -> None:
        self._manifest |= updates
        self._directory.write(self._manifest_name, json.dumps(self._manifest, sort_keys=True).encode())


class OutputFile:
    """A single output file. The constructor raises ``UserError`` if the file may not be replaced."""

    def __init__(self, path: Path, command: str, *, overwrite: bool = False) -> None:
        if path.is_dir():
            raise UserError(f"The output path {path} is a directory; expected a file name.")
        self.path = path
        self._guard = OutputGuard(StorageDirectory(path.parent), command, overwrite=overwrite)
        self._guard.check_writable([path.name])

    def write(self, content: bytes) -> None:
        """Write ``content`` atomically, and record its hash."""
        self._guard.write_files({self.path.name: content})
