"""The persistent Optuna studies."""

import optuna
import pytest
from optuna.storages.journal import JournalFileBackend

from study.search.storage import JOURNAL_NAME, OptunaStorage
from study.search.trials import Objective, Trial
from trainable.distributions import Choices, FloatRange
from trainable.errors import UserError
from trainable.storage.directory import StorageDirectory

SPACE = {"lr": FloatRange(0.1, 1), "train.scales": Choices(((1.0,), (0.5, 1.0)))}
PARAMS = {"lr": 0.5, "train.scales": (1.0,)}
COMPLETED = Trial(PARAMS, "completed", 3.0, {1: 4.0, 2: 3.0}, run_id="a")


def update_and_reopen(directory, url, *states):
    """Store each list of trials in one session, and return what a new reader sees."""
    storage = OptunaStorage(StorageDirectory(directory), url)
    for trials in states:
        storage.update_study("name", SPACE, Objective("mae"), trials)
    reader = url or optuna.storages.JournalStorage(JournalFileBackend(str(directory / JOURNAL_NAME)))
    trials = optuna.load_study(study_name="name", storage=reader).trials
    return [(trial.user_attrs["run_id"], trial.state.name, trial.value, trial.intermediate_values) for trial in trials]


@pytest.mark.parametrize("uses_database", [False, True])
def test_study_follows_records_across_sessions(tmp_path, uses_database):
    url = f"sqlite:///{tmp_path}/optuna.db" if uses_database else None
    running, pruned = Trial(PARAMS, run_id="b"), Trial(PARAMS, "pruned", 9.0, {1: 9.0}, run_id="b")
    crashed = Trial(PARAMS, "failed", has_crashed=True, run_id="a")
    first = update_and_reopen(tmp_path, url, [Trial(PARAMS, run_id="a")], [crashed, running])
    assert first == [("a", "FAIL", None, {}), ("b", "RUNNING", None, {})]
    second = update_and_reopen(tmp_path, url, [COMPLETED, running], [COMPLETED, pruned])
    assert second == [("a", "COMPLETE", 3.0, {1: 4.0, 2: 3.0}), ("b", "PRUNED", 9.0, {1: 9.0})]
    assert update_and_reopen(tmp_path, url, [COMPLETED]) == second  # a shorter search deletes nothing


def test_truncated_journal_is_rebuilt(tmp_path):
    expected = update_and_reopen(tmp_path, None, [COMPLETED])
    (tmp_path / JOURNAL_NAME).write_bytes((tmp_path / JOURNAL_NAME).read_bytes()[:-20])
    assert update_and_reopen(tmp_path, None, [COMPLETED]) == expected


def test_invalid_database_url_is_named(tmp_path):
    with pytest.raises(UserError, match=r"search\.storage=sqlite:////missing/optuna\.db"):
        OptunaStorage(StorageDirectory(tmp_path), "sqlite:////missing/optuna.db")
