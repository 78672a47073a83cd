"""Training of one model into one file."""

import torch

from trainable.config import RunConfig
from trainable.data.dataset import Dataset
from trainable.data.loading import compute_dataset_fingerprint
from trainable.hardware import get_default_device
from trainable.inference.predictor import Predictor
from trainable.networks.weights import compute_weights_fingerprint
from trainable.plugins import list_plugin_sources
from trainable.run_id import compute_run_id
from trainable.storage.directory import StorageDirectory
from trainable.storage.output_guard import OutputFile
from trainable.training.local_run import EpochCallback, train_with_checkpoints
from trainable.training.trainer import RunResult, Trainer


def train_model_file(
    config: RunConfig, data: Dataset, output: OutputFile, checkpoint_seconds: float, on_epoch: EpochCallback
) -> RunResult:
    """Train a run and write its model. A hidden checkpoint beside ``output``, named by the run's ID, resumes it."""
    run_id = compute_run_id(config, compute_dataset_fingerprint(data), compute_weights_fingerprint(config.model))
    directory, checkpoint_name = StorageDirectory(output.path.parent), f".{output.path.name}.{run_id}.checkpoint"
    directory.write(f"{checkpoint_name}.probe", b"")  # an unwritable directory must fail before training, not after
    directory.remove(f"{checkpoint_name}.probe")
    trainer = Trainer(config, data, torch.device(get_default_device()))
    result = train_with_checkpoints(trainer, directory, checkpoint_name, checkpoint_seconds, on_epoch)
    weights, metadata = trainer.get_evaluation_weights(with_frozen_backbone=True), trainer.build_model_metadata()
    output.write(Predictor(weights, metadata, list_plugin_sources(config), "cpu").serialize())
    directory.remove(checkpoint_name)
    return result
