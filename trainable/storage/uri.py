"""Classification and validation of storage locations."""

import re
from pathlib import Path
from urllib.parse import unquote

from trainable.errors import UserError

_CREDENTIALS = re.compile(
    r"://[^/]*(@|:.*@)|[?&;][^=&]*(key|secret|token|passw|pwd|credential|signature)[^=&]*=|[?&][^=&]*=[^&]*@",
    re.IGNORECASE | re.DOTALL,
)


def is_uri(location: str | Path) -> bool:
    """Return whether `location` has a scheme."""
    return "://" in str(location)


def reject_uri_credentials(location: str) -> None:
    """Raise UserError if `location` is a URI with credentials, at any depth of percent-encoding.

    URIs are printed and stored. The message does not repeat this one.
    """
    if not is_uri(location):
        return
    while not _CREDENTIALS.search(location):
        if (decoded := unquote(location)) == location:
            return
        location = decoded
    raise UserError(
        "A URI contains credentials, which would be written to logs and results. Pass them in the environment: "
        "for S3, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
    )
