"""`fit`, and the registration of a user's components."""

from dataclasses import dataclass

import pytest
import torch
from torch import nn

import trainable
from tests.study.commands import extract_code_blocks
from tests.trainable.configs import SMALL, build_small_config
from trainable import Augmentation, Backbone, Method, fit
from trainable.data.loading import load_data
from trainable.errors import UserError


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"train": {"schedule": "Constant"}}, "train.schedule: Input should be 'constant' or 'one_cycle'"),
        ({"model": {"head": "papr"}}, "model.head: there is no head 'papr'. Did you mean paper?"),
        ({"model": {"backbone": "resnet17", "weights": "random"}}, "there is no backbone 'resnet17'"),
        ({"train": {"optimiser": "Adam"}}, "Did you mean adam?"),
        ({"train": {"crop": [64, 32, 16]}}, "train.crop"),
        ({"train": {"crop": [64, 30]}}, "train.crop must be a multiple of 16"),
        ({"train": {"epoch": 3}}, "Unknown key train.epoch. Did you mean train.epochs?"),
        ({"train": {"augment": {"scale": {"low": 2}}}}, "train.augment.scale.low must be at most high=1.3"),
        ({"train": {"augment": {"scale": {}}}, "model": {"frozen": True}}, "model.frozen=true"),
        ({"noise": {"kind": "Jitter", "level": 0.1}}, "Did you mean jitter?"),
        ({"noise": {"level": 0.1}}, "noise.level is 0.1, but kind is none"),
        ({"method": "bm-count"}, "Did you mean bm_count?"),
        ({"settings": {"lambda": 1}}, "Unknown key settings.lambda. Did you mean settings.lam?"),
        ({"settings": {"matching": "perhaps"}}, "settings.matching"),
        ({"seeds": 3}, "Did you mean seed?"),
    ],
)
def test_invalid_config_is_refused_with_its_key(changes, message):
    with pytest.raises(UserError) as error:
        fit(SMALL | changes)
    assert message in str(error.value)


@pytest.mark.parametrize("frozen", [False, True])
def test_fit_takes_a_method_instance_reports_epochs_and_returns_its_model(frozen):
    @dataclass(frozen=True)
    class Total(Method):
        name = "total"
        weight: float = 1.0

        def loss(self, output, labels):
            counts = output.new_tensor([len(points) for points in labels.points])
            return {"total": self.weight * (self.count_map(output).sum((1, 2)) - counts).abs().mean()}

    rows = []
    result = fit(SMALL | {"method": Total(2.0), "model": SMALL["model"] | {"frozen": frozen}}, "cpu", rows.append)
    assert rows == result.history and len(rows) == 4
    sample = load_data(build_small_config().data).splits["test"][0]
    (expected,) = (row["predicted_count"] for row in result.predictions if row["image"] == sample.name)
    assert result.model.predict(sample.image).count == pytest.approx(expected, rel=1e-5)


def test_registered_components_take_part_in_a_run():
    @trainable.register_backbone("patches")
    class Patches(Backbone):
        def __init__(self):
            super().__init__(channels=6)
            self.embed = nn.Conv2d(3, 6, 8, stride=8)

        def extract(self, images):
            return self.embed(images)

    @trainable.register_augmentation("blackout")
    @dataclass(frozen=True)
    class Blackout(Augmentation):
        def apply(self, pixels, points, rng):
            return torch.zeros_like(pixels), points[:0]

    trainable.register_head("identity")(lambda channels, model: (nn.Identity(), channels))
    trainable.register_noise("double")(lambda points, size, level, rng: points.repeat(2, axis=0))
    trainable.register_metric("true_total")(lambda image: image.true_map.sum())
    model, train = {"backbone": "patches", "head": "identity"}, {"augment": {"blackout": {}}}
    result = fit(build_small_config(model=model, train=train, noise={"kind": "double", "level": 1}))

    assert set(result.model.network.state_dict()) == {
        f"{layer}.{name}" for layer in ("backbone.embed", "output") for name in ("weight", "bias")
    }
    assert "counted_share" not in result.history[0]  # no crop kept a point
    assert all(row["true_count"] % 2 == 0 for row in result.predictions if row["split"] == "val")
    assert all(row["true_total"] == row["true_count"] for row in result.predictions if row["split"] == "test")


def test_builtin_name_cannot_be_registered_again():
    with pytest.raises(UserError, match="'adam' belongs to a built-in component"):
        trainable.register_optimizer("adam")(lambda parameters, lr, weight_decay: None)


def test_documented_components_run():
    (code,) = extract_code_blocks("docs/components.md")
    namespace = {"__name__": __name__}
    exec(code, namespace)
    rows = [row for row in namespace["result"].predictions if row["split"] == "test"]
    assert rows and all(row["cell_error"] >= row["game3"] - 1e-3 for row in rows)
