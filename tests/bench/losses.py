"""The losses against their plain baselines: python -m tests.bench.losses --data PATH

A figure is the mean over batches of ten real crops. For each batch, the two sides alternate and each keeps its best
time. On the CPU that is one thread's CPU time, and on a GPU it is the wall time until the device has finished.
"""

import argparse
import time
from functools import partial

import numpy as np
import torch

from tests.bench.loss_inputs import record_loss_inputs
from tests.reference import bayesian, bm_count, dm_count, generalized, maps, matching, noisy_cc, pixel, points
from trainable import (
    bayesian_loss,
    bm_count_loss,
    calibrated_count,
    dm_count_loss,
    generalized_loss,
    match_cells,
    noisy_cc_loss,
    pixel_loss,
)
from trainable.losses.points import match_points, point_set_loss

WHOLE_LOSSES = {
    "bm_count": (bm_count.bm_count_loss, bm_count_loss),
    "dm_count": (dm_count.dm_count_loss, dm_count_loss),
    "bayesian": (bayesian.bayesian_loss, bayesian_loss),
    "pixel": (pixel.pixel_loss, pixel_loss),
    "hungarian": (points.point_set_loss, point_set_loss),
    "noisy_cc": (noisy_cc.noisy_cc_loss, noisy_cc_loss),
    "generalized": (generalized.generalized_loss, generalized_loss),
}
LAMBDAS = (2.0, 0.5, 0.25)


def run_forward_and_backward(loss, *args, **kwargs):
    args = [argument.detach().requires_grad_() if torch.is_tensor(argument) else argument for argument in args]
    loss(*args, **kwargs)["total"].backward()


def iter_comparisons(method, calls):
    """Yield each row's name, its baseline and our function, and the arguments for each batch."""
    if method == "bm_count":
        counts = [(calibrated_count(logits), labels) for (logits, labels), _ in calls]
        pairs = [(predicted, maps.build_count_map(labels, predicted, 8)) for predicted, labels in counts]
        for lam in LAMBDAS:
            yield (
                f"matching, λ = {lam}",
                (matching.match_cells, match_cells),
                [((*pair, lam / 32), {}) for pair in pairs],
            )
    if method == "hungarian":
        yield "point matching", (points.match_points, match_points), [(args, {}) for args, _ in calls]
    yield f"{method} loss", [partial(run_forward_and_backward, loss) for loss in WHOLE_LOSSES[method]], calls


def measure_milliseconds(functions, calls, device, repeats):
    def read_clock():
        if device.type == "cpu":
            return time.thread_time()
        torch.cuda.synchronize()
        return time.perf_counter()

    for function in functions:  # compiles
        function(*calls[0][0], **calls[0][1])
    seconds = np.empty((len(calls), repeats, len(functions)))
    for batch, repeat, side in np.ndindex(seconds.shape):
        args, kwargs = calls[batch]
        start = read_clock()
        functions[side](*args, **kwargs)
        seconds[batch, repeat, side] = read_clock() - start
    return 1000 * seconds.min(1).mean(0)


def print_comparisons(method, inputs, device, repeats):
    for (network, crop), calls in inputs.items():
        calls = [
            ([argument.to(device) if torch.is_tensor(argument) else argument for argument in args], kwargs)
            for args, kwargs in calls
        ]
        for name, functions, arguments in iter_comparisons(method, calls):
            baseline, optimized = measure_milliseconds(functions, arguments, device, repeats)
            figures = f"{baseline:.2f} | {optimized:.2f} | {baseline / optimized:.1f}×"
            print(f"| {device} | {name} | {network} | {crop} | {figures} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True, help="a labelled dataset, such as ShanghaiTech A")
    parser.add_argument("--methods", nargs="+", choices=WHOLE_LOSSES, default=list(WHOLE_LOSSES))
    parser.add_argument("--epochs", type=int, default=12, help="for the trained networks")
    parser.add_argument("--batches", type=int, default=6)
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()
    torch.set_num_threads(1)
    devices = [torch.device("cpu"), *[torch.device("cuda")] * torch.cuda.is_available()]
    print("| device | work (a loss is forward and backward) | network | crop | baseline, ms | ours, ms | ratio |")
    print("|---" * 7 + "|")
    for method in options.methods:
        inputs = record_loss_inputs(options.data, method, options.epochs, options.batches, devices[-1])
        for device in devices:
            print_comparisons(method, inputs, device, options.repeats)


if __name__ == "__main__":
    main()
