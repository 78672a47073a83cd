"""Several studies side by side, each under a label. Nothing is pooled across them."""

from collections.abc import Mapping

import pandas as pd

from analysis import protocol
from analysis.claims import evaluate_claims
from analysis.results import Results
from analysis.tables._accuracy import accuracy
from analysis.tables._common import METHOD, RANK_NOTE
from analysis.tables._timing import timing
from analysis.tables.table import Column, Table


def _expand_cells(studies: Mapping[str, Results]) -> dict[str, Results]:
    return {
        ", ".join(filter(None, [label, cell_label])): cell
        for label, results in studies.items()
        for cell_label, cell in results.cells.items()
    }


def _merge_display_names(studies: Mapping[str, Results]) -> dict[str, str]:
    return {method: results.format_method_name(method) for results in studies.values() for method in results.methods}


def _describe_setups(studies: Mapping[str, Results]) -> list[str]:
    return [
        " ".join([f"{label}: {protocol.describe_setup(results)}.", *protocol.collect_warnings(results)])
        for label, results in studies.items()
    ]


def verdicts_by_study(studies: Mapping[str, Results]) -> Table:
    """Return each claim's verdict in each study, or in each cell of a study with a grid."""
    studies, verdicts = _expand_cells(studies), {}
    for label, results in studies.items():
        by_claim = {claim.spec.statement: claim.verdict for claim in evaluate_claims(results)}
        verdicts[f"verdict {label}"] = {statement: str(verdict) for statement, verdict in by_claim.items()}
        verdicts[f"text {label}"] = {statement: verdict.label for statement, verdict in by_claim.items()}
    frame = pd.DataFrame(verdicts).rename_axis("claim").reset_index()
    columns = [Column("claim", "Claim", is_prose=True), *(Column(f"text {label}", label) for label in studies)]
    notes = ["Each verdict holds for its own set-up, and is corrected within its claim.", *_describe_setups(studies)]
    return Table("verdicts_by_study", "The claims in each set-up", frame, columns, notes)


def accuracy_by_study(studies: Mapping[str, Results]) -> Table:
    """Return each method's MAE and RMSE on clean labels in each study."""
    studies, parts, columns = _expand_cells(studies), [], [METHOD]
    for label, results in studies.items():
        frame = accuracy(results).frame.set_index("method")
        parts.append(frame.filter(regex="^(mae|rmse|seeds|planned)").add_prefix(f"{label} "))
        columns += [
            Column(f"{label} {key}", f"{label}: {heading}", spec)
            for key, heading, spec in (("seeds", "seeds", ".0f"), ("mae", "MAE", ".2f"), ("rmse", "RMSE", ".2f"))
        ]
    frame = pd.concat(parts, axis=1).rename_axis("method").reset_index()
    notes = [
        f"Mean ± standard deviation over seeds, on each study's own test set. {RANK_NOTE}",
        *_describe_setups(studies),
    ]
    title = "Test accuracy in each study, trained on clean labels"
    return Table("accuracy_by_study", title, frame, columns, notes, _merge_display_names(studies))


def timing_by_study(studies: Mapping[str, Results]) -> Table:
    """Return each method's epoch time in each study."""
    frames = {label: timing(results).frame for label, results in _expand_cells(studies).items()}
    frame = pd.concat(frames, names=["study"]).reset_index(level="study").reset_index(drop=True)
    columns = [Column("study", "Study"), METHOD, Column("seeds", "Epochs", ".0f")]
    columns += [Column("seconds", "Seconds", ".3f"), Column("hardware", "Hardware", is_prose=True)]
    notes = ["Mean ± standard deviation over timed epochs. Times are comparable only within one session of one study."]
    title = "Seconds for one epoch in each study"
    return Table("timing_by_study", title, frame, columns, notes, _merge_display_names(studies))
