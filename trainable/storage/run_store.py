"""The files of runs in a study's output directory: records, models and checkpoints."""

import json
import re
from collections.abc import Container
from datetime import UTC, datetime
from typing import Any

from trainable.errors import UserError
from trainable.storage.atomic import PARTIAL_FILE_PATTERN
from trainable.storage.directory import StorageDirectory
from trainable.storage.format_version import check_format_version

RECORD_FORMAT = 1
RUN_FILE_PATTERN = re.compile(r"([0-9a-f]{16})\.(json|safetensors)")

# The file that identifies a study's output directory, and the subdirectories that the study writes there.
STUDY_MARKER = ".bmcount-study"
STUDY_SUBDIRECTORIES = (
    *("records", "searches", "checkpoints", "models", "results"),
    *("report", "tensorboard", "logs", "optuna"),
)


def get_checkpoint_name(run_id: str) -> str:
    return f"checkpoints/{run_id}.safetensors"


def get_model_name(run_id: str) -> str:
    return f"models/{run_id}.safetensors"


def get_record_name(run_id: str) -> str:
    return f"records/{run_id}.json"


def get_log_name(run_id: str) -> str:
    return f"logs/{run_id}.txt"


class RunStore(StorageDirectory):
    """A study's output directory. A run has finished if and only if it has a record."""

    def list_run_ids(self, subdirectory: str) -> set[str]:
        """Return the IDs that have a file in `subdirectory`: "records", "models" or "checkpoints"."""
        matches = (RUN_FILE_PATTERN.fullmatch(info.base_name) for info in self.list_files(subdirectory))
        return {match[1] for match in matches if match}

    def has_record(self, run_id: str) -> bool:
        return self.exists(get_record_name(run_id))

    def read_record(self, run_id: str) -> dict[str, Any]:
        return self.read_json(get_record_name(run_id))

    def write_record(self, run_id: str, record: dict[str, Any]) -> None:
        """Store `record`, and then delete the run's checkpoint."""
        self.write_json(get_record_name(run_id), record)
        self.remove(get_checkpoint_name(run_id))

    def append_log(self, run_id: str, text: str) -> None:
        """Add `text` to the run's log, under the current time."""
        name = get_log_name(run_id)
        entry = f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC\n{text.rstrip()}\n\n".encode(errors="backslashreplace")
        self.write(name, (self.read(name) if self.exists(name) else b"") + entry)

    def read_json(self, name: str) -> dict[str, Any]:
        """Return the object that `write_json` stored as `name`."""
        try:
            content = json.loads(self.read(name))
            version = content.pop("format_version")
        except (ValueError, KeyError, AttributeError, TypeError):
            raise UserError(f"{self.get_path(name)} is damaged. Delete it, and it will be created again.") from None
        check_format_version(version, RECORD_FORMAT, self.get_path(name))
        return content

    def write_json(self, name: str, content: dict[str, Any]) -> None:
        """Store `content` with the format version."""
        self.write(name, json.dumps({"format_version": RECORD_FORMAT} | content).encode())

    def remove_stale_files(self, finished_run_ids: Container[str]) -> None:
        """Delete the partial files of interrupted writes, and the checkpoints of `finished_run_ids`.

        Call it only while no run is training. Any other checkpoint is kept, since a later plan may resume it.
        """
        for subdirectory in ("checkpoints", "records", "models", "results", "searches"):
            for info in self.list_files(subdirectory):
                match = RUN_FILE_PATTERN.fullmatch(info.base_name)
                is_obsolete = subdirectory == "checkpoints" and match and match[1] in finished_run_ids
                if is_obsolete or PARTIAL_FILE_PATTERN.fullmatch(info.base_name):
                    self.remove(f"{subdirectory}/{info.base_name}")
