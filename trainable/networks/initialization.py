"""The initial network of a run: from backbone weights, or from a whole trained model that is fine-tuned."""

from trainable.config import RunConfig
from trainable.methods.base import Method
from trainable.networks.backbones import build_backbone
from trainable.networks.frozen import FrozenBackbone
from trainable.networks.network import CachedFeatures, Network
from trainable.networks.weights import read_trained_model, resolve_weights_file


def initialize_network(
    config: RunConfig, method: Method, max_count: int, frozen: FrozenBackbone | None
) -> tuple[Network, int]:
    """Return the network to train, and the `max_count` of its output layer.

    Where `model.weights` is a trained model, the backbone and the head start from it. So does the output layer if the
    model has the same method and activation; it then keeps that model's `max_count`.
    """
    model, weights_file = config.model, resolve_weights_file(config.model)
    trained = read_trained_model(weights_file, model)
    if frozen:
        backbone = CachedFeatures(frozen.channels)
    else:
        is_pretrained = trained.config.model.weights != "random" if trained else None
        backbone = build_backbone(model, None if trained else weights_file, is_pretrained)  # type: ignore[assignment]
    keeps_output = trained is not None and (trained.config.method, trained.config.settings["activation"]) == (
        config.method,
        method.activation,
    )
    if trained and keeps_output:
        max_count = trained.max_count
    network = Network(backbone, model, method, max_count)
    if trained:
        for part in ("head", *["backbone"] * (not frozen), *["output"] * keeps_output):
            network.get_submodule(part).load_state_dict(trained.load_part(part))
    return network, max_count
