"""A Ray session in the test's own process, as in a notebook."""

import logging
from contextlib import contextmanager

import ray

from study.execution.local_backend import LOCAL_RAY_ENVIRONMENT, OBJECT_STORE_BYTES
from study.execution.process_state import patch_environment
from study.execution.ray_internals import listen_on_loopback, omit_optional_services


@contextmanager
def start_ray(**resources):
    with patch_environment(LOCAL_RAY_ENVIRONMENT), listen_on_loopback(), omit_optional_services():
        ray.init(
            address="local",
            include_dashboard=False,
            object_store_memory=OBJECT_STORE_BYTES,
            logging_level=logging.ERROR,
            **resources,
        )
        try:
            yield
        finally:
            ray.shutdown()
