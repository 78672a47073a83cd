"""The differences between a study's set-up and that of the BM-Count paper, protocol included."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from analysis.reference import bm_count_paper as paper


@dataclass(frozen=True)
class Setup:
    """What the comparison reads from a study."""

    benchmark: str | None
    get_values: Callable[[str], list[Any]]  # the distinct values of a setting's column
    get_method_values: Callable[[str, str], list[Any]]  # the same, for one method's runs on clean labels
    training_image_count: int
    test_image_count: int
    fold_count: int


def list_differences(setup: Setup) -> list[str]:
    """Return each difference as a phrase. An empty list means that network, training and protocol are the paper's."""
    return [*_compare_network(setup), *_compare_training(setup), *_compare_protocol(setup)]


def _compare_settings(setup: Setup, expected_values: dict[str, tuple[str, Any]]) -> list[str]:
    differences = []
    for column, (name, expected) in expected_values.items():
        actual = setup.get_values(column)
        if expected is not None and actual and actual != [expected]:
            differences.append(f"{name} {' or '.join(map(str, actual))} instead of {expected}")
    return differences


def _list_true(conditions: dict[str, Any]) -> list[str]:
    return [phrase for phrase, is_true in conditions.items() if is_true]


def _compare_network(setup: Setup) -> list[str]:
    backbones, is_frozen = setup.get_values("model_backbone"), any(setup.get_values("model_frozen"))
    backbone = "frozen " * is_frozen + (" or ".join(backbones) or "unnamed")
    weights = set(setup.get_values("model_weights"))
    return _list_true(
        {
            f"a {backbone} backbone instead of its fine-tuned VGG-19": is_frozen or backbones != ["vgg19"],
            "no pretrained weights": "random" in weights,
            "pretrained weights from a file": weights - {"random", "hub"},
            "another head": set(setup.get_values("model_head")) - {"paper"},
            "a rescaled input": set(setup.get_values("model_input_scale")) - {1},
            "output activations other than the authors'": any(
                set(setup.get_method_values(method, "method_activation") or [paper.FORMAT_1_ACTIVATION]) != {activation}
                for method, activation in paper.ACTIVATIONS.items()
                if setup.get_method_values(method, "method")
            ),
        }
    )


def _compare_training(setup: Setup) -> list[str]:
    expected_values = {
        "train_crop": ("crop", paper.CROPS.get(setup.benchmark or "")),
        "train_batch_size": ("batch size", paper.BATCH_SIZE),
        "train_weight_decay": ("weight decay", paper.WEIGHT_DECAY),
        "train_optimiser": ("optimizer", "adam"),
        "train_schedule": ("schedule", "constant"),
        "train_backbone_lr_factor": ("backbone learning-rate factor", 1),
    }
    methods = paper.METHOD, *paper.BASELINES
    rates = {rate for method in methods for rate in setup.get_method_values(method, "train_lr")}
    is_augmented = set(setup.get_values("train_augment")) - {"{}"} or set(setup.get_values("train_scales")) - {
        "(1.0,)",
        "[1.0]",
    }
    return _compare_settings(setup, expected_values) + _list_true(
        {
            f"learning rates other than {paper.LEARNING_RATE:g}": rates - {paper.LEARNING_RATE},
            "other values of λ, α or β": any(
                set(setup.get_method_values(paper.METHOD, column)) - {value}
                for column, value in paper.LOSS_WEIGHTS.items()
            ),
            "a barrier against collapse": any(
                any(setup.get_method_values(method, "method_count_floor")) for method in methods
            ),
            "averaged weights": any(setup.get_values("train_average")),
            "gradient clipping": setup.get_values("train_clip_norm"),
            "no flips": False in setup.get_values("train_flip"),
            "more augmentation": is_augmented,
        }
    )


def _compare_protocol(setup: Setup) -> list[str]:
    benchmark = setup.benchmark or ""
    if benchmark not in paper.CROPS:
        return ["a dataset that the paper does not use"]
    selects_best = setup.get_values("train_select") == ["best"]
    expected_values = {
        "train_epochs": ("epoch count", paper.EPOCHS),
        "train_validate_every": ("validation interval", paper.VALIDATION_INTERVAL if selects_best else None),
    }
    training_count, max_side = paper.TRAINING_IMAGE_COUNTS[benchmark], paper.MAX_SHORTER_SIDES.get(benchmark)
    is_selected_on_test = benchmark in paper.SELECTED_ON_TEST_SET
    return _compare_settings(setup, expected_values) + _list_true(
        {
            f"{setup.training_image_count:,} training images instead of {training_count:,}": (
                setup.training_image_count != training_count
            ),
            "another test set": setup.test_image_count != paper.TEST_IMAGE_COUNTS[benchmark] or setup.fold_count > 1,
            "another limit on the image size": setup.get_values("data_max_side") != ([max_side] if max_side else []),
            "small images padded, not enlarged": setup.get_values("train_enlarge") != [True],
            "no checkpoint selection on the test set, which DM-Count's code uses": is_selected_on_test,
            "the last checkpoint, not the best on validation": not is_selected_on_test and not selects_best,
        }
    )
