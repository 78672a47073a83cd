"""Epoch times of trained networks, measured in alternation."""

import time
import uuid
from collections.abc import Mapping

import torch

from trainable.hardware import describe_machine
from trainable.profiling.phase_timer import PHASES, collect_phase_times
from trainable.run_request import RunContext, RunRequest
from trainable.storage.run_store import RunStore
from trainable.training.code_fingerprint import CodeFingerprinter
from trainable.training.persistent_run import build_trainer, load_stored_weights
from trainable.training.trainer import Trainer, to_portable_dict


def time_runs(start_requests: Mapping[str, RunRequest], epoch_count: int, context: RunContext) -> None:
    """Time `epoch_count` epochs of each run, and store records that share one `timing_session`.

    Args:
        start_requests: For each timing record's ID, the completed run whose weights it starts from.
        epoch_count: The number of timed epochs.
        context: The study's execution context.
    """
    store, trainers = RunStore(context.output_directory), {}
    for run_id, request in start_requests.items():
        trainers[run_id] = trainer = build_trainer(request, context)
        trainer.load_evaluation_weights(load_stored_weights(store, request.run_id))
        trainer.train_epoch(request.config.train.epochs)  # fills caches and compiles kernels

    timings: dict[str, list[dict]] = {run_id: [] for run_id in trainers}
    for epoch in range(1, epoch_count + 1):
        for run_id, trainer in trainers.items():  # interleaved, so that the machine's drift affects all methods equally
            timings[run_id].append({"epoch": epoch, "device": context.device} | time_epoch(trainer, epoch))

    shared_fields = describe_machine(context.device, context.thread_count) | {"timing_session": uuid.uuid4().hex[:16]}
    fingerprinter = CodeFingerprinter()
    for run_id, trainer in trainers.items():
        record = {"status": "completed", "timings": timings[run_id], "config": to_portable_dict(trainer.config)}
        store.write_record(run_id, record | shared_fields | {"code": fingerprinter.compute(trainer.config)})


def time_epoch(trainer: Trainer, extra_epoch: int) -> dict[str, float]:
    """Return the `seconds` of an epoch after the run's last, and its `PHASE_seconds`.

    The same crops are trained on twice, since the phase timers synchronize the device, which slows the epoch.
    """
    synchronize = torch.cuda.synchronize if trainer.device.type == "cuda" else lambda: None
    epoch = trainer.config.train.epochs + extra_epoch
    synchronize()
    start_time = time.perf_counter()
    trainer.train_epoch(epoch)
    seconds = time.perf_counter() - start_time
    with collect_phase_times(synchronize) as phase_seconds:
        trainer.train_epoch(epoch)
    return {"seconds": seconds} | {f"{phase}_seconds": phase_seconds[phase] for phase in PHASES}
