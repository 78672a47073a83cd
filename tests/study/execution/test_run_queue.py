"""Retries, without Ray."""

import pytest

from study.config.loader import load_study
from study.execution.run_queue import RunQueue
from tests.study.simulation import BASE_STUDY, build_plan
from trainable.storage.run_store import get_checkpoint_name, get_log_name


@pytest.fixture
def plan(tmp_path):
    overrides = {"stages": "compare", "methods": "pixel", "seeds": 1, "noise": {}, "resources.retries": 2}
    return build_plan(tmp_path, load_study(BASE_STUDY, overrides))


def fail_trial(queue, after_first_attempt=lambda run_id: None):
    """Send the events of a trial whose three attempts all fail."""
    run_id = queue.submit_next_run().run_id
    for attempt in range(3):
        queue.handle_start(run_id)
        queue.handle_failed_attempt(run_id, f"traceback {attempt}")
        if attempt == 0:
            after_first_attempt(run_id)
    queue.handle_abandoned_trial(run_id, "KeyError.")
    return run_id


def test_new_checkpoint_resets_retries_and_exhausted_run_keeps_checkpoint(plan):
    queue, tracker = RunQueue(plan, backend=None), plan.tracker
    run_id = fail_trial(queue, lambda run_id: tracker.store.write(get_checkpoint_name(run_id), b"state"))
    assert list(tracker.pending_run_ids) == [run_id] and not tracker.summaries
    fail_trial(queue)
    assert not queue.count_unfinished_runs() and not tracker.running_run_ids
    assert tracker.summaries[run_id].is_retryable and "Crashed 5 times. KeyError." in tracker.summaries[run_id].error
    assert tracker.store.read(get_log_name(run_id)).count(b"traceback") == 6
    assert tracker.store.exists(get_checkpoint_name(run_id))


@pytest.mark.parametrize("is_outdated, expected_status", [(False, "completed"), (True, "failed")])
def test_record_of_lost_worker_counts_unless_it_is_outdated(plan, is_outdated, expected_status):
    tracker = plan.tracker
    tracker.store.write_record(run_id := tracker.pending_run_ids[0], {"status": "completed"})
    if is_outdated:
        tracker.outdated_run_ids.add(run_id)
    fail_trial(RunQueue(plan, backend=None))
    assert tracker.summaries[run_id].status == expected_status
