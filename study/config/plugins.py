"""Loading and validation of a study's plug-ins."""

from collections.abc import Iterable

from analysis.metrics import BUILTIN_METRICS
from trainable.errors import UserError
from trainable.methods import METHODS
from trainable.plugins import Plugin, list_entry_point_sources, load_plugin, read_plugin_source
from trainable.registry import METRICS

RESERVED_METRIC_NAMES = (*BUILTIN_METRICS, "run_id", "split", "image", "true_count", "predicted_count")


def load_study_plugins(paths: Iterable[str]) -> list[Plugin]:
    """Load the installed plug-ins and the files `paths`. Raise UserError for an invalid one, or a repeated name."""
    plugins: list[Plugin] = []
    defined_names = {("method", name) for name in METHODS} | {(METRICS.kind, name) for name in RESERVED_METRIC_NAMES}
    entry_points = list_entry_point_sources()
    for location in (*entry_points, *paths):
        try:
            plugin = load_plugin(location if location in entry_points else read_plugin_source(location))
        except (OSError, ValueError) as error:
            raise UserError(f"plugins: cannot load the plug-in {location}: {error}") from None
        names = [*(("method", name) for name in plugin.methods), *plugin.components]
        if not names:
            raise UserError(f"plugins: {location} defines no subclass of Method with a name, and registers nothing.")
        for kind, name in names:
            if (kind, name) in defined_names:
                raise UserError(f"plugins: {location} defines the {kind} {name}, but that name is taken.")
        for name, method_class in plugin.methods.items():
            if missing_names := sorted(method_class.__abstractmethods__):
                raise UserError(f"plugins: the method {name} in {location} lacks {', '.join(missing_names)}().")
        defined_names.update(names)
        plugins.append(plugin)
    return plugins
