"""Checkpoints: their one serializer, and a writer that does not block training."""

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from trainable.storage.directory import StorageDirectory
from trainable.storage.safetensors_io import deserialize_tensors, serialize_tensors_to_buffer
from trainable.training.trainer import Trainer


def serialize_checkpoint(trainer: Trainer, **metadata: Any) -> memoryview:
    """Return a safetensors file with a copy of the state of `trainer`, its history and `metadata`."""
    return serialize_tensors_to_buffer(trainer.state_dict(), {"history": trainer.history} | metadata)


@dataclass(frozen=True)
class Checkpoint:
    """A trainer's state between two epochs, on the CPU."""

    tensors: dict[str, Tensor]
    metadata: dict[str, Any]

    @classmethod
    def read(cls, directory: StorageDirectory, name: str) -> "Checkpoint":
        """Read a file with the result of `serialize_checkpoint`."""
        return cls(*deserialize_tensors(directory.read(name), directory.get_path(name)))

    def restore(self, trainer: Trainer) -> None:
        """Load the state into `trainer`, which keeps its own hyperparameters."""
        trainer.load_state_dict(self.tensors, self.metadata["history"])


class BackgroundCheckpointWriter:
    """Stores checkpoints as the file `name` in a background thread, one at a time."""

    def __init__(self, directory: StorageDirectory, name: str) -> None:
        self._directory, self._name = directory, name
        self._pending_write: Future | None = None

    def is_idle(self) -> bool:
        """Return whether no write is in progress. Raise the error of one that failed."""
        if self._pending_write and self._pending_write.done():
            self.wait()
        return self._pending_write is None

    def submit(self, content: memoryview) -> None:
        """Start writing `content`, after the previous write has ended."""
        self.wait()
        pool = ThreadPoolExecutor(1, thread_name_prefix="checkpoint")
        self._pending_write = pool.submit(self._directory.write, self._name, content)
        pool.shutdown(wait=False)

    def wait(self) -> None:
        """Block until no write is in progress. Raise the error of one that failed."""
        pending_write, self._pending_write = self._pending_write, None
        if pending_write:
            pending_write.result()
