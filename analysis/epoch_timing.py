"""Epoch times of the timed runs. Only epochs that were interleaved in one session are compared."""

import numpy as np
import pandas as pd

from analysis.contrasts import describe_hardware
from analysis.results import Results
from analysis.run_tags import Role, Status
from analysis.schema import TIMING_PHASES

TIME_COLUMNS = ["seconds", *(f"{phase}_seconds" for phase in TIMING_PHASES)]
UNVERIFIED_SESSION_NOTE = "these results do not record whether the timings were interleaved; run the study again"


def get_timed_epochs(results: Results) -> pd.DataFrame:
    """Return one row for each epoch of a completed timed run, and one row without times for each other timed run.

    `session` numbers the timing sessions from 1, and is 0 for runs without times. `is_interleaved` is false in
    format 1, in which a method that was added later was timed alone. Those are grouped by hardware and node.
    """
    runs = results.runs[results.runs.role == Role.TIMED].drop(columns="seconds")
    is_completed = runs.status == Status.COMPLETED
    runs = runs.assign(hardware=describe_hardware(runs).fillna("unknown"), is_interleaved=runs.timing_session.notna())
    sessions = runs[is_completed].groupby(["hardware", "node", "timing_session"], sort=False, dropna=False).ngroup()
    runs["session"] = (sessions + 1).reindex(runs.index, fill_value=0)
    timings = results.timings[results.timings.run_id.isin(runs.run_id[is_completed])]
    timings = timings[["run_id", "epoch", *TIME_COLUMNS]].astype({"run_id": object})
    return runs.astype({"run_id": object}).merge(timings, how="left", on="run_id")


def get_paired_log_times(session_epochs: pd.DataFrame, first: str, second: str) -> tuple[np.ndarray, np.ndarray]:
    """Return two methods' log epoch times in one session, paired by turn so that the machine's drift cancels."""
    seconds = session_epochs.groupby(["seed", "epoch", "method"]).seconds.mean().unstack()
    return np.log(seconds[first].to_numpy()), np.log(seconds[second].to_numpy())
