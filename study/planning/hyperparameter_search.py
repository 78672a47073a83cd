"""One search: trials, then the best few again on fresh seeds, then the best params."""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from analysis.run_tags import Role, Stage, Status, get_setting_column
from study.config.overrides import get_run_value
from study.config.schema import MAX_SEED_COUNT, SearchConfig
from study.planning.run_tracker import PlannedRun, RunTracker
from study.search.pruning import compute_pruning_thresholds
from study.search.spaces import get_initial_params
from study.search.trials import Objective, Trial
from trainable.config import RunConfig
from trainable.distributions import FloatRange, SearchSpace
from trainable.storage.hashing import compute_hash

SEARCH_SEED_OFFSET = MAX_SEED_COUNT  # so that no final run shares a seed with a search
SEEDS_PER_SEARCH = 101  # the trials' seed, and up to 100 for confirmations


@dataclass(frozen=True)
class SearchContext:
    """What the searches of a plan share."""

    tracker: RunTracker
    objective: Objective
    build_config: Callable[[RunConfig, Mapping[str, Any]], RunConfig]  # from a base config and overrides
    stores_proposals: bool


class HyperparameterSearch:
    """Trial n observes the trials up to n − `options.parallel` and no later one, however fast the workers are.

    Args:
        name: Unique within the study.
        config: The config whose values the first trial takes.
        space: The searched settings.
        options: The budget, the sampler and the scheduler.
        stage: The stage of the search's runs.
        tags: Their further columns.
        context: The plan's shared state.
        parent: A search whose best params replace the initial values, except for `fixed_params`.
        fixed_params: The overrides that define an ablation variant.
    """

    def __init__(
        self,
        name: str,
        config: RunConfig,
        space: SearchSpace,
        options: SearchConfig,
        stage: Stage,
        tags: dict[str, Any],
        context: SearchContext,
        parent: "HyperparameterSearch | None" = None,
        fixed_params: Mapping[str, Any] | None = None,
    ) -> None:
        self.name, self.space, self.options = name, space, options
        self._context, self._tracker, self._parent = context, context.tracker, parent
        self._fixed_params = dict(fixed_params or {})
        seed = SEARCH_SEED_OFFSET + options.seed * SEEDS_PER_SEARCH
        self.base_config = replace(config, test=False, train=replace(config.train, use_validation=False), seed=seed)

        tags = tags | {"searched": ",".join(map(get_setting_column, space)), "chosen": False}
        tags["search_space"] = json.dumps({key: distribution.to_dict() for key, distribution in space.items()})
        trial_count = options.trials if space else min(options.trials, 1)
        self.trials = [
            PlannedRun(stage, Role.TRIAL, self.base_config, tags | {"trial": number}) for number in range(trial_count)
        ]
        finalist_count = min(options.finalists, trial_count)
        self.confirmations = [
            PlannedRun(stage, Role.CONFIRM, replace(self.base_config, seed=seed + 1 + repeat), dict(tags))
            for _ in range(finalist_count if finalist_count > 1 else 0)
            for repeat in range(options.finalist_seeds)
        ]
        self.key: str | None = None  # names the stored proposals, from the first trial on
        self.best_params: dict[str, Any] | None = None  # empty if there was no completed trial to choose
        self._trial_params: list[dict[str, Any]] = []
        self._finalists: list[int] | None = None

    @property
    def runs(self) -> list[PlannedRun]:
        return self.trials + self.confirmations

    def schedule_ready_runs(self) -> None:
        """Schedule every run that the results so far allow, and set `best_params` once all have ended."""
        inherited_params = self._parent.best_params if self._parent else {}
        if inherited_params is None:
            return
        if self.key is None and self.trials:
            self.base_config = self._context.build_config(self.base_config, inherited_params | self._fixed_params)
            self.key = self._compute_key()
        while (number := len(self._trial_params)) < len(self.trials):
            if not self._have_ended(self.trials[: self._count_observed_trials(number)]):
                return
            self._schedule_trial(number)
        if self._finalists is None and self._have_ended(self.trials):
            self._schedule_confirmations()
        if self._finalists is not None and self._have_ended(self.confirmations):
            self.best_params = inherited_params | self._select_best_params(self._finalists)

    def list_trials(self, observed_count: int | None = None) -> list[Trial]:
        """Return the scheduled trials. Those from `observed_count` on are running, even if they have ended."""
        trials = []
        for number, (run, params) in enumerate(zip(self.trials, self._trial_params, strict=False)):
            summary = self._tracker.get_summary(run) if observed_count is None or number < observed_count else None
            if summary:
                results = summary.status, summary.objective, summary.objective_by_epoch, summary.is_retryable
                trials.append(Trial(params, *results, run_id=run.run_id))
            else:
                trials.append(Trial(params, run_id=run.run_id))
        return trials

    def _have_ended(self, runs: list[PlannedRun]) -> bool:
        return all(map(self._tracker.get_summary, reversed(runs)))

    def _count_observed_trials(self, number: int) -> int:
        return max(0, number + 1 - self.options.parallel)

    def _compute_key(self) -> str:
        """Hash what the proposals depend on. What format 1 could express is hashed as it was then."""
        options, objective = self.options, self._context.objective
        space = {
            key: (item.low, item.high) if isinstance(item, FloatRange) and item.log else item.to_dict()
            for key, item in self.space.items()
        }
        parts = [self._tracker.build_request(self.base_config).run_id, space, options.active_scheduler != "none"]
        if options.sampler != "tpe" or options.active_scheduler in ("asha", "median") or objective != Objective("mae"):
            parts += [options.sampler, options.active_scheduler, objective.metric, objective.higher_is_better]
        return compute_hash(*parts)

    def _schedule_trial(self, number: int) -> None:
        name, store = f"searches/{self.key}-{number}.json", self._tracker.store
        proposal = store.read_json(name) if store.exists(name) else None
        if proposal is None or not self._is_proposal_current(proposal):
            proposal = self._propose_trial(number)
            if self._context.stores_proposals:
                store.write_json(name, proposal)
        config = self._context.build_config(self.base_config, proposal["values"])
        self._trial_params.append({key: get_run_value(config, key) for key in self.space})
        self.trials[number].tags["params"] = json.dumps(self._trial_params[number])
        thresholds = tuple((epoch, threshold) for epoch, threshold in proposal["stop_above"])
        self._tracker.schedule_run(self.trials[number], replace(config, stop_above=thresholds), is_urgent=True)

    def _is_proposal_current(self, proposal: dict[str, Any]) -> bool:
        """Return False if a trial that `proposal` observed has another result now, as after a crash or an edit."""
        if "observed_hash" not in proposal:  # format 1
            return True
        return proposal["observed_hash"] == _hash_results(self.list_trials()[: proposal["observed_count"]])

    def _propose_trial(self, number: int) -> dict[str, Any]:
        options, objective, observed_count = self.options, self._context.objective, self._count_observed_trials(number)
        trials = self.list_trials(observed_count)
        if number == 0:
            params = get_initial_params(self.base_config, self.space)
        else:
            from study.search.sampling import propose_params  # imports Optuna

            params = propose_params(options.sampler, self.space, trials, objective, options.seed)
        train = self._context.build_config(self.base_config, params).train
        return {
            "values": params,
            "stop_above": compute_pruning_thresholds(options.active_scheduler, train, trials, objective),
            "observed_count": observed_count,
            "observed_hash": _hash_results(trials[:observed_count]),
        }

    def _schedule_confirmations(self) -> None:
        losses = {number: self._get_loss(trial) for number, trial in enumerate(self.trials)}
        ranking = sorted((number for number, loss in losses.items() if loss < math.inf), key=losses.__getitem__)
        self._finalists = finalists = ranking[: self.options.finalists]
        seed_count = self.options.finalist_seeds
        del self.confirmations[len(finalists) * seed_count if len(finalists) > 1 else 0 :]
        for index, run in enumerate(self.confirmations):
            number = finalists[index // seed_count]
            run.tags |= {"trial": number, "params": self.trials[number].tags["params"]}
            config = self._context.build_config(self.base_config, self._trial_params[number])
            self._tracker.schedule_run(run, replace(config, seed=run.config.seed), is_urgent=True)

    def _select_best_params(self, finalists: list[int]) -> dict[str, Any]:
        """Choose by the confirmations alone, since a finalist's own result is biased by its selection."""
        if not finalists:
            return {}

        def get_confirmation_loss(number: int) -> float:
            return fmean([self._get_loss(run) for run in self.confirmations if run.tags["trial"] == number] or [0])

        best_number = min(finalists, key=get_confirmation_loss)
        for run in self.runs:
            run.tags["chosen"] = run.tags["trial"] == best_number
        return self._trial_params[best_number]

    def _get_loss(self, run: PlannedRun) -> float:
        summary = self._tracker.get_summary(run)
        is_completed = summary and summary.status == Status.COMPLETED
        return self._context.objective.to_loss(summary.objective) if summary and is_completed else math.inf


def _hash_results(trials: list[Trial]) -> str:
    return compute_hash([(trial.run_id, trial.status, trial.value, trial.has_crashed) for trial in trials])
