"""The built-in methods, and the construction of a run's method."""

from trainable.config import RunConfig
from trainable.errors import UserError
from trainable.methods.base import Method
from trainable.methods.bayesian import Bayesian
from trainable.methods.bm_count import BMCount
from trainable.methods.count_only import CountOnly
from trainable.methods.dm_count import DMCount
from trainable.methods.generalized import Generalized
from trainable.methods.hungarian import Hungarian
from trainable.methods.noise_aware import NoiseAware
from trainable.methods.noisy_cc import NoisyCC
from trainable.methods.pixel import Pixel
from trainable.validation import format_suggestion, validate_config

METHODS: dict[str, type[Method]] = {
    method.name: method
    for method in (BMCount, DMCount, Bayesian, Pixel, Hungarian, CountOnly, NoiseAware, NoisyCC, Generalized)
}


def build_method(config: RunConfig) -> Method:
    """Return the method that `config` names, built from its validated settings."""
    from trainable.plugins import load_plugin  # it imports this package

    methods = load_plugin(config.plugin).methods if config.plugin else METHODS
    if config.method not in methods:
        raise UserError(f"method: there is no method {config.method!r}. {format_suggestion(config.method, methods)}")
    return validate_config(methods[config.method], config.settings, "settings.")
