"""Persistent Optuna studies, for `optuna-dashboard` and Optuna's own analysis functions.

The records are authoritative. An Optuna study that contradicts them is deleted, and rebuilt from them.
"""

import math
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path

import optuna
from optuna.storages.journal import JournalFileBackend
from optuna.trial import FrozenTrial, TrialState

from analysis.run_tags import Status
from study.search.optuna_conversion import convert_trial, get_direction, silence_optuna
from study.search.trials import Objective, Trial
from trainable.distributions import SearchSpace
from trainable.errors import UserError
from trainable.storage.directory import StorageDirectory

JOURNAL_NAME = "optuna/journal.log"


class _NoLock:
    """The study's lock already admits one writer. Optuna's lock file would outlive a killed driver."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


class OptunaStorage:
    """One Optuna study for each search, in the database `url`, or else in a journal in `directory`."""

    def __init__(self, directory: StorageDirectory, url: str | None) -> None:
        self._directory, self._staged_journal = directory, None
        self._studies: dict[str, optuna.Study] = {}
        self._stored_trials: dict[str, list[Trial]] = {}
        self._needs_upload = False
        if url:
            try:
                self._storage: optuna.storages.BaseStorage = optuna.storages.RDBStorage(url)
            except Exception as error:  # SQLAlchemy and each database driver have their own classes
                raise UserError(f"Cannot open search.storage={url}: {str(error).splitlines()[0]}") from error
            return
        path = Path(directory.get_path(JOURNAL_NAME))
        if not directory.is_local:  # S3 cannot append
            self._staged_journal = path = Path(tempfile.mkdtemp(prefix="bmcount-"), "journal.log")
            weakref.finalize(self, shutil.rmtree, path.parent, ignore_errors=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists() and not path.read_bytes().endswith(b"\n"):  # the driver was killed while it appended
            path.unlink()
        self._storage = optuna.storages.JournalStorage(JournalFileBackend(str(path), _NoLock()))  # type: ignore[arg-type]

    def update_study(
        self, name: str, space: SearchSpace, objective: Objective, trials: Sequence[Trial]
    ) -> optuna.Study:
        """Make the study `name` start with `trials`, and return it."""
        if self._stored_trials.get(name) == trials:
            return self._studies[name]
        expected_trials = [convert_trial(trial, space, _get_state(trial), run_id=trial.run_id) for trial in trials]
        with silence_optuna():
            study = self._studies.get(name) or self._open_study(name, objective)
            stored_trials = study.get_trials(deepcopy=False)
            if not all(map(_is_consistent, stored_trials, expected_trials)):
                optuna.delete_study(study_name=name, storage=self._storage)
                study, stored_trials = self._open_study(name, objective), []
            for stored, expected in zip(stored_trials, expected_trials, strict=False):
                if stored.state != expected.state and expected.state.is_finished():
                    self._finish_trial(name, stored.number, expected)
            study.add_trials(expected_trials[len(stored_trials) :])
        self._studies[name], self._stored_trials[name], self._needs_upload = study, list(trials), True
        return study

    def flush(self) -> None:
        """Upload the journal, if it belongs on S3 and has changed."""
        if self._staged_journal and self._needs_upload:
            self._directory.write(JOURNAL_NAME, self._staged_journal.read_bytes())
        self._needs_upload = False

    def _open_study(self, name: str, objective: Objective) -> optuna.Study:
        study = optuna.create_study(
            storage=self._storage, study_name=name, direction=get_direction(objective), load_if_exists=True
        )
        if not study.metric_names:
            study.set_metric_names([f"val_{objective.metric}"])
        return study

    def _finish_trial(self, study_name: str, number: int, result: FrozenTrial) -> None:
        study_id = self._storage.get_study_id_from_name(study_name)
        trial_id = self._storage.get_trial_id_from_study_id_trial_number(study_id, number)
        for epoch, value in result.intermediate_values.items():
            self._storage.set_trial_intermediate_value(trial_id, epoch, value)
        self._storage.set_trial_state_values(trial_id, result.state, result.values)


def _get_state(trial: Trial) -> TrialState:
    if trial.status == Status.RUNNING:
        return TrialState.RUNNING
    if trial.status == Status.FAILED or trial.value is None or math.isnan(trial.value):
        return TrialState.FAIL
    return TrialState.COMPLETE if trial.status == Status.COMPLETED else TrialState.PRUNED


def _is_consistent(stored: FrozenTrial, expected: FrozenTrial) -> bool:
    """Return whether `stored` is `expected`, or an earlier state of it."""
    is_same_result = (stored.state, stored.values) == (expected.state, expected.values)
    is_same_run = stored.user_attrs.get("run_id") == expected.user_attrs["run_id"]
    return is_same_run and (is_same_result or not stored.state.is_finished())
