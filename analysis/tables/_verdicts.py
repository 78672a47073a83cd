"""The answers of a study: its claims' verdicts, and the best method on each question."""

import math
from typing import Any

import pandas as pd

from analysis import protocol
from analysis.claim_spec import Measure, NoiseCondition, Scope
from analysis.claims import Claim, Evidence, evaluate_claims
from analysis.comparisons import Rank, rank_quantities
from analysis.contrasts import get_run_index
from analysis.display_names import CLEAN, format_noise_levels, join_names
from analysis.results import Results
from analysis.tables._common import build_metric_column, for_each_cell
from analysis.tables._pairs import comparison_to_columns
from analysis.tables.table import Column, Table

VERDICT_NOTE = (
    "Intervals are 95%, paired, with Holm's correction within each claim. On this test set, seeds vary; on new images, "
    "seeds and images do; for timing, epochs do. A claim is supported if all of its comparisons are, and contradicted "
    "if any one is. The detectable effect is the smallest that the interval finds with 80% probability."
)


@for_each_cell
def verdicts(results: Results) -> Table:
    """Return one row for each comparison of each claim."""
    records = [_build_record(claim, evidence) for claim in evaluate_claims(results) for evidence in claim.evidence]
    columns = [
        Column("claim", "Claim", is_prose=True),
        Column("comparison", "Comparison", is_prose=True),
        Column("seeds", "n", ".0f"),
        Column("test_set_text", "This test set"),
        Column("test_set_verdict", "Finding", is_prose=True),
        Column("new_images_text", "New images"),
        Column("new_images_verdict", "Finding on new images", is_prose=True),
        Column("probability_of_improvement", "P(improves)", ".0%"),
        Column("detectable_text", "Detectable effect"),
        Column("remark", "Remark", is_prose=True),
    ]
    notes = [f"Set-up: {protocol.describe_setup(results)}. {protocol.describe_validity(results)}", VERDICT_NOTE]
    return Table("verdicts", "The study's claims", pd.DataFrame(records), columns, notes)


def _build_record(claim: Claim, evidence: Evidence) -> dict[str, Any]:
    comparison = evidence.comparison
    estimate = comparison.get_estimate(claim.scope)
    effects = map(comparison.to_effect_unit, (estimate.mean, estimate.low, estimate.high))
    record = (
        {"claim": claim.spec.statement, "verdict": str(claim.verdict), "comparison": evidence.description}
        | {"scope": str(claim.scope), "seeds": estimate.seed_count}
        | dict(zip(("effect", "effect_low", "effect_high"), effects, strict=True))
        | {
            "effect_text": comparison.format_effect(claim.scope),
            "outcome": str(claim.get_comparison_verdict(comparison)),
        }
        | comparison_to_columns(comparison)
    )
    for scope in Scope:
        record[f"{scope}_text"] = comparison.format_effect(scope)
        record[f"{scope}_verdict"] = claim.describe_finding(comparison, scope)
    remarks = [comparison.remark, comparison.describe_published_effect(claim.scope)]
    detectable = comparison.format_value(estimate.detectable_effect).lstrip("+") + "×" * comparison.is_log_ratio
    record["detectable_text"] = detectable * (not math.isnan(estimate.low))
    return record | {"remark": "; ".join(filter(None, remarks))}


@for_each_cell
def leaders(results: Results) -> Table:
    """Return the best method in each headline metric, on clean labels and under each kind of noise."""
    conditions: dict[str, list[NoiseCondition]] = {CLEAN: []}
    for kind, levels in results.noise_levels.items():
        label = format_noise_levels(kind, levels, results.about) + " (area)" * (len(levels) > 1)
        conditions[label] = [{kind: level} for level in levels]
    records = [
        _find_leader(results, metric, noise, label)
        for label, noise in conditions.items()
        for metric in results.headline_metrics
    ]
    columns = [
        *(Column("question", "Question"), Column("method", "Best"), Column("value_text", "Value")),
        *(Column("lead_text", "Lead over the next"), Column("finding", "Finding", is_prose=True)),
    ]
    note = "Exploratory, on this test set. Leads have paired 95% intervals, with Holm's correction for each question."
    return Table("leaders", "The best method on each question", pd.DataFrame(filter(None, records)), columns, [note])


def _find_leader(results: Results, metric: str, noise: list[NoiseCondition], noise_label: str) -> dict[str, Any]:
    """Return the row of one question, which is empty unless two methods have results and the best has no failure."""
    measure = Measure.AREA if len(noise) > 1 else Measure.VALUE
    quantities = [get_run_index(results).select_method(method, noise, measure) for method in results.methods]
    ranking = rank_quantities(results, quantities, metric)
    if Rank.BEST not in ranking.ranks:
        return {}
    best, second, *_ = ranking.order
    lead, number_format = ranking.leads[second], build_metric_column(results, metric).format
    metric_name = results.metrics[metric].display_name
    tied = [quantities[position].name for position in ranking.order if ranking.ranks[position] == Rank.TIED]
    beaten = [quantities[position].name for position, estimate in ranking.leads.items() if estimate.low > 0]
    failed = [quantity.name for quantity in quantities if get_run_index(results).get_failed_seeds(quantity).any()]
    finding = f"not distinguishable from {join_names(tied)}" if tied else "better than every other method"
    if tied and beaten:
        finding = f"better than {join_names(beaten)}; {finding}"
    if failed:
        finding += f"{' without failures' * (not tied)}; {join_names(failed)} had failed seeds"
    bounds = f" [{lead.low:{number_format}}, {lead.high:{number_format}}]" * (not math.isnan(lead.low))
    lead_interval = f"{lead.mean:{number_format}}{bounds}".replace("-", "−")
    return {
        "question": f"{metric_name}, {noise_label}",
        "noise": noise_label,
        "metric_name": metric_name,
        "metric": metric,
        "method": results.methods[best],
        "value": ranking.means[best],
        "value_text": format(ranking.means[best], number_format),
        "rival": results.methods[second],
        "lead": lead.mean,
        "lead_low": lead.low,
        "lead_high": lead.high,
        "lead_text": f"{lead_interval} over {quantities[second].name}",
        "lead_interval": lead_interval,
        "tied_count": len(tied),
        "beaten": join_names(beaten),
        "finding": finding,
    }
