import numpy as np
import pytest

from analysis import protocol, tables
from tests.analysis.results_builder import FullResultsBuilder, ResultsBuilder

PAPER_SETTINGS = {
    **{"model_backbone": "vgg19", "model_frozen": False, "model_head": "paper", "model_weights": "hub"},
    **{"train_lr": 1e-5, "train_crop": 384, "train_epochs": 1000, "train_select": "best", "train_validate_every": 5},
    **{"train_enlarge": True, "train_flip": True, "train_scales": "(1.0,)", "train_augment": "{}"},
    **{"method_lam": 2.0, "method_activation": "relu"},
}


def load_paper_setup(directory, benchmark="jhu", image_counts=(2272, 1600), **changes):
    builder = ResultsBuilder([5], benchmark=benchmark)
    builder.add_splits(train=np.ones(image_counts[0]), val=[1], test=np.ones(image_counts[1]))
    builder.add_run("bm_count", 0, [1], **PAPER_SETTINGS | changes)
    return builder.load(directory)


@pytest.mark.parametrize(
    ("changes", "difference"),
    [
        ({}, None),
        ({"train_crop": 128}, "crop 128 instead of 384"),
        ({"method_lam": 0.7}, "other values of λ, α or β"),
        ({"method_activation": "abs"}, "output activations other than the authors'"),
        ({"image_counts": (1900, 1600)}, "1,900 training images instead of 2,272"),
        ({"image_counts": (2272, 500)}, "another test set"),
        ({"train_epochs": 3}, "epoch count 3 instead of 1000"),
        ({"train_validate_every": 10}, "validation interval 10 instead of 5"),
        ({"train_select": "last"}, "the last checkpoint, not the best on validation"),
        ({"train_enlarge": None}, "small images padded, not enlarged"),
        ({"data_max_side": 512}, "another limit on the image size"),
        ({"method_count_floor": 0.25}, "a barrier against collapse"),
        ({"train_flip": False}, "no flips"),
        ({"train_augment": "{'scale': {}}"}, "more augmentation"),
    ],
)
def test_setup_is_the_papers_only_if_the_protocol_is_too(tmp_path, changes, difference):
    results = load_paper_setup(tmp_path, **changes)
    assert protocol.list_differences_from_paper(results) == ([difference] if difference else [])
    assert ("are the paper's" in protocol.describe_validity(results)) == (difference is None)


def test_shanghaitech_always_differs_in_its_checkpoint_selection(tmp_path):
    results = load_paper_setup(tmp_path, "shanghai_a", (300, 182), train_crop=256)
    (difference,) = protocol.list_differences_from_paper(results)
    assert "selection on the test set" in difference


def test_study_of_another_subject_does_not_mention_the_paper(tmp_path):
    builder = ResultsBuilder([5])
    builder.add_run("blocks", 0, [1])
    assert protocol.describe_validity(builder.load(tmp_path)) == ""


def test_mixed_hardware_is_stated_wherever_it_is_averaged(tmp_path):
    builder = ResultsBuilder([500])
    for seed, (hardware, error) in enumerate((("A", 10), ("A", 12), ("B", 50))):
        builder.add_run("new", seed, [error], hardware=hardware)
        builder.add_run("old", seed, [error + 1], hardware="A")
    results = builder.load(tmp_path)
    note = "5 runs on A (cpu) and 1 run on B (cpu)"
    assert note in protocol.collect_warnings(results)[0]
    assert all(
        note in build(results).footnotes[0] for build in (tables.main, tables.accuracy, tables.robustness_by_level)
    )
    assert "2 kinds of hardware" in tables.verdicts(results).frame.remark[0]
    rows = tables.hardware(results).frame.query("method == 'new'")
    assert rows[["hardware", "mae"]].to_numpy().tolist() == [["A (cpu)", 11], ["B (cpu)", 50]]


def test_protocol_paragraph_states_what_ran(tmp_path):
    builder = FullResultsBuilder(image_count=8, trial_count=4, epoch_count=1, benchmark="shanghai_a")
    builder.add_stages(("bm_count", "pixel")).add_run("pixel", 3, status="failed")
    paragraph = protocol.describe_protocol(builder.load(tmp_path))
    facts = [
        "BM-Count and Pixel-wise on ShanghaiTech A, using 100 training and 8 test images",
        *("frozen resnet18 backbone", "30 epochs", "batches of 10", "crops of 256 pixels", "last epoch", "4 trials"),
        *("drop 20%, jitter 5% and jitter 15%", "4 seeds", "1 of 25 runs failed", "Test CPU"),
    ]
    assert [fact for fact in facts if fact not in paragraph] == []
