"""Training in this process with periodic checkpoints, for the commands that do not use Ray."""

import time
from collections.abc import Callable
from typing import Any

from trainable.errors import DivergenceError
from trainable.storage.directory import StorageDirectory
from trainable.storage.safetensors_io import deserialize_tensors, serialize_tensors
from trainable.training.trainer import RunResult, RunStatus, Trainer

type EpochCallback = Callable[[dict[str, Any]], object]


def train_with_checkpoints(
    trainer: Trainer,
    directory: StorageDirectory,
    checkpoint_name: str,
    interval_seconds: float,
    on_epoch: EpochCallback,
) -> RunResult:
    """Train to the end, from the checkpoint if it exists. The caller deletes it once the result is stored.

    Raises:
        DivergenceError: If the run fails. Its checkpoint is deleted, since another attempt would fail too.
    """
    if directory.exists(checkpoint_name):
        state, metadata = deserialize_tensors(directory.read(checkpoint_name), directory.get_path(checkpoint_name))
        trainer.load_state_dict(state, metadata["history"])
    saved_at = time.monotonic()
    while not trainer.result:
        trainer.run_epoch()
        if not trainer.result and time.monotonic() - saved_at >= interval_seconds:
            directory.write(checkpoint_name, serialize_tensors(trainer.state_dict(), {"history": trainer.history}))
            saved_at = time.monotonic()
        on_epoch(trainer.history[-1])
    if trainer.result.status != RunStatus.COMPLETED:
        directory.remove(checkpoint_name)
        raise DivergenceError(trainer.result.error)
    return trainer.result
