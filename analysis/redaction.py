"""Removal of directory paths and URI hosts from text that is shared with the results."""

import re
from collections.abc import Iterable
from typing import Any

import yaml

PATH_KEYS = ("path", "weights", "plugins")  # of a study file, also as the last part of a dotted key
LOCATION_KEYS = ("storage", "tracking")  # these name a user's servers, and have no effect on results
ABSOLUTE_PATH = re.compile(r"(?<![\w/.:)\]])(?:[a-z][a-z0-9+]*://|~?/|[A-Za-z]:\\)(?:[^\s/\\'\"]*[/\\])+(?=[^\s/\\])")
IP_ADDRESS = re.compile(r"(?<![\w.])\d{1,3}(?:\.\d{1,3}){3}(?!\.?\w)")
QUOTED_PATH = re.compile(r"""(['"])((?:~?/|[A-Za-z]:\\)[^'"\n]*)\1""")


def redact_path(path: str) -> str:
    """Return the last component of a path or URI, without its query."""
    location = path.partition("?")[0] if "://" in path else path
    return re.split(r"[/\\]", location.rstrip("/\\"))[-1]


def redact_text(text: str, paths: Iterable[str] = (), hosts: Iterable[str] = ()) -> str:
    """Return `text` with each absolute path or URI reduced to its last component, and without IP addresses.

    Args:
        text: An error message or a label.
        paths: Paths that may occur in `text`. Unlike others, these are also recognized if they contain spaces.
        hosts: Host names to replace.
    """
    for path in sorted(paths, key=len, reverse=True):
        text = text.replace(path, redact_path(path))
    for host in filter(None, hosts):
        text = re.sub(rf"(?<![\w-]){re.escape(host)}(?![\w-])", "node", text)
    text = IP_ADDRESS.sub("node", text)
    text = QUOTED_PATH.sub(lambda match: match[1] + redact_path(match[2]) + match[1], text)
    return ABSOLUTE_PATH.sub("", text)


def redact_config(config: Any, is_path: bool = False) -> Any:
    """Return a copy of a parsed study file in which paths are reduced to names and server locations are removed."""
    if isinstance(config, dict):
        return {
            key: redact_config(value, str(key).rpartition(".")[2] in PATH_KEYS)
            for key, value in config.items()
            if key not in LOCATION_KEYS
        }
    if isinstance(config, list):
        return [redact_config(item, is_path) for item in config]
    if isinstance(config, str) and (is_path or ABSOLUTE_PATH.match(config)):
        return redact_path(config)
    return config


def redact_study_file(study_file: str) -> str:
    """Return the YAML text of a study file with `redact_config` applied."""
    return yaml.safe_dump(redact_config(yaml.safe_load(study_file)), sort_keys=False, allow_unicode=True)
