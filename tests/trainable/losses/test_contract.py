"""What holds for every counting loss."""

import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.trainable.losses.cases import assert_close, compute_gradient, create_generator, generate_points
from trainable import (
    bayesian_loss,
    bm_count_loss,
    dm_count_loss,
    generalized_loss,
    noise_aware_loss,
    noisy_cc_loss,
    pixel_loss,
)
from trainable.losses import bm_count, points
from trainable.losses.points import point_set_loss
from trainable.profiling.phase_timer import collect_phase_times


def compute_hungarian_loss(output, labels):
    """Four candidates in each cell."""
    batch_size, _, height, width = output.shape
    corners = 8 * torch.cartesian_prod(*(torch.arange(side, device=output.device) for side in (height, width))).flip(1)
    cells = output.float().permute(0, 2, 3, 1).reshape(batch_size, -1, 4, 4)
    return point_set_loss(cells[..., :2].flatten(1, 2), (corners[:, None] + 8 * cells[..., 2:]).flatten(1, 2), labels)


# Each takes a positive (B, 16, H, W) output and the points.
LOSSES = {
    "bm_count": bm_count_loss,
    "bm_count without matching": partial(bm_count_loss, matching=False),
    "dm_count": lambda output, labels: dm_count_loss(output[:, 0], labels),
    "bayesian": lambda output, labels: bayesian_loss(output[:, 0], labels, [400] * len(output)),
    "pixel": lambda output, labels: pixel_loss(output[:, 0], labels),
    "hungarian": compute_hungarian_loss,
    "noise_aware": lambda output, labels: noise_aware_loss(output[:, 0], labels, output.new_zeros(5), region_weight=1),
    "noisy_cc": lambda output, labels: noisy_cc_loss(output[:, 0], labels, [400] * len(output)),
    "generalized": lambda output, labels: generalized_loss(output[:, 0], labels),
}
LINEAR_MEMORY_LOSSES = [name for name in LOSSES if name not in ("generalized", "noisy_cc")]
MATCHING = ("bm_count", "hungarian")
every_loss = pytest.mark.parametrize("name", LOSSES)


def generate_batch(sizes=(30, 0, 4), height=6, width=10):
    return torch.rand(len(sizes), 16, height, width, generator=create_generator()), generate_points(
        sizes, height, width, beyond=2
    )


def evaluate_loss(name, output, labels):
    output = output.detach().requires_grad_()
    terms = LOSSES[name](output, labels)
    return terms, compute_gradient(terms["total"], output)


@every_loss
def test_loss_is_deterministic_and_does_not_modify_its_inputs(name):
    output, labels = generate_batch()
    torch.testing.assert_close(evaluate_loss(name, output, labels), evaluate_loss(name, output, labels), rtol=0, atol=0)
    torch.testing.assert_close((output, labels), generate_batch(), rtol=0, atol=0)


@every_loss
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_any_type_and_layout_is_computed_in_float32(name, dtype):
    output, labels = generate_batch()
    output = output.to(dtype, memory_format=torch.channels_last)
    expected, _ = evaluate_loss(name, output.float().contiguous(), labels)
    with torch.autocast("cpu"):
        terms, _ = evaluate_loss(name, output, [tensor.double() for tensor in labels])
    for key, term in terms.items():
        assert term.shape == () and term.dtype == torch.float32
        assert_close(term, expected[key])


@every_loss
@pytest.mark.parametrize("scale", [0, 1])
@pytest.mark.parametrize(("sizes", "side"), [((0, 0), 4), ((9, 1), 1)])
def test_empty_crowds_zero_maps_and_single_cells_are_finite(name, scale, sizes, side):
    output, labels = generate_batch(sizes, side, side)
    terms, actual_gradient = evaluate_loss(
        name, scale * output, [tensor if len(tensor) else torch.tensor([]) for tensor in labels]
    )
    assert torch.stack(list(terms.values())).isfinite().all() and actual_gradient.isfinite().all()


@every_loss
@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize("corrupted", ["output", "output of an empty image", "points"])
def test_input_that_is_not_finite_gives_nan(name, value, corrupted):
    output, labels = generate_batch()
    {"output": output[0, 0], "output of an empty image": output[1, 0], "points": labels[0]}[corrupted][2, 1] = value
    assert evaluate_loss(name, output, labels)[0]["total"].isnan()


