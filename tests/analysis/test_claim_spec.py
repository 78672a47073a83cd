import json
import re

import pytest

from analysis.reference import resolve_claims
from trainable.errors import UserError

DESIGN = {
    "subject": "blocks",
    "methods": {"blocks": "Blocks", "pixel": "Pixel-wise", "bayesian": "Bayesian"},
    "variants": ["no_blocks"],
    "sensitivity": {"side": (2, 4), "train.crop": ((64, 32), 128)},
    "noise": [{"jitter": 0.05}, {"jitter": 0.1}, {"drop": 0.2}, {"jitter": 0.05, "drop": 0.2}],
}


def test_default_claims_cover_counting_placement_localization_and_each_noise_kind():
    claims = resolve_claims(None, **DESIGN)
    assert [(claim["metric"], claim["measure"], list(claim["noise"])) for claim in claims] == [
        *((metric, "value", []) for metric in ("mae", "game3", "f1_8px")),
        ("mae", "area", [{"jitter": 0.05}, {"jitter": 0.1}]),
        ("mae", "value", [{"drop": 0.2}]),
    ]
    assert all(claim["baselines"] == ["pixel", "bayesian"] for claim in claims)


def test_bm_count_has_the_papers_claims_first():
    claims = resolve_claims(None, subject="bm_count", methods={"bm_count": "BM-Count", "dm_count": "DM-Count"})
    assert [claim["metric"] for claim in claims] == [
        "mae",
        "mae",
        "epoch_seconds",
        "mae",
        "mae",
        "mae",
        "game3",
        "f1_8px",
    ]
    assert json.loads(json.dumps(claims))[1]["noise"] == [{"jitter": 0.05}]


@pytest.mark.parametrize(
    ("claim", "statement"),
    [
        ({}, "Blocks is better than Pixel-wise, Bayesian in MAE"),
        (
            {"metric": "game3", "baselines": "pixel", "noise": {"drop": 0.2}},
            "Blocks is better than Pixel-wise in GAME(3) under drop 20%",
        ),
        ({"parameter": "train.crop", "expect": "equivalent"}, "train.crop = [64, 32] is equivalent to 128 in MAE"),
    ],
)
def test_missing_statement_is_generated(claim, statement):
    assert resolve_claims([claim], **DESIGN)[0]["statement"] == statement


def test_claims_that_differ_only_in_level_measure_or_scope_get_distinct_statements():
    changes = [{}, {"noise": {"jitter": 0.1}}, {"measure": "area"}, {"measure": "rise"}, {"scope": "new_images"}]
    claims = resolve_claims([{"noise": {"jitter": 0.05}} | change for change in changes], **DESIGN)
    assert len({claim["statement"] for claim in claims}) == len(changes)


@pytest.mark.parametrize(
    ("claim", "message"),
    [
        ("better", "claims[1]='better' must be a mapping"),
        ({"baseline": ["pixel"]}, "claims[1] key='baseline'"),
        ({"metric": "f1"}, "claims[1].metric='f1'"),
        ({"metric": ["mae"]}, "claims[1].metric=['mae']"),
        ({"metric": "signed_error"}, "claims[1].metric='signed_error'"),
        ({"baselines": ["blocks"]}, "claims[1].baselines='blocks'"),
        ({"baselines": []}, "claims[1].baselines=[] has nothing to compare"),
        ({"baselines": ["pixel", "pixel"]}, "more than once"),
        ({"noise": {"jitter": 0.2}}, "claims[1].noise={'jitter': 0.2}"),
        ({"noise": 0.05}, "claims[1].noise=0.05 must map"),
        ({"noise": {"jitter": []}}, "lists no level"),
        ({"measure": "area"}, "requires claims[1].noise"),
        ({"measure": "area", "noise": {"jitter": 0.05, "drop": 0.2}}, "requires one noise kind"),
        ({"variants": ["no_blocks"], "baselines": ["pixel"]}, "has both baselines and variants"),
        ({"variants": ["no_blocks"], "noise": {"drop": 0.2}}, "use clean labels"),
        ({"parameter": "side", "values": [2, 3]}, "claims[1].values=3"),
        ({"values": [2, 4]}, "requires claims[1].parameter"),
        ({"margin": 5}, "claims[1].margin=5"),
        ({"statement": "First"}, "repeats claims[0]"),
    ],
)
def test_invalid_claim_is_refused_with_its_key_and_value(claim, message):
    with pytest.raises(UserError, match=re.escape(message)):
        resolve_claims([{"statement": "First"}, claim], **DESIGN)
