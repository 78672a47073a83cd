import pytest
import torch

from tests.reference import bm_count as reference
from tests.trainable.losses.cases import assert_close, assert_same_loss, create_generator, generate_points
from trainable import bm_count_loss, calibrated_count, match_cells, prior_logits


def build_ideal_logits(counts, max_count):
    return -((torch.arange(max_count + 1.0)[:, None, None] - counts[:, None]) ** 2)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"activation": "relu"},
        {"matching": False},
        {"lam": 0.25, "alpha": 0.3, "beta": 1.0, "count_weight": 0.0},
        {"stride": 16},
    ],
)
def test_terms_and_gradient_follow_the_formulas(settings, monkeypatch):
    # Cells in a line give several optimal matchings, so both sides use one matcher. It has tests of its own.
    monkeypatch.setattr(reference, "match_cells", match_cells)
    logits = 3 * torch.randn(3, 4, 11, 19, generator=create_generator()) + prior_logits(3)[:, None, None]
    points = generate_points([150, 0, 9], 11, 19, beyond=3)  # the corner cell holds more than K
    assert_same_loss(bm_count_loss, reference.bm_count_loss, logits, points, **settings)


@pytest.mark.parametrize("max_count", [1, 8, 40])
def test_each_target_distribution_reads_as_its_count(max_count):
    counts = torch.arange(max_count + 1.0).view(1, 1, -1)
    assert_close(calibrated_count(build_ideal_logits(counts, max_count)), counts)


def test_prior_logits_give_the_occupied_fraction():
    assert calibrated_count(prior_logits(12).view(1, -1, 1, 1)).item() == pytest.approx(0.06, abs=1e-6)


def test_matching_lowers_the_loss_of_a_shifted_prediction():
    counts = torch.zeros(1, 6, 8)
    counts[0, 1, 2], counts[0, 5, 7] = 2, 1
    points = [torch.tensor([[41.0, 9], [47, 15], [64, 48]])]  # two are three cells off, and one is on the corner
    terms = bm_count_loss(build_ideal_logits(counts, 4), points)
    assert terms["total"] == pytest.approx(0, abs=1e-4)
    assert terms["shift"] == pytest.approx(2 * 24 / 3)
    assert bm_count_loss(build_ideal_logits(counts, 4), points, matching=False)["regression"] == pytest.approx(
        4, abs=1e-4
    )


def test_training_works_after_a_first_call_in_inference_mode():
    logits = torch.zeros(1, 23, 2, 2, requires_grad=True)  # no other test has this K, whose tables are cached
    with torch.inference_mode():
        calibrated_count(logits)
    bm_count_loss(logits, [torch.ones(1, 2)])["total"].backward()
    assert logits.grad.any()


def test_one_class_is_refused():
    with pytest.raises(ValueError, match="K ≥ 1"):
        bm_count_loss(torch.zeros(1, 1, 4, 4), [torch.ones(1, 2)])
    with pytest.raises(ValueError, match="at least 1"):
        prior_logits(0)
