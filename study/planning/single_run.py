"""The configuration of one run of a study, for the commands that train without Ray."""

from dataclasses import replace

from study.config.schema import StudyConfig
from study.planning.variants import build_method_variants
from trainable.config import RunConfig
from trainable.errors import UserError


def build_single_run_config(study: StudyConfig, method: str, seed: int = 0) -> RunConfig:
    """Return the run of ``method`` with the study's data, model, training and method settings, on the given labels."""
    if study.grid:
        raise UserError(
            f"The study has a grid over {', '.join(study.grid)}, but this command trains one configuration. "
            "Add --set grid=null, and set the values with --set."
        )
    methods = tuple(dict.fromkeys([*study.methods, method]))
    return replace(build_method_variants(replace(study, methods=methods))[method].config, seed=seed)
