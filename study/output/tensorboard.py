"""Curves and hyperparameters for TensorBoard, in one event file for each run ID."""

import re
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import RecordWriter
from tensorboardX.summary import hparams

from study.output.tracking import get_curve_values, get_final_metrics, get_hyperparameters
from trainable.run_request import RunRequest
from trainable.storage.directory import StorageDirectory

UPLOAD_INTERVAL_SECONDS = 30  # for each running run, since S3 cannot append


@dataclass
class _EventFile:
    path: Path
    writer: RecordWriter
    upload_time: float


class TensorBoardTracker:
    """Writes below `tensorboard/` in `directory`. tensorboardX's own writers would put the host name in file names."""

    def __init__(self, directory: StorageDirectory) -> None:
        self._directory = directory
        self._staging_directory = None if directory.is_local else tempfile.TemporaryDirectory(prefix="bmcount-")
        self._files: dict[str, _EventFile] = {}

    def log_epochs(self, request: RunRequest, rows: list[dict], result: Mapping[str, Any] | None) -> None:
        name = _get_file_name(request)
        if rows[0]["epoch"] == 1:
            self._open_file(name)
        file = self._files[name]
        summaries = [(row["epoch"], _build_summary(get_curve_values(row))) for row in rows]
        if result:
            metrics = get_final_metrics(result)
            # Without the first summary, TensorBoard derives the columns from all runs, whose methods' settings differ.
            _, session_start, session_end = hparams(get_hyperparameters(request), metrics)
            summaries += [(rows[-1]["epoch"], item) for item in (session_start, _build_summary(metrics), session_end)]
        for step, summary in summaries:
            file.writer.write(Event(wall_time=time.time(), step=step, summary=summary).SerializeToString())
        file.writer.flush()
        if result:
            self._files.pop(name).writer.close()
        if self._staging_directory and (result or time.monotonic() - file.upload_time > UPLOAD_INTERVAL_SECONDS):
            self._directory.write(name, file.path.read_bytes())
            file.upload_time = time.monotonic()

    def close(self) -> None:
        for file in self._files.values():
            file.writer.close()
        if self._staging_directory:
            self._staging_directory.cleanup()

    def _open_file(self, name: str) -> None:
        if previous_file := self._files.get(name):
            previous_file.writer.close()
        path = Path(self._staging_directory.name if self._staging_directory else self._directory.root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        self._files[name] = _EventFile(path, RecordWriter(str(path)), time.monotonic())


def _get_file_name(request: RunRequest) -> str:
    config = request.config
    method = re.sub(r"[^\w-]", "_", config.method)
    run_name = f"{config.noise.kind}-{config.noise.level:g}-seed{config.seed}-{request.run_id}"
    return f"tensorboard/{'final' if config.test else 'search'}/{method}/{run_name}/events.out.tfevents.bmcount"


def _build_summary(values: Mapping[str, float]) -> Summary:
    return Summary(value=[Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()])
