"""Tracking in MLflow, with one MLflow run for each run ID."""

import time
from collections.abc import Mapping
from typing import Any

from study.output.tracking import get_curve_values, get_final_metrics, get_hyperparameters
from trainable.errors import UserError
from trainable.run_request import RunRequest

RUN_ID_TAG = "bmcount.run_id"
MLFLOW_ENVIRONMENT = {"MLFLOW_DISABLE_TELEMETRY": "true"}


class MLflowTracker:
    """Logs to the experiment `experiment_name` at `tracking_uri`, through a client that has no global state."""

    def __init__(self, tracking_uri: str, experiment_name: str) -> None:
        try:
            from mlflow import MlflowClient
        except ImportError:
            raise UserError("tracking.mlflow needs MLflow. Install bmcount with its `mlflow` extra.") from None
        try:
            self._client = MlflowClient(tracking_uri)
            experiment = self._client.get_experiment_by_name(experiment_name)
            self._experiment_id = (
                experiment.experiment_id if experiment else self._client.create_experiment(experiment_name)
            )
        except Exception as error:  # each of MLflow's stores has its own classes
            raise UserError(f"Cannot open tracking.mlflow={tracking_uri}: {str(error).splitlines()[0]}") from error
        self._mlflow_run_ids: dict[str, str] = {}

    def log_epochs(self, request: RunRequest, rows: list[dict], result: Mapping[str, Any] | None) -> None:
        from mlflow.entities import Metric

        if rows[0]["epoch"] == 1:
            self._start_run(request)
        mlflow_run_id, timestamp = self._mlflow_run_ids[request.run_id], int(time.time() * 1000)
        points = [(row["epoch"], get_curve_values(row)) for row in rows]
        points += [(rows[-1]["epoch"], get_final_metrics(result))] if result else []
        metrics = [Metric(name, value, timestamp, step) for step, values in points for name, value in values.items()]
        self._client.log_batch(mlflow_run_id, metrics)
        if result:
            self._client.set_tag(mlflow_run_id, "bmcount.status", result["status"])
            self._client.set_terminated(mlflow_run_id, "FAILED" if "error" in result else "FINISHED")
            del self._mlflow_run_ids[request.run_id]

    def close(self) -> None:
        for mlflow_run_id in self._mlflow_run_ids.values():
            self._client.set_terminated(mlflow_run_id, "KILLED")

    def _start_run(self, request: RunRequest) -> None:
        """Create the MLflow run. That of an earlier attempt goes to MLflow's trash, since its curve is logged again."""
        from mlflow.entities import Param

        for earlier_run in self._client.search_runs([self._experiment_id], f"tags.`{RUN_ID_TAG}` = '{request.run_id}'"):
            self._client.delete_run(earlier_run.info.run_id)
        run_name = f"{request.config.method}-{request.run_id}"
        run = self._client.create_run(self._experiment_id, tags={RUN_ID_TAG: request.run_id}, run_name=run_name)
        params = [Param(name, str(value)) for name, value in get_hyperparameters(request).items()]
        self._client.log_batch(run.info.run_id, params=params)
        self._mlflow_run_ids[request.run_id] = run.info.run_id