@every_loss
@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([torch.ones(1, 2)] * 2, "each of the 3 images"),
        ([torch.ones(1, 2), torch.ones(2, 3), torch.ones(1, 2)], r"points\[1\] must be an \(n, 2\) tensor"),
        ([[[1, 2]]] * 3, "but is list"),
    ],
)
def test_bad_points_raise_value_error(name, labels, message):
    with pytest.raises(ValueError, match=message):
        LOSSES[name](generate_batch()[0], labels)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda output, labels: bm_count_loss(output[:, 0], labels), r"\(B, K \+ 1, H, W\)"),
        (lambda output, labels: bm_count_loss(output, labels, lam=-1), "lam"),
        (dm_count_loss, r"\(B, H, W\)"),
        (lambda output, labels: dm_count_loss(output[:, 0], labels, iterations=0), "iterations"),
        (partial(bayesian_loss, shorter_sides=[9] * 3), r"\(B, H, W\)"),
        (pixel_loss, r"\(B, H, W\)"),
        (lambda output, labels: pixel_loss(output[:, 0], labels, sigma=0), "sigma"),
        (lambda output, labels: point_set_loss(output[:, 0], output[:, 0], labels), r"\(B, Q, 2\)"),
    ],
)
def test_bad_shapes_and_settings_raise_value_error(call, message):
    with pytest.raises(ValueError, match=message):
        call(*generate_batch())


@every_loss
def test_assignment_has_its_own_timing_phase(name):
    with collect_phase_times(lambda: None) as seconds:
        LOSSES[name](*generate_batch())
    assert ("assignment" in seconds) == (name not in ("pixel", "noise_aware", "bm_count without matching"))


class DeviceOperationCounter(TorchDispatchMode):
    """Counts the operations whose result is on the meta device."""

    operations = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        self.operations += getattr(result, "is_meta", False)
        return result


@every_loss
def test_device_gets_no_loop_over_images_and_is_read_only_for_matching(name, monkeypatch):
    """The meta device holds no data, so any read that is not counted here raises."""
    reads = []

    def read(tensor):
        reads.append(tensor)
        return torch.rand(tensor.shape).numpy()

    for module in (bm_count, points):
        monkeypatch.setattr(module, "to_host", read)
    operations = []
    for images in (1, 2, 7):  # the first call also uploads constants
        output, labels = generate_batch([5] * images)
        output = output.to("meta")
        with DeviceOperationCounter() as work:
            terms, _ = evaluate_loss(name, output, labels)
        operations.append(work.operations)
    assert all(term.is_meta for term in terms.values())
    assert operations[1] == operations[2] > 0
    assert len(reads) == 3 * (name in MATCHING)


def print_memory_for_a_huge_image():
    """Each loss's peak, in MB above what the process held before. Linux lets a process reset its own peak."""

    def megabytes(field):
        return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) // 1024

    torch.set_num_threads(1)
    output, labels = generate_batch([20_000], 256, 256)
    for name in LINEAR_MEMORY_LOSSES:
        evaluate_loss(name, *generate_batch())
        Path("/proc/self/clear_refs").write_text("5")
        before = megabytes("VmRSS")
        assert evaluate_loss(name, output, labels)[0]["total"].isfinite()
        print(megabytes("VmHWM") - before)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_is_linear_in_points_plus_cells():
    code = f"from {__name__} import print_memory_for_a_huge_image as run; run()"
    peaks = subprocess.run([sys.executable, "-c", code], check=True, stdout=subprocess.PIPE, text=True).stdout.split()
    assert len(peaks) == len(LINEAR_MEMORY_LOSSES)
    assert max(map(int, peaks)) < 200  # a points × cells matrix would take 5,000


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
class TestOnAGpu:
    @every_loss
    @pytest.mark.parametrize("size", [(6, 10), (32, 32), (64, 64), (70, 40)])
    @pytest.mark.parametrize("labels_on", ["cpu", "cuda"])
    def test_results_are_those_of_the_cpu(self, name, size, labels_on):
        output, labels = generate_batch((100, 0, 4), *size)
        if name == "bm_count":  # with one person in a cell, all optimal matchings give the same terms
            labels = [(tensor.abs() % (8 * min(size)) // 8).unique(dim=0) * 8 for tensor in labels]
        expected, expected_gradient = evaluate_loss(name, output, labels)
        with torch.autocast("cuda"):
            terms, actual_gradient = evaluate_loss(name, output.cuda(), [tensor.to(labels_on) for tensor in labels])
        for key, term in terms.items():
            assert term.is_cuda
            assert_close(term, expected[key], 1e-4)
        assert_close(actual_gradient, expected_gradient, 1e-4)

    @every_loss
    def test_only_matching_waits_for_the_device(self, name, recwarn):
        output, labels = generate_batch()
        output = output.cuda()
        evaluate_loss(name, output, labels)
        torch.cuda.set_sync_debug_mode("warn")
        try:
            recwarn.clear()
            evaluate_loss(name, output, labels)
        finally:
            torch.cuda.set_sync_debug_mode("default")
        assert sum("called a synchronizing" in str(tensor.message) for tensor in recwarn) == (name in MATCHING)

    @pytest.mark.parametrize("name", LINEAR_MEMORY_LOSSES)
    def test_huge_image_takes_under_a_gigabyte(self, name):
        output, labels = generate_batch([20_000], 256, 256)
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        evaluate_loss(name, output.cuda(), labels)
        assert torch.cuda.max_memory_allocated() - before < 1e9
