import pytest
import torch

from study.config.schema import ResourceConfig
from study.execution.backend import NodeCapacity
from study.execution.gpu_packing import GpuPacker, compute_trials_per_gpu, count_trials_per_gpu
from study.execution.local_backend import LocalBackend
from trainable.config import DataConfig, RunConfig
from trainable.run_request import RunContext, RunRequest
from trainable.training import preflight

GB = 10**9


@pytest.mark.parametrize(
    "trial_bytes, free_bytes, cpu_slots, host_bytes, expected",
    [
        (2 * GB, 80 * GB, 16, 128 * GB, 6),  # the GPU is saturated
        (4 * GB, 16 * GB, 16, 128 * GB, 3),  # GPU memory, with headroom
        (2 * GB, 80 * GB, 2, 128 * GB, 2),  # cores
        (2 * GB, 80 * GB, 16, 13 * GB, 4),  # host memory
        (15 * GB, 16 * GB, 16, 128 * GB, 1),
    ],
)
def test_scarcest_resource_limits_trials_per_gpu(trial_bytes, free_bytes, cpu_slots, host_bytes, expected):
    assert compute_trials_per_gpu(trial_bytes, free_bytes, cpu_slots, host_bytes) == expected


def test_trials_are_spread_over_gpus_before_they_are_packed():
    packer, densities = GpuPacker(1.0), []
    packer.enable_packing(6)
    for runnable_count in (4, 9, 100, 2):
        packer.update_demand(runnable_count, gpu_count=4)
        densities.append(count_trials_per_gpu(packer.fraction))
    assert densities == [1, 3, 6, 6] and 6 * packer.fraction <= 1


def test_out_of_memory_lowers_density_once_for_concurrent_failures():
    packer, densities = GpuPacker(1.0), []
    packer.enable_packing(6)
    packer.update_demand(100, gpu_count=1)
    for _ in range(3):
        fraction = packer.fraction
        packer.handle_out_of_memory(fraction)
        packer.handle_out_of_memory(fraction)
        packer.update_demand(100, gpu_count=1)
        densities.append(count_trials_per_gpu(packer.fraction))
    assert densities == [4, 2, 1]


@pytest.mark.parametrize("variable, expected_slot_count", [("", 1), ("1", 4)])
def test_preflight_packs_trials_only_with_acceleration_enabled(tmp_path, monkeypatch, variable, expected_slot_count):
    """The memory figures are simulated: 3 GB at the peak, a context of 1 GB, and 21 GB free."""
    monkeypatch.setenv("BMCOUNT_GPU_ACCELERATION", variable)
    cuda_results = {"max_memory_reserved": 3 * GB, "memory_reserved": 0, "mem_get_info": (21 * GB, 22 * GB)}
    for name, value in (cuda_results | {"reset_peak_memory_stats": None}).items():
        monkeypatch.setattr(torch.cuda, name, lambda value=value: value)
    monkeypatch.setattr(preflight, "fill_cache", lambda *arguments: None)
    monkeypatch.setattr(preflight, "_train_steps", lambda *arguments: 1.0)
    backend = LocalBackend(ResourceConfig(), ())
    backend._capacity = NodeCapacity(cpu_count=16, gpu_count=1, memory_bytes=128 * GB)
    backend.select_default_gpu_fraction(1)
    backend.prepare_nodes([RunRequest("id", RunConfig(DataConfig()), "", "")], RunContext(str(tmp_path), "cuda"))
    backend.update_gpu_demand(100)
    assert backend.count_trial_slots() == expected_slot_count


def test_explicit_fraction_is_kept():
    packer = GpuPacker(0.3)
    packer.update_demand(100, gpu_count=1)
    assert packer.fraction == 0.3
