"""The version check of stored files."""

from trainable.errors import UserError


def check_format_version(version: int, max_version: int, name: str) -> None:
    """Raise UserError if the file `name` has a format `version` above the supported `max_version`."""
    if version > max_version:
        raise UserError(
            f"{name} was written by a newer bmcount: it has format version {version}, and this one reads up to "
            f"{max_version}. Upgrade bmcount."
        )
