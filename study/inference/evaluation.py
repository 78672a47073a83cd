"""Evaluation of a trained model on a labelled dataset."""

from dataclasses import dataclass, replace

from trainable.data.dataset import Dataset, Sample
from trainable.data.loading import read_dataset_cached
from trainable.data_config import DataConfig
from trainable.errors import UserError
from trainable.inference.predictor import Predictor
from trainable.metrics.evaluation import Evaluation, evaluate_images
from trainable.parallel import map_images


@dataclass(frozen=True)
class EvaluationSplit:
    """The images on which a model is evaluated."""

    name: str
    samples: list[Sample]
    classes: tuple[str | int, ...]  # whose points are counted; empty for all
    seen_count: int  # of the split's images that the model was trained or tuned on
    includes_seen: bool


def load_evaluation_split(predictor: Predictor, config: DataConfig) -> EvaluationSplit:
    """Return the test split, or else the split that replaces it, without the images that the model has seen.

    If ``config`` selects no classes and the labels have classes, the model's ``data.classes`` apply.
    """
    trained_on = predictor.config.data
    if trained_on.pixel_size and not config.pixel_size:
        raise UserError(
            f"The model was trained with data.pixel_size={trained_on.pixel_size:g}. "
            "Give this dataset's value with --pixel-size, or 1 if its labels are in pixels."
        )
    dataset = read_dataset_cached(config)
    if trained_on.classes and dataset.class_counts and not config.classes:
        config = replace(config, classes=trained_on.classes)
        dataset = read_dataset_cached(config)
    name = next((name for name in ("test", "val", "all", "train") if dataset.splits.get(name)), None)
    if name is None:
        raise UserError(f"{config.path} has no labelled image.")
    samples, seen_ids = dataset.splits[name], _find_seen_content_ids(predictor, dataset)
    unseen = [sample for sample in samples if sample.content_id not in seen_ids]
    if not unseen:
        raise UserError(f"The model was trained or tuned on all {len(samples)} images of the split {name!r}.")
    # A mostly unseen test split stays complete, so that the result is comparable with published ones.
    includes_seen = name == "test" and 2 * len(unseen) > len(samples)
    return EvaluationSplit(
        name, samples if includes_seen else unseen, config.classes, len(samples) - len(unseen), includes_seen
    )


def evaluate_model(predictor: Predictor, samples: list[Sample]) -> Evaluation:
    """Return the count and the metrics of each sample."""
    outputs = map_images(lambda sample: predictor.compute_output(sample.open()), samples, predictor.device)
    return evaluate_images(predictor.method, samples, outputs, predictor.transform)


def _find_seen_content_ids(predictor: Predictor, dataset: Dataset) -> set[str]:
    samples = (sample for split in dataset.splits.values() for sample in split)
    return {sample.content_id for sample in samples if sample.digest[:16] in predictor.seen_images}
