"""The arguments that each method passes to its loss on real crops, from an untrained and from a trained network."""

from dataclasses import replace
from itertools import islice
from unittest import mock

import torch

import trainable
from trainable.config import DataConfig, ModelConfig, RunConfig, TrainConfig
from trainable.data.crop_loader import CropLoader
from trainable.data.loading import load_data
from trainable.training.trainer import Trainer

CROPS = (256, 512)
LOSSES = {
    "bm_count": "bm_count_loss",
    "dm_count": "dm_count_loss",
    "bayesian": "bayesian_loss",
    "pixel": "pixel_loss",
    "hungarian": "point_set_loss",
    "noisy_cc": "noisy_cc_loss",
    "generalized": "generalized_loss",
}


def record_loss_inputs(data_path, method, epochs, batch_count, device):
    """Return {("untrained" or "trained", crop): a list of the loss's (args, kwargs)}, with tensors on the CPU."""
    config = RunConfig(
        DataConfig(str(data_path)),
        ModelConfig("resnet18.a1_in1k", frozen=True, head="light"),
        TrainConfig(epochs, lr=2e-3, schedule="one_cycle", flip=False),
        method=method,
        test=False,
    )
    trainer = Trainer(config, load_data(config.data), device)
    inputs = {("untrained", crop): record_calls(trainer, crop, batch_count) for crop in CROPS}
    for epoch in range(epochs):
        trainer.train_epoch(epoch)
    return inputs | {("trained", crop): record_calls(trainer, crop, batch_count) for crop in CROPS}


@torch.no_grad()
def record_calls(trainer, crop, batch_count):
    config = replace(trainer.config, train=replace(trainer.config.train, crop=crop))
    unseen = CropLoader(config, [trainer.splits["train"]], trainer.array_cache, trainer.device).iter_epoch(
        config.train.epochs
    )
    with mock.patch.object(trainable, LOSSES[config.method]) as loss:
        for features, labels in islice(unseen, batch_count):
            trainer.method.loss(trainer.network(features.to(trainer.device)).cpu(), labels)
    return [(call.args, call.kwargs) for call in loss.call_args_list]
