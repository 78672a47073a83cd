"""A local or S3 directory whose files are written atomically."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from trainable.errors import UserError
from trainable.storage.atomic import commit_partial_path, create_partial_path
from trainable.storage.retry import S3_RETRIER
from trainable.storage.uri import is_uri, reject_uri_credentials

if TYPE_CHECKING:
    from pyarrow import fs


class StorageDirectory:
    """A directory of files, named by relative paths with forward slashes. S3 requests are retried during an outage.

    Args:
        location: A local path or an s3:// URI.
    """

    def __init__(self, location: str | Path) -> None:
        self.is_local = not is_uri(location)
        if self.is_local:
            # Absolute, because Ray Tune changes the working directory.
            self.location = self.root = str(Path(location).expanduser().resolve())
            return
        self.location = str(location)
        reject_uri_credentials(self.location)
        if (scheme := self.location.partition("://")[0]) != "s3":
            raise UserError(f"The scheme {scheme}:// is not supported. Give a directory or an s3:// URI.")

        from pyarrow import fs

        try:
            self.filesystem, root = fs.FileSystem.from_uri(self.location)
        except (OSError, ValueError) as error:
            raise UserError(f"Cannot open {self.location}: {error}") from None
        self.root = root.rstrip("/")

    @cached_property
    def filesystem(self) -> "fs.FileSystem":
        """PyArrow's file system. A local one is created on first use, since the import takes up to half a second."""
        from pyarrow import fs

        return fs.LocalFileSystem()

    def __str__(self) -> str:
        return self.location

    def get_path(self, name: str) -> str:
        """Return the path of `name` within `self.filesystem`."""
        return f"{self.root}/{name}" if name else self.root

    def get_file_info(self, name: str) -> "fs.FileInfo":
        """Return the type, size and modification time of `name`."""
        return self._request(lambda: self.filesystem.get_file_info(self.get_path(name)))

    def exists(self, name: str) -> bool:
        if self.is_local:
            return Path(self.get_path(name)).exists()
        return self.get_file_info(name).type.name != "NotFound"

    def list_files(self, name: str = "", recursive: bool = False) -> list["fs.FileInfo"]:
        """Return the files in the subdirectory `name`, which may be missing."""
        from pyarrow import fs

        selector = fs.FileSelector(self.get_path(name), allow_not_found=True, recursive=recursive)
        return [info for info in self._request(lambda: self.filesystem.get_file_info(selector)) if info.is_file]

    def read(self, name: str) -> bytes:
        """Return the content of the file `name`."""
        if self.is_local:
            return Path(self.get_path(name)).read_bytes()

        def download() -> bytes:
            with self.filesystem.open_input_file(self.get_path(name)) as stream:
                return stream.read()

        return self._request(download)

    def write(self, name: str, content: bytes | memoryview) -> None:
        """Create or replace the file `name`. After any interruption it has either its old or its new content."""
        if not self.is_local:
            self._request(lambda: self._upload(name, content))
            return
        target = Path(self.get_path(name))
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = create_partial_path(target)
        try:
            partial.write_bytes(content)
            commit_partial_path(partial, target)
        finally:
            partial.unlink(missing_ok=True)

    def remove(self, name: str) -> None:
        """Delete the file `name`, if it exists."""
        if self.is_local:
            Path(self.get_path(name)).unlink(missing_ok=True)
            return
        with suppress(FileNotFoundError):
            self._request(lambda: self.filesystem.delete_file(self.get_path(name)))

    def _request[T](self, request: Callable[[], T]) -> T:
        return request() if self.is_local else S3_RETRIER.call(request)

    def _upload(self, name: str, content: bytes | memoryview) -> None:
        def upload() -> None:
            with self.filesystem.open_output_stream(self.get_path(name), compression=None) as stream:
                stream.write(content)

        # Closing the stream commits whatever was written, also after an exception. Python raises KeyboardInterrupt
        # only in the main thread, so in another thread the stream is never closed early.
        with ThreadPoolExecutor(1) as pool:
            pool.submit(upload).result()
