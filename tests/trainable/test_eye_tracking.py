import re

import numpy as np
import pytest
import torch
from PIL import Image

from trainable.examples.eye_tracking import f1_score, generate_batch, main


def test_events_cover_each_signal_without_gaps():
    for events in generate_batch(np.random.default_rng(0), 50)[1]:
        centers, lengths = events["shapes"].T
        torch.testing.assert_close(centers + lengths / 2, lengths.cumsum(0))
        assert lengths.sum() == pytest.approx(1)


def test_f1_needs_the_class_and_the_overlap_and_counts_an_event_once():
    true = {"labels": torch.tensor([0, 1, 2]), "shapes": torch.tensor([[1.0, 2], [3, 2], [5, 2]])}
    prediction = {"labels": torch.tensor([0, 0, 2, 2]), "shapes": torch.tensor([[1.0, 2], [1.1, 2], [3, 2], [6, 2]])}
    assert f1_score([prediction], [true]) == pytest.approx(2 * 1 / (4 + 3))


def test_short_run_segments_unseen_signals_and_draws_them(tmp_path, capsys):
    main(["--steps", "400", "--plot", str(tmp_path / "events.png")])
    assert float(re.search(r"unseen signals: ([\d.]+)", capsys.readouterr().out)[1]) >= 0.9
    assert Image.open(tmp_path / "events.png").width > 1000
