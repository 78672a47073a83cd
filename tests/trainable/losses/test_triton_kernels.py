"""The Triton kernels against the dense versions: in Triton's interpreter, compiled for a GPU, and on a real one."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from tests.trainable.losses.cases import assert_close, generate_densities, generate_points
from trainable.losses import posterior, sinkhorn
from trainable.losses.inputs import pack_points
from trainable.losses.kernels.triton_support import supports_triton

triton = pytest.importorskip("triton")

from trainable.losses.kernels import posterior_triton, sinkhorn_triton, sinkhorn_triton_dense  # noqa: E402


def check_sinkhorn(device, point_counts, height, width, iterations, regularisation=10.0):
    probability = generate_densities(len(point_counts), height, width).to(device)
    probability /= probability.sum((1, 2), keepdim=True)
    packed = pack_points(generate_points(point_counts, height, width, beyond=4), len(point_counts))
    arguments = probability, packed, regularisation, iterations, 8
    expected_scalings, expected_cost = sinkhorn.solve_products(*arguments)
    fits_registers = max(height, width) <= sinkhorn.MAX_DENSE_MAP_SIDE
    for solve in (sinkhorn_triton.solve_tiles, *[sinkhorn_triton_dense.solve_dense] * fits_registers):
        scalings, cost = solve(*arguments)
        assert_close((scalings + 1e-16).log(), (expected_scalings + 1e-16).log())
        assert_close(cost, expected_cost)


def check_posterior(device, point_counts, height, width):
    density = generate_densities(len(point_counts), height, width).to(device)
    packed = pack_points(generate_points(point_counts, height, width, beyond=4), len(point_counts))
    rng = np.random.default_rng(0)
    targets, margins = rng.uniform(0.3, 1, len(packed.xy)).astype(np.float32), rng.uniform(10, 90, len(point_counts))
    arguments = density, packed, targets, margins, 8.0, 8
    actual, expected = posterior_triton.compute_fused_error(*arguments), posterior.compute_banded_error(*arguments)
    assert_close(actual[0], expected[0])
    assert_close(actual[1], expected[1])


def check_small_cases(device):
    check_sinkhorn(device, [90, 0, 2], 5, 19, 8)
    check_sinkhorn(device, [3], 4, 4, 100)
    check_sinkhorn(device, [20], 20, 9, 1, regularisation=40.0)
    check_sinkhorn(device, [0], 3, 3, 2)
    check_posterior(device, [90, 0, 2], 5, 19)
    check_posterior(device, [0, 0], 9, 3)


def test_kernels_equal_the_dense_versions_in_the_interpreter():
    code = f"from {__name__} import check_small_cases; check_small_cases('cpu')"
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"TRITON_INTERPRET": "1"}, check=True)


@pytest.mark.parametrize(
    "kernel, argument_types, constants",
    [
        (sinkhorn_triton._iterate, [*["*fp32"] * 6, "i32", "i32", "fp32", "fp32"], (1e-16, 16, 32, 4, False, False)),
        (
            posterior_triton._visit_tile,
            [*["*fp32"] * 3, "*i32", "*fp32", "*fp32", "i32", "i32", "i32", "fp32", "fp32"],
            (8, 64, False),
        ),
        (
            sinkhorn_triton_dense._iterate,
            ["*fp32", "*fp32", "*i32", "*fp32", "*fp32", "i32", "i32", "fp32", "i32", "fp32"],
            (1e-16, 32, 32, 16),
        ),
    ],
    ids=["sinkhorn", "posterior", "dense sinkhorn"],
)
def test_kernel_compiles_for_an_ampere_gpu(kernel, argument_types, constants):
    signature = dict(zip(kernel.arg_names, argument_types + ["constexpr"] * len(constants), strict=True))
    values = dict(zip(kernel.arg_names[len(argument_types) :], constants, strict=True))
    source = triton.compiler.ASTSource(kernel, signature, values)
    compiled = triton.compile(source, triton.backends.compiler.GPUTarget("cuda", 80, 32), {"num_warps": 4})
    assert compiled.metadata.shared <= 96 * 1024  # what every Ampere GPU has


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available() or not supports_triton(torch.device("cuda")), reason="needs a GPU")
def test_kernels_equal_the_dense_versions_on_a_gpu():
    check_small_cases("cuda")
    for point_counts, side in [([40, 0, 2], 32), ([900, 5, 300], 32), ([3000, 1, 70], 64), ([500], 100)]:
        check_sinkhorn("cuda", point_counts, side, side, 100)
        check_posterior("cuda", point_counts, side, side)
