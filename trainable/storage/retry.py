"""Retries of S3 requests, so that a study survives an outage of its storage."""

import logging
import re
import time
from collections.abc import Callable

OUTAGE_TIMEOUT_SECONDS = 300
MAX_BACKOFF_SECONDS = 10

# PyArrow reports the AWS SDK's error only in the message of a plain OSError.
_SERVER_ERROR = re.compile(
    r"AWS Error (SLOW_DOWN|SERVICE_UNAVAILABLE|INTERNAL_FAILURE|THROTTLING|REQUEST_TIMEOUT)|HTTP status (5\d\d|429)"
)
_CONNECTION_ERROR = re.compile("AWS Error NETWORK_CONNECTION")

logger = logging.getLogger(__name__)


class OutageRetrier:
    """Repeats requests after server errors, and after connection errors once the storage is known to exist.

    Attributes:
        is_storage_reachable: Whether a request has succeeded. Until then a connection error probably means a wrong
            endpoint, and is raised at once.
    """

    def __init__(self) -> None:
        self.is_storage_reachable = False

    def call[T](self, request: Callable[[], T]) -> T:
        """Return `request()`, retried with exponential backoff for up to `OUTAGE_TIMEOUT_SECONDS`."""
        deadline, backoff_seconds = time.monotonic() + OUTAGE_TIMEOUT_SECONDS, 0.5
        while True:
            try:
                response = request()
            except OSError as error:
                if not self._is_transient(error) or time.monotonic() > deadline:
                    raise
                logger.warning("An S3 request failed, and is retried in %g s: %s", backoff_seconds, error)
                time.sleep(backoff_seconds)
                backoff_seconds = min(2 * backoff_seconds, MAX_BACKOFF_SECONDS)
            else:
                self.is_storage_reachable = True
                return response

    def _is_transient(self, error: OSError) -> bool:
        message = str(error)
        return bool(_SERVER_ERROR.search(message) or (self.is_storage_reachable and _CONNECTION_ERROR.search(message)))


S3_RETRIER = OutageRetrier()
