"""Temporary changes of process-wide state, which Ray requires and a caller of the Python API must not notice."""

import logging
import os
import signal
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager


@contextmanager
def patch_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set `variables`. On exit, restore the whole environment, which Ray also changes."""
    original_environment = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - original_environment.keys():
            del os.environ[name]
        os.environ.update(original_environment)


@contextmanager
def preserve_signal_handler(name: str) -> Iterator[None]:
    """On exit, restore the handler of the signal `name`, if the platform has it."""
    number = getattr(signal, name, None)
    handler = signal.getsignal(number) if number and threading.current_thread() is threading.main_thread() else None
    try:
        yield
    finally:
        if number and handler is not None:
            signal.signal(number, handler)


@contextmanager
def set_log_level(logger_name: str, level: int) -> Iterator[None]:
    """Set the level of a logger until exit."""
    logger = logging.getLogger(logger_name)
    original_level = logger.level
    logger.setLevel(level)
    try:
        yield
    finally:
        logger.setLevel(original_level)
