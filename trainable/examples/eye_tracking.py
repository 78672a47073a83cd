"""A small transformer learns to segment synthetic eye-tracking signals into events with `set_loss`, as DETRtime does.

Run it with: python -m trainable.examples.eye_tracking
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn

from trainable.losses.set_loss import set_loss
from trainable.losses.shapes import compute_iou_and_giou

EVENTS = ("fixation", "saccade", "blink")
FIXATION, SACCADE, BLINK = range(3)
DURATIONS = ((16, 48), (6, 14), (10, 24))  # in samples, for each event
CHANNELS = ("gaze x", "gaze y", "pupil")
SAMPLES = 192
SAMPLES_PER_CANDIDATE = 4

Events = dict[str, Tensor]  # "labels" (n,), and "shapes" (n, 2) as (center, length) in fractions of the signal


def generate_signal(rng: np.random.Generator) -> tuple[Tensor, Events]:
    """Return a (channels, samples) recording, in which fixations alternate with saccades or blinks, and its events."""
    signal, labels, shapes = np.empty((3, SAMPLES)), [], []
    gaze, start, label = rng.uniform(-1, 1, 2), 0, int(rng.choice([FIXATION, FIXATION, SACCADE, BLINK]))
    while start < SAMPLES:
        stop = start + int(rng.integers(*DURATIONS[label], endpoint=True))
        if SAMPLES - stop < DURATIONS[SACCADE][0]:  # so that the last event is not too short
            stop = SAMPLES
        progress = (np.arange(stop - start) + 0.5) / (stop - start)
        signal[:2, start:stop], signal[2, start:stop] = gaze[:, None], 1
        if label == SACCADE:
            angle = np.arctan2(-gaze[1], -gaze[0]) + rng.uniform(-1.2, 1.2)  # roughly towards the middle
            jump = rng.uniform(0.6, 1.5) * np.array([np.cos(angle), np.sin(angle)])
            signal[:2, start:stop] += jump[:, None] * (1 - np.cos(np.pi * progress)) / 2
            gaze = gaze + jump
        elif label == BLINK:  # the lid hides the pupil, and drags the measured gaze down
            signal[1:, start:stop] -= np.array([[0.4], [0.9]]) * np.sin(np.pi * progress) ** 0.5
        labels.append(label)
        shapes.append(((start + stop) / 2 / SAMPLES, (stop - start) / SAMPLES))
        start, label = stop, FIXATION if label != FIXATION else SACCADE if rng.random() < 0.7 else BLINK
    signal += rng.normal(0, 0.04, signal.shape) + rng.normal(0, 0.005, signal.shape).cumsum(1)
    return torch.tensor(signal).float(), {"labels": torch.tensor(labels), "shapes": torch.tensor(shapes).float()}


def generate_batch(rng: np.random.Generator, size: int) -> tuple[Tensor, list[Events]]:
    signals, events = zip(*(generate_signal(rng) for _ in range(size)), strict=True)
    return torch.stack(signals), list(events)


class Segmenter(nn.Module):
    """An encoder alone: each token proposes one event near itself."""

    def __init__(self, width: int = 48) -> None:
        super().__init__()
        self.tokens = nn.Sequential(
            nn.Conv1d(2 * len(CHANNELS), width, 2 * SAMPLES_PER_CANDIDATE, SAMPLES_PER_CANDIDATE, padding=2),
            nn.GELU(),
            nn.Conv1d(width, width, 3, padding=1),
            nn.GELU(),
        )
        self.positions = nn.Conv1d(width, width, 15, padding=7, groups=width)  # relative ones, by convolution
        layer = nn.TransformerEncoderLayer(width, 2, 2 * width, dropout=0, batch_first=True, norm_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2, nn.LayerNorm(width), enable_nested_tensor=False)
        self.scores, self.intervals = nn.Linear(width, len(EVENTS) + 1), nn.Linear(width, 2)

    def forward(self, signals: Tensor) -> tuple[Tensor, Tensor]:
        velocity = signals.diff(dim=2, prepend=signals[:, :, :1])
        tokens = self.tokens(torch.cat([signals, 10 * velocity], 1))
        tokens = self.encoder((tokens + self.positions(tokens)).mT)
        offset, log_length = self.intervals(tokens).unbind(2)
        count = tokens.shape[1]
        center = (torch.arange(count) + 0.5 + offset) / count
        return self.scores(tokens), torch.stack([center, 0.1 * log_length.exp()], 2)


def train(steps: int, rng: np.random.Generator) -> Segmenter:
    network = Segmenter()
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=steps)
    for step in range(1, steps + 1):
        signals, events = generate_batch(rng, 16)
        logits, shapes = network(signals)
        terms = set_loss(logits, shapes, events, l1_weight=10, no_object=0.2)  # DETRtime's weights
        optimizer.zero_grad()
        terms["total"].backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimizer.step()
        schedule.step()
        if step % 250 == 0:
            print(f"step {step}: " + ", ".join(f"{name} {term.item():.3f}" for name, term in terms.items()))
    return network.eval()


@torch.no_grad()
def predict(network: Segmenter, signals: Tensor) -> list[Events]:
    """Return the candidates whose most probable class is an event. The set loss makes deduplication unnecessary."""
    logits, shapes = network(signals)
    return [
        {"labels": labels[labels < len(EVENTS)], "shapes": intervals[labels < len(EVENTS)]}
        for labels, intervals in zip(logits.argmax(2), shapes, strict=True)
    ]


def f1_score(predicted: list[Events], true: list[Events], min_iou: float = 0.5) -> float:
    """Return the F1 over all signals. An event matches at most one prediction of its class, with an IoU ≥ min_iou."""
    match_count = 0
    for prediction, truth in zip(predicted, true, strict=True):
        iou, _ = compute_iou_and_giou(prediction["shapes"][:, None], truth["shapes"])
        hits = ((iou >= min_iou) & (prediction["labels"][:, None] == truth["labels"])).numpy()
        match_count += int(hits[linear_sum_assignment(hits, maximize=True)].sum())
    return 2 * match_count / sum(len(events["labels"]) for events in predicted + true)


def plot(signals: Tensor, predicted: list[Events], true: list[Events], file: Path) -> None:
    figure = Figure(figsize=(11, 2.2 * len(signals)), layout="constrained")
    colors, rows = ("#56b4e9", "#e69f00", "#cc79a7"), {"true": -2.2, "predicted": -2.9}
    for axes, signal, prediction, truth in zip(figure.subplots(len(signals)), signals, predicted, true, strict=True):
        for name, channel, color in zip(CHANNELS, signal, ("black", "grey", "#009e73"), strict=True):
            axes.plot(np.arange(SAMPLES) + 0.5, channel, color=color, linewidth=1, label=name)
        for events, height in zip((truth, prediction), rows.values(), strict=True):
            centers, lengths = events["shapes"].numpy().T * SAMPLES
            fill = [colors[label] for label in events["labels"]]
            axes.barh(height, lengths, 0.55, centers - lengths / 2, color=fill, edgecolor="white", alpha=0.85)
        axes.set(xlim=(0, SAMPLES), yticks=[*rows.values(), -1, 0, 1], yticklabels=[*rows, -1, 0, 1])
    axes.set_xlabel("sample")
    patches = [Patch(color=color, label=name) for name, color in zip(EVENTS, colors, strict=True)]
    figure.legend(handles=[*axes.get_lines(), *patches], loc="outside upper center", ncols=6, frameon=False)
    file.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(file, dpi=110)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", type=Path, default=Path("eye_tracking.png"))
    options = parser.parse_args(arguments)
    if options.steps < 1 or options.seed < 0:
        parser.error("--steps must be at least 1, and --seed at least 0")
    torch.manual_seed(options.seed)
    training, unseen = np.random.default_rng(options.seed).spawn(2)
    network = train(options.steps, training)
    signals, true = generate_batch(unseen, 500)
    predicted = predict(network, signals)
    plot(signals[:4], predicted[:4], true[:4], options.plot)
    print(f"F1 at an IoU of 0.5 on {len(signals)} unseen signals: {f1_score(predicted, true):.3f}")
    print(f"The first four are drawn in {options.plot}")


if __name__ == "__main__":
    torch.set_num_threads(1)  # the network is too small to gain from more
    main()
