"""The duration of a training epoch."""

from analysis import aggregation
from analysis.epoch_timing import TIME_COLUMNS, UNVERIFIED_SESSION_NOTE, get_timed_epochs
from analysis.reference import bm_count_paper
from analysis.results import Results
from analysis.schema import TIMING_PHASES
from analysis.statistics import Skew
from analysis.tables._common import METHOD, add_published_values, for_each_cell
from analysis.tables.table import Column, Table


@for_each_cell
def timing(results: Results) -> Table:
    """Return the seconds for a whole epoch and for each of its phases, by timing session and method."""
    epochs = get_timed_epochs(results)
    frame = aggregation.summarize_groups(
        epochs, ["hardware", "method", "session"], dict.fromkeys(TIME_COLUMNS, Skew.HIGH)
    )
    frame = aggregation.sort_rows(frame, results.methods, ["session"]).drop(columns="planned")
    number_format = ".4f" if (frame.seconds < 0.5).all() else ".2f" if (frame.seconds > 20).all() else ".3f"
    columns = [
        *(METHOD, Column("seeds", "Epochs", ".0f"), Column("seconds", "Whole", number_format)),
        *(Column(f"{phase}_seconds", phase.capitalize(), number_format) for phase in TIMING_PHASES),
        Column("published_seconds", "Published", ".1f"),
    ]
    note = (
        "Mean ± standard deviation over timed epochs of one trained network. Phases are timed in separate epochs, so "
        "they need not add up to the whole. The times are those of these implementations."
    )
    timed = frame[frame.session > 0]
    if timed.session.nunique() > 1:
        columns[:0] = [Column("session", "Session", ".0f"), Column("hardware", "Hardware", is_prose=True)]
        note += " Times are comparable only within a session."
    elif not timed.empty:
        note = f"On {timed.hardware.iloc[0]}. {note}"
    if not epochs.is_interleaved[epochs.session > 0].all():
        note += f" No speed claim is evaluated: {UNVERIFIED_SESSION_NOTE}."
    source = add_published_values(frame, results, bm_count_paper.TIMING, frame.method)
    notes = [note, source and f"{source} Published times are the authors' own, on an NVIDIA 2080 Ti."]
    return Table("timing", "Seconds for one epoch of training", frame, columns, notes)
