"""VGG-19's training and scoring on a GPU, for every method: python -m tests.bench.gpu --data PATH

The baseline is the plain DM-Count loop of `tests/reference/`. A loss's part of a step is the time that the step loses
against one whose loss is a single sum, so host work that overlaps with the device's costs nothing.
"""

import argparse
import copy
import time
from dataclasses import dataclass
from statistics import median

import torch

from tests.reference.loop import iter_plain_epochs
from trainable import Method, RunConfig
from trainable.data.loading import load_data
from trainable.hardware import describe_machine
from trainable.methods import METHODS
from trainable.training.trainer import Trainer


@dataclass(frozen=True)
class NoLoss(Method):
    name = "no_loss"

    def loss(self, output, labels):
        return {"total": output.square().sum()}


def measure_seconds(function, repeat_count):
    samples = []
    for index in range(repeat_count):
        torch.cuda.synchronize()
        start = time.perf_counter()
        function(index)
        torch.cuda.synchronize()
        samples.append(time.perf_counter() - start)
    return median(samples)


def build_trainer(options, crop, method):
    train = {"crop": crop, "use_validation": True, "lr": 3e-5}
    config = RunConfig.from_dict(
        {"data": {"path": options.data}, "model": {"weights": options.weights}, "train": train}
    )
    return Trainer(config, load_data(config.data), torch.device("cuda"), method)


def print_epoch_times(options, crop):
    trainer = build_trainer(options, crop, NoLoss())
    image_count, step_count = len(trainer.crop_loader.images), trainer.crop_loader.step_count
    samples = [image.sample for image in trainer.crop_loader.images]
    plain = iter_plain_epochs(copy.deepcopy(trainer.network), "dm_count", samples, trainer.config.train, trainer.device)
    next(plain)
    plain_seconds = measure_seconds(lambda _: next(plain), 1)
    print(f"crop {crop}, {image_count} images: the plain DM-Count loop takes {plain_seconds:.2f} s for an epoch")
    print(f"  first epoch, with compilation: {measure_seconds(trainer.train_epoch, 1):.1f} s")
    network_seconds = measure_seconds(trainer.train_epoch, options.repeats)
    print(f"  {'no loss':12} {1000 * network_seconds / step_count:6.2f} ms a step", flush=True)
    for name in options.methods:
        trainer = build_trainer(options, crop, METHODS[name]())
        for epoch in range(options.epochs):  # the matching's work depends on the prediction
            trainer.train_epoch(epoch)
        seconds = measure_seconds(trainer.train_epoch, options.repeats)
        print(
            f"  {name:12} {1000 * seconds / step_count:6.2f} ms a step  {seconds:.3f} s an epoch  "
            f"{plain_seconds / seconds:5.1f}×  loss {1 - network_seconds / seconds:4.0%}",
            flush=True,
        )
    return trainer


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="ShanghaiTech's part_A")
    parser.add_argument("--weights", default="random", help="VGG-19's, as for model.weights")
    parser.add_argument("--crops", type=int, nargs="+", default=[256, 512])
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--epochs", type=int, default=10, help="to train before timing")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    torch.set_num_threads(1)
    print(describe_machine("cuda", 1)["hardware"])
    for crop in options.crops:
        trainer = print_epoch_times(options, crop)
    first_seconds = measure_seconds(lambda _: trainer.evaluate_validation(), 1)
    seconds = measure_seconds(lambda _: trainer.evaluate_validation(), options.repeats)
    print(f"scoring {len(trainer.splits['val'])} validation images: {seconds:.3f} s ({first_seconds:.2f} s at first)")


if __name__ == "__main__":
    main()
