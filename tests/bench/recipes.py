"""CPU recipes on ShanghaiTech A's training images: python -m tests.bench.recipes --data PATH [RECIPE ...]

A third of the images, evenly spaced by count, scores a `noise_aware` model of the others. No test image is scored.
"""

import argparse
import copy
import time
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import torch
from safetensors.torch import load_file
from torch import nn

from analysis.aggregation import compute_run_metrics
from trainable import DataConfig, RunConfig
from trainable.data.array_cache import ArrayCache
from trainable.data.dataset import Dataset
from trainable.data.loading import load_data
from trainable.data.transforms import ImageTransform
from trainable.networks.frozen import FeatureProjector, FrozenBackbone
from trainable.networks.layers import resize_features
from trainable.networks.precision import autocast_on_cpu
from trainable.networks.tiles import predict_tiled
from trainable.process import configure_owned_process
from trainable.training.trainer import Trainer

CPU = torch.device("cpu")
RESNET, CONVNEXT = "resnet18.a1_in1k", "convnext_tiny.in12k_ft_in1k"
MODEL = {"frozen": True, "components": 256, "head": "light", "width": 64}
TRAIN = {"epochs": 30, "lr": 1e-2, "schedule": "one_cycle", "average": 0.1, "flip": False, "optimiser": "muon"}
BFLOAT16 = {"precision": "bfloat16"}
# A `backbone_lr_factor` makes ResNet-18's last stage trainable.
RECIPES = {
    "resnet18": ({"backbone": RESNET}, {}),
    "resnet50": ({"backbone": "resnet50.a1_in1k"}, {}),
    "dinov2": ({"backbone": "facebook/dinov2-small", "input_scale": 0.875}, {}),
    "convnext": ({"backbone": CONVNEXT}, {}),
    "convnext-120-epochs": ({"backbone": CONVNEXT}, {"epochs": 120}),
    "resnet18-bfloat16": ({"backbone": RESNET} | BFLOAT16, {}),
    "resnet18-scale-1.5": ({"backbone": RESNET, "input_scale": 1.5} | BFLOAT16, {}),
    "resnet18-last-stage": ({"backbone": RESNET} | BFLOAT16, {"backbone_lr_factor": 0.3}),
    "convnext-scale-1.5": ({"backbone": CONVNEXT, "input_scale": 1.5} | BFLOAT16, {}),
}
FIRST_STAGE_WIDTH, CACHED_WIDTH = 64, 64 + 128


class TrainableLastStage(nn.Module):
    """Computes `projector`'s features from the cached activations of ResNet-18's first two stages."""

    def __init__(self, projector):
        super().__init__()
        self.stage, self.channels = copy.deepcopy(projector.backbone.model["layer3"]), projector.channels
        self.mean, self.projection = projector.mean, projector.projection

    def train(self, mode=True):
        return super().train(False)  # keeps the pretrained batch statistics

    def forward(self, activations):
        early = activations.float().permute(0, 3, 1, 2)
        last = self.stage(early[:, FIRST_STAGE_WIDTH:])
        last = resize_features(last, (2 * last.shape[2], 2 * last.shape[3]))[..., : early.shape[2], : early.shape[3]]
        return ((torch.cat([early, last], 1).permute(0, 2, 3, 1) - self.mean) @ self.projection).permute(0, 3, 1, 2)


def build_trainer(config, data):
    if config.train.backbone_lr_factor == 1:
        return Trainer(config, data, CPU)
    frozen = FrozenBackbone(config.model, data.splits["train"], ImageTransform(config.data.max_side), CPU)
    projector = FeatureProjector(config.model, is_stored=True).to(memory_format=torch.channels_last)
    projector.load_state_dict(load_file(frozen.file))

    @torch.no_grad()
    def extract_activations(pixels):
        with autocast_on_cpu(config.model.precision, CPU):
            return predict_tiled(projector.backbone, pixels, CPU)[0, :CACHED_WIDTH].permute(1, 2, 0).half().numpy()

    extractor = SimpleNamespace(key=f"{frozen.key}-activations", extract_features=extract_activations, channels=None)
    with patch("trainable.networks.initialization.CachedFeatures", lambda _: TrainableLastStage(projector)):
        return Trainer(config, data, CPU, array_cache=ArrayCache(extractor))


def load_fold(path, fold):
    splits = load_data(DataConfig(path=path)).splits
    test_content_ids = {sample.content_id for sample in splits["test"]}
    samples = [sample for sample in splits["train"] + splits["val"] if sample.content_id not in test_content_ids]
    samples.sort(key=lambda sample: (len(sample.points), sample.name))
    training = [sample for index, sample in enumerate(samples) if index % 3 != fold]
    return Dataset("", None, {"train": training, "val": samples[fold::3], "test": samples[fold::3]})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="*", choices=RECIPES)
    parser.add_argument("--data", required=True, help="ShanghaiTech's part_A")
    parser.add_argument("--fold", type=int, choices=range(3), default=0)
    parser.add_argument("--seeds", type=int, default=2)
    options = parser.parse_args()
    torch.set_num_threads(1)
    configure_owned_process()
    data = load_fold(options.data, options.fold)
    print("| recipe | MAE | GAME(3) | F1 at 8 px | seconds of training | MAE of each seed |")
    for name in options.recipes or RECIPES:
        (model, train), rows = RECIPES[name], []
        for seed in range(options.seeds):
            values = {"model": MODEL | model, "train": TRAIN | train, "method": "noise_aware", "seed": seed}
            trainer = build_trainer(RunConfig.from_dict(values), data)
            trainer.validates, start_time = False, time.process_time()
            while not trainer.result:
                seconds = time.process_time() - start_time
                trainer.run_epoch()
            metrics = compute_run_metrics(trainer.result.predictions)
            rows.append([metrics["mae"], metrics["game3"], metrics["f1_8px"], seconds])
        means = " | ".join(f"{value:.3f}" for value in np.mean(rows, axis=0))
        print(f"| {name} | {means} | {[round(row[0], 1) for row in rows]} |", flush=True)


if __name__ == "__main__":
    main()
