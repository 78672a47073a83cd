"""Whole epochs on one CPU thread against the plain loop, interleaved: python -m tests.bench.training --data PATH"""

import argparse
import copy
import time
from dataclasses import replace
from statistics import median

import torch
from safetensors.torch import load_file

from study import load_study
from tests.reference.loop import LOSSES, iter_plain_epochs
from trainable import RunConfig
from trainable.data.loading import load_data
from trainable.hardware import describe_machine
from trainable.networks.frozen import FeatureProjector
from trainable.profiling.epoch_benchmark import time_epoch
from trainable.training.trainer import Trainer

CPU = torch.device("cpu")


def load_run_config(preset, overrides):
    study = load_study(preset, overrides)
    return RunConfig(study.data, study.model, study.train, test=False)


def print_epoch_times(config, trained_epoch_count, plain_image_count, round_count):
    """The plain loop gets `plain_image_count` images for an epoch, and its time is scaled up to the whole split."""
    data = load_data(config.data)
    if not config.model.frozen:  # ours is as slow here, so it gets as few
        data = replace(data, splits=data.splits | {"train": data.splits["train"][:plain_image_count]})
    samples = data.splits["train"]
    for method in LOSSES:
        trainer = Trainer(replace(config, method=method), data, CPU)
        for epoch in range(trained_epoch_count):
            trainer.train_epoch(epoch)
        network = copy.deepcopy(trainer.network)
        if trainer.frozen:
            network.backbone = FeatureProjector(config.model).requires_grad_(False)
            network.backbone.load_state_dict(load_file(trainer.frozen.file))
        plain_epochs = iter_plain_epochs(network, method, samples[:plain_image_count], config.train, CPU)
        next(plain_epochs)
        timings, plain_seconds = [], []
        for round_index in range(round_count):
            timings.append(time_epoch(trainer, round_index))
            start = time.perf_counter()
            next(plain_epochs)
            plain_seconds.append((time.perf_counter() - start) * len(samples) / plain_image_count)
        phases = {key: median(timing[key] for timing in timings) for key in timings[0]}
        seconds = phases.pop("seconds")
        print(
            f"{config.model.backbone:17} {method}  {len(samples)} images  plain {median(plain_seconds):6.2f} s  "
            f"ours {seconds:6.3f} s  {median(plain_seconds) / seconds:5.1f}×  "
            f"data {phases['data_seconds'] / sum(phases.values()):4.0%}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="ShanghaiTech's part_A")
    data = {"data.path": parser.parse_args().data}
    torch.set_num_threads(1)
    print(describe_machine("cpu", 1)["hardware"])
    print_epoch_times(load_run_config("shanghai-a", data | {"model.weights": "random", "train.batch_size": 2}), 1, 2, 1)
    frozen = load_run_config("shanghai-a-cpu", data)
    print_epoch_times(frozen, frozen.train.epochs, plain_image_count=30, round_count=3)


if __name__ == "__main__":
    main()
