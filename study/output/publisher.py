"""The outputs that follow a running study: its Parquet files and its Optuna studies."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from study.output.parquet_writer import ResultWriter
from study.planning.plan import Plan
from trainable.config import DataConfig

if TYPE_CHECKING:
    import optuna

    from trainable.training.preflight import DatasetInfo


class ResultPublisher:
    """Derives the outputs from the records of `plan`. `datasets` is as for `ResultWriter`."""

    def __init__(self, plan: Plan, datasets: Mapping[DataConfig, "DatasetInfo"]) -> None:
        self._plan, self._result_writer = plan, ResultWriter(plan, datasets)
        self.optuna_studies: dict[str, optuna.Study] = {}  # by the search's name
        self._optuna_storage = None
        if plan.list_searches():
            from study.search.storage import OptunaStorage

            self._optuna_storage = OptunaStorage(plan.tracker.store, plan.study.search.storage)

    def publish(self) -> None:
        """Bring the outputs up to date."""
        self._result_writer.write()
        if not self._optuna_storage:
            return
        for search in self._plan.list_searches():
            if search.key:  # which keeps the searches of other settings or data apart in a shared database
                self.optuna_studies[search.name] = self._optuna_storage.update_study(
                    f"{self._plan.study.name}/{search.name} [{search.key[:8]}]",
                    search.space,
                    self._plan.design.objective,
                    search.list_trials(),
                )
        self._optuna_storage.flush()
