"""Small datasets in the forms that labelling tools and public datasets use, each with its expected values."""

import json

import numpy as np
import pytest

from tests.shared import SHARED
from trainable import read_dataset

EXPECTATION_FILES = sorted(SHARED.glob("cases/*/expected.json"))


@pytest.mark.parametrize("file", EXPECTATION_FILES, ids=lambda file: file.parent.name)
def test_case_gives_expected_splits_and_points(file):
    expected = json.loads(file.read_text())
    splits = read_dataset(file.parent / expected["path"]).splits
    totals = {
        name: {"images": len(samples), "points": None if name == "unlabelled" else sum(len(s.points) for s in samples)}
        for name, samples in splits.items()
    }
    assert totals.get("all", totals) == expected["splits"]
    first = expected["first_image"]
    (sample,) = (sample for samples in splits.values() for sample in samples if sample.name == first["name"])
    np.testing.assert_allclose(sorted(sample.points.round(2).tolist()), sorted(first["points"]), atol=0.011)
    pixels = np.asarray(sample.open()).astype(int)
    for x, y in sample.points.astype(int) if "min_contrast" in expected else ():
        assert (pixels[y, x] - np.median(pixels, axis=(0, 1))).max() >= expected["min_contrast"]
