"""The claims of a study: its own, or the defaults for its subject."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

from analysis.claim_spec import ClaimSpec, Measure, NoiseCondition, StudyDesign, parse_claim
from analysis.display_names import format_noise_name
from analysis.metrics import build_metrics
from analysis.reference import bm_count_paper
from trainable.errors import UserError

DEFAULT_STATEMENTS = {
    "mae": "{subject} counts more accurately",
    "game3": "{subject} places its count more accurately",
    "f1_8px": "{subject} localizes points more accurately",
}


def resolve_claims(
    claims: Sequence[Any] | None,
    *,
    subject: str,
    methods: Mapping[str, str],
    variants: Sequence[str] = (),
    sensitivity: Mapping[str, Sequence[Any]] | None = None,
    noise: Sequence[NoiseCondition] = (),
    metrics: Mapping[str, Mapping[str, Any]] | None = None,
) -> list[dict[str, Any]]:
    """Return the claims to store in the results' metadata, with every default filled in.

    Args:
        claims: The `claims` of the study file, or None for the defaults.
        subject: The method that the claims are about.
        methods: The display name of each method of the study.
        variants: The subject's ablation variants, without the full method.
        sensitivity: The values of each setting that the sensitivity stage varies.
        noise: The study's noise conditions, such as `{"jitter": 0.05}`.
        metrics: The `metrics` entry of the metadata, which declares plug-in metrics.

    Raises:
        UserError: If a claim is malformed or refers to something that the study lacks.
    """
    format_noise = partial(format_noise_name, metadata={})
    design = StudyDesign(subject, methods, build_metrics(metrics), format_noise, variants, sensitivity or {}, noise)
    if claims is None:
        return [asdict(claim) for claim in _build_default_claims(design)]
    specs = [parse_claim(entry, design, f"claims[{index}]") for index, entry in enumerate(claims)]
    statements = [spec.statement for spec in specs]
    for index, statement in enumerate(statements):
        if statement in statements[:index]:
            raise UserError(f"claims[{index}].statement={statement!r} repeats claims[{statements.index(statement)}].")
    return [asdict(spec) for spec in specs]


def _build_default_claims(design: StudyDesign) -> list[ClaimSpec]:
    """Return claims on counting, placement, localization and each noise kind, after the subject's published ones."""
    claims: list[ClaimSpec] = []
    statements, baselines = dict(DEFAULT_STATEMENTS), design.baselines
    if design.subject == bm_count_paper.METHOD:
        claims += bm_count_paper.CLAIMS
        if published_baselines := [method for method in bm_count_paper.BASELINES if method in baselines]:
            baselines = published_baselines
            del statements["mae"]  # it is the paper's first claim
    if not baselines:
        return claims
    subject = design.methods[design.subject]
    claims += [ClaimSpec(text.format(subject=subject), metric, baselines) for metric, text in statements.items()]
    single_kinds = [condition for condition in design.noise if len(condition) == 1]
    for kind in dict.fromkeys(kind for condition in single_kinds for kind in condition):
        conditions = [dict(condition) for condition in single_kinds if kind in condition]
        statement = f"{subject} counts more accurately under {kind} noise"
        measure = Measure.AREA if len(conditions) > 1 else Measure.VALUE
        claims.append(ClaimSpec(statement, "mae", baselines, conditions, measure))
    return claims
