"""The switch for the GPU paths that have not been measured on a real GPU."""

import os

ENVIRONMENT_VARIABLE = "BMCOUNT_GPU_ACCELERATION"


def is_gpu_acceleration_enabled() -> bool:
    """Return whether the environment opts in to the paths that docs/performance.md lists as unmeasured."""
    return os.environ.get(ENVIRONMENT_VARIABLE) == "1"
