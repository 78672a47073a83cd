"""Concurrent inference on many images."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import torch

MAX_WORKER_COUNT = 4  # each holds one image and the activations of one tile


def map_images[T, R](function: Callable[[T], R], items: Sequence[T], device: torch.device) -> Iterator[R]:
    """Yield ``function(item)`` in order. Several images share the cores better than the operators of one do."""
    thread_count = torch.get_num_threads()
    worker_count = min(thread_count, len(items), MAX_WORKER_COUNT if device.type == "cpu" else 2)
    if worker_count <= 1:
        yield from map(function, items)
        return
    pending: deque[Future[R]] = deque()
    pool = ThreadPoolExecutor(worker_count, initializer=torch.set_num_threads, initargs=(thread_count // worker_count,))
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * worker_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(thread_count)
