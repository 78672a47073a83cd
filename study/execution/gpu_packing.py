"""The number of trials that share one GPU."""

import math

MEMORY_HEADROOM_FACTOR = 1.25  # for denser batches and larger test images than the preflight saw
HOST_BYTES_PER_TRIAL = 3 * 2**30  # a process with PyTorch, CUDA's libraries and the compiler
MAX_TRIALS_PER_GPU = 6  # five saturate an H100; each further process only costs its start-up
RAY_RESOURCE_PRECISION = 10_000  # Ray counts resources in units of 1/10,000


def compute_trials_per_gpu(trial_bytes: int, free_bytes: int, cpu_slots_per_gpu: int, host_bytes_per_gpu: float) -> int:
    """Return how many trials fit on a GPU, at least 1.

    Args:
        trial_bytes: A trial's measured peak GPU memory, with its CUDA context.
        free_bytes: The GPU's free memory.
        cpu_slots_per_gpu: How many trials the node's cores allow, divided by its GPUs.
        host_bytes_per_gpu: The node's memory, divided by its GPUs.
    """
    memory_slots = min(free_bytes / (trial_bytes * MEMORY_HEADROOM_FACTOR), host_bytes_per_gpu / HOST_BYTES_PER_TRIAL)
    return max(1, min(int(memory_slots), cpu_slots_per_gpu, MAX_TRIALS_PER_GPU))


def count_trials_per_gpu(gpu_fraction: float) -> int:
    """Return how many trials with `gpu_fraction` Ray places on one GPU."""
    return int(1 / gpu_fraction + 1e-9)


class GpuPacker:
    """Chooses the fraction of a GPU that a new trial requests.

    Args:
        fraction: The initial fraction, or 0 for no GPU.
    """

    def __init__(self, fraction: float) -> None:
        self.fraction = fraction
        self._max_trials_per_gpu: int | None = None  # None keeps the fraction that the user gave

    def enable_packing(self, max_trials_per_gpu: int) -> None:
        """Let `update_demand` put up to `max_trials_per_gpu` trials on a GPU."""
        self._max_trials_per_gpu = max_trials_per_gpu

    def update_demand(self, runnable_count: int, gpu_count: int) -> None:
        """Pack more densely, if `runnable_count` trials need that.

        Ray fills one GPU before it uses the next, so packing more densely than necessary would leave GPUs idle. The
        density never decreases here, because actors are reused only by trials with the same resources.
        """
        if self._max_trials_per_gpu and gpu_count:
            required = self._max_trials_per_gpu if gpu_count == 1 else math.ceil(runnable_count / gpu_count)
            self._set_density(max(count_trials_per_gpu(self.fraction), min(required, self._max_trials_per_gpu)))

    def handle_out_of_memory(self, trial_fraction: float) -> None:
        """Pack a third fewer trials than the failed one's `trial_fraction` allowed. Concurrent failures count once."""
        density = min(count_trials_per_gpu(self.fraction), max(1, count_trials_per_gpu(trial_fraction) * 2 // 3))
        self._max_trials_per_gpu = density
        self._set_density(density)

    def _set_density(self, trials_per_gpu: int) -> None:
        self.fraction = RAY_RESOURCE_PRECISION // trials_per_gpu / RAY_RESOURCE_PRECISION
