import numpy as np
import pytest
from scipy import ndimage

from analysis.audit import Reason, audit_labels
from tests.analysis.audit.label_faults import EXPECTED_REASONS, plant_faults

SIZE = (400, 320)


def simulate_dataset(image_count, point_counts, seed=0):
    """Return points, and the maps of a model that misses some objects and has a count error of 15% in each image."""
    rng = np.random.default_rng(seed)
    points = [rng.uniform(0, SIZE, (rng.integers(*point_counts), 2)) for _ in range(image_count)]
    maps = []
    for image_points in points:
        detections = image_points[rng.random(len(image_points)) < 0.97]
        x, y = (detections + rng.normal(0, 1, detections.shape)).T
        histogram = np.histogram2d(y, x, (40, 50), [(0, SIZE[1]), (0, SIZE[0])])[0]
        maps.append(ndimage.gaussian_filter(histogram, 0.5) * rng.lognormal(0, 0.15) + 1e-4)
    return points, maps


def audit(points, maps):
    return audit_labels(points, maps, np.tile(SIZE, (len(points), 1)), np.full((len(points), 2), 8.0))


@pytest.mark.parametrize("point_counts", [(10, 30), (60, 300)], ids=["sparse", "dense"])
def test_planted_faults_rank_first_with_their_reason(point_counts):
    points, maps = simulate_dataset(200, point_counts)
    faulty_points, kinds = plant_faults(points, [SIZE] * len(points), seed=1)
    audits = audit(faulty_points, maps)
    assert set(kinds) <= set(np.argsort([-item.score for item in audits])[:16].tolist())
    assert sum(audits[index].reason == EXPECTED_REASONS[kind] for index, kind in kinds.items()) >= len(kinds) - 1
    assert sum(item.is_suspect for index, item in enumerate(audits) if index not in kinds) <= 4


def test_findings_locate_the_faults():
    points, maps = simulate_dataset(40, (25, 30))
    original = list(points)
    points[0] = original[0][10:]
    points[1] = np.vstack([original[1], original[1][:3], [[-50, 5]]])
    points[2] = original[2] + (24, -16)
    points[3] = original[3] * (-1, 1) + (SIZE[0], 0)
    points[4] = np.vstack([original[4], np.random.default_rng(9).uniform(0, SIZE, (25, 2))])
    audits = audit(points, maps)

    def get_positions(index, finding):
        return np.array([point[:2] for point in audits[index].points if point.finding == finding])

    distances = np.linalg.norm(get_positions(0, "missed object")[:, None] - original[0][:10], axis=2)
    assert (distances.min(axis=1) < 8).all() and len(distances) >= 8
    assert set(map(tuple, original[1][:3])) <= set(map(tuple, get_positions(1, "doubled point")))
    assert [-50, 5] in get_positions(1, "no object").tolist()
    assert (audits[2].reason, audits[3].reason, audits[4].reason) == (Reason.SHIFTED, Reason.MIRRORED, Reason.EXTRA)
    assert [int(word) for word in audits[2].detail.split() if word[0] in "+-"] == pytest.approx([24, -16], abs=2)


def test_image_without_labels_is_suspect_only_if_it_has_objects():
    points, maps = simulate_dataset(30, (10, 20))
    points[0], points[1], maps[1] = np.empty((0, 2)), np.empty((0, 2)), np.zeros((40, 50))
    audits = audit(points, maps)
    assert (audits[0].reason, audits[1].reason) == (Reason.MISSED, Reason.NONE)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [0, 0.01, 50])
def test_constant_maps_give_finite_scores(value):
    points = [np.empty((0, 2)), np.ones((1, 2)), np.ones((7, 2))]
    assert np.isfinite([item.score for item in audit(points, [np.full((40, 50), value)] * 3)]).all()
