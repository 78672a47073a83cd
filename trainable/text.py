"""Safe display of text that comes from users' files."""

import re

# C0 and C1 controls except tab and newline, bidirectional overrides, and surrogates.
_UNSAFE_CHARACTER_PATTERN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_control_characters(text: str) -> str:
    """Return ``text`` with a Python escape sequence for each character that a terminal would interpret."""
    return _UNSAFE_CHARACTER_PATTERN.sub(lambda match: ascii(match[0])[1:-1], text)


def escape_undecodable(name: str) -> str:
    r"""Return a file name as valid Unicode. A byte that is not UTF-8, as in a Latin-1 name, becomes ``\xNN``."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")
