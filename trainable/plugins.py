"""Plug-ins: Python files, and modules in the `bmcount.plugins` entry-point group, that define methods and components.

A plug-in is identified by its source. For a file that is its text, so that workers need no copy. For an entry point it
is `ENTRY_POINT_PREFIX` and the module's name.
"""

import hashlib
import json
import linecache
import sys
import traceback
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

from trainable import registry
from trainable.config import RunConfig
from trainable.errors import UserError
from trainable.methods.base import Method
from trainable.plugin_imports import find_imported_files

ENTRY_POINT_GROUP = "bmcount.plugins"
ENTRY_POINT_PREFIX = "entry-point:"

type ComponentKey = tuple[str, str]  # a registry's kind, and a name in it


@dataclass(frozen=True)
class Plugin:
    """A loaded plug-in, with the methods and the registered components that it defines."""

    source: str
    module_name: str
    methods: dict[str, type[Method]]
    components: dict[ComponentKey, Any]

    def list_component_names(self, component_registry: registry.Registry) -> list[str]:
        """Return the names that the plug-in adds to `component_registry`."""
        return [name for kind, name in self.components if kind == component_registry.kind]


def read_plugin_source(path: str | Path) -> str:
    """Return the text of a plug-in file."""
    return Path(path).read_text(encoding="utf-8-sig")


@cache
def list_entry_point_sources() -> tuple[str, ...]:
    """Return the sources of the installed plug-ins."""
    return tuple(sorted({ENTRY_POINT_PREFIX + entry.module for entry in entry_points(group=ENTRY_POINT_GROUP)}))


def compute_plugin_fingerprint(source: str) -> str:
    """Return the hash that stands for `source` in records and models. It is independent of `NUMERICS_VERSION`."""
    return hashlib.sha256(json.dumps([1, [source]]).encode()).hexdigest()[:16]  # the layout of format 1


def hash_plugin_imports(source: str) -> dict[str, str]:
    """Return the hash of each of the user's own modules that the plug-in imports, directly or not, by name."""
    files = _find_plugin_imports(source)
    return {name: hashlib.sha256(path.read_bytes()).hexdigest()[:16] for name, path in files.items()}


def load_plugin(source: str) -> Plugin:
    """Execute the plug-in, once in a process, and register its components. Raise UserError if it raises."""
    plugin = _execute_plugin(source)
    registries = _get_registries()
    for (kind, name), component in plugin.components.items():  # another version of the file may have replaced them
        registries[kind].add(name, component, plugin.module_name)
    return plugin


def has_executed_plugins() -> bool:
    """Return whether this process has run a plug-in's code, even without success."""
    return _execute_plugin.cache_info().misses > 0


def attach_plugins(config: RunConfig, plugins: Sequence[Plugin] | None = None) -> RunConfig:
    """Return `config` with the sources of the plug-ins that define its method and its components, and no others.

    Args:
        config: A run's config.
        plugins: The candidates. By default the installed plug-ins and those that `config` has, which are loaded.
    """
    if plugins is None:
        plugins = [load_plugin(source) for source in (*list_entry_point_sources(), *list_plugin_sources(config))]
    if not plugins:
        return config
    keys = list_component_keys(config)
    method_source = next((plugin.source for plugin in reversed(plugins) if config.method in plugin.methods), None)
    sources = {plugin.source for plugin in plugins if not plugin.components.keys().isdisjoint(keys)}
    return replace(config, plugin=method_source, component_plugins=tuple(sorted(sources - {method_source})))


def list_plugin_sources(config: RunConfig) -> list[str]:
    """Return the sources of the plug-ins that `config` depends on."""
    return [source for source in (config.plugin, *config.component_plugins) if source]


def list_component_keys(config: RunConfig) -> list[ComponentKey]:
    """Return the components that a run uses. Readers and metrics are omitted: they do not change a trained model."""
    return [
        (registry.BACKBONES.kind, config.model.backbone),
        (registry.HEADS.kind, config.model.head),
        (registry.OPTIMIZERS.kind, config.train.optimiser),
        *((registry.AUGMENTATIONS.kind, name) for name in config.train.augment),
        *((registry.NOISE_MODELS.kind, name) for name, _ in config.noise.parse_terms()),
    ]


def list_unshippable_components(config: RunConfig, plugins: Sequence[Plugin]) -> list[ComponentKey]:
    """Return the components of `config` that were registered in this process by code other than `plugins`."""
    registries = _get_registries()
    return [
        (kind, name)
        for kind, name in list_component_keys(config)
        if name in registries[kind] and not registries[kind].is_builtin(name)
        if not any((kind, name) in plugin.components for plugin in plugins)
    ]


def restore_plugin_sources(stored_config: Mapping[str, Any], sources: Iterable[str]) -> dict[str, Any]:
    """Return `stored_config` with each fingerprint replaced by its plug-in's source, and load those plug-ins.

    Args:
        stored_config: The config in a model file or a record.
        sources: The texts of the user's plug-in files. Installed plug-ins are found without them.

    Raises:
        UserError: If a plug-in is missing, or its text has changed.
    """
    fingerprints = [stored_config.get("plugin"), *stored_config.get("component_plugins", ())]
    if not any(fingerprints):
        return dict(stored_config)
    known_sources = {compute_plugin_fingerprint(source): source for source in (*sources, *list_entry_point_sources())}
    for fingerprint in filter(None, fingerprints):
        if fingerprint not in known_sources:
            raise UserError(
                f"This {stored_config['method']} model needs the plug-in that it was trained with, unchanged "
                f"(fingerprint {fingerprint}). Give its file with --plugin, or install its package."
            )
        load_plugin(known_sources[fingerprint])
    method_source, *component_sources = (known_sources.get(fingerprint or "") for fingerprint in fingerprints)
    return dict(stored_config) | {"plugin": method_source, "component_plugins": component_sources}


def _get_registries() -> dict[str, registry.Registry]:
    """Return the registries by kind. Until the readers' module is imported, no plug-in has registered a reader."""
    modules = filter(None, (registry, sys.modules.get("trainable.data.reading.formats")))
    values = (value for module in modules for value in vars(module).values())
    return {value.kind: value for value in values if isinstance(value, registry.Registry)}


def _list_plugin_components() -> dict[ComponentKey, Any]:
    return {
        (kind, name): component_registry[name]
        for kind, component_registry in _get_registries().items()
        for name in component_registry
        if not component_registry.is_builtin(name)
    }


def _find_plugin_imports(source: str) -> dict[str, Path]:
    if not source.startswith(ENTRY_POINT_PREFIX):
        return find_imported_files(source)
    module_name = source.removeprefix(ENTRY_POINT_PREFIX)
    return find_imported_files(f"import {module_name}", own_package=module_name.partition(".")[0])


@cache
def _execute_plugin(source: str) -> Plugin:
    fingerprint, components_before = compute_plugin_fingerprint(source), _list_plugin_components()
    file_name = f"<plug-in {fingerprint}>"
    try:
        if source.startswith(ENTRY_POINT_PREFIX):
            module = import_module(source.removeprefix(ENTRY_POINT_PREFIX))
        else:
            module = ModuleType(f"bmcount_plugin_{fingerprint}")
            sys.modules[module.__name__] = module  # dataclasses look their module up
            linecache.cache[file_name] = (len(source), None, source.splitlines(True), file_name)  # for tracebacks
            exec(compile(source, file_name, "exec"), vars(module))
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file_name]
        raise UserError(f"{type(error).__name__}: {error}" + (f" (line {lines[-1]})" if lines else "")) from None

    # An imported module registers its components only once, perhaps before the plug-in was loaded.
    imported_modules, registries = _find_plugin_imports(source), _get_registries()
    components = {
        (kind, name): component
        for (kind, name), component in _list_plugin_components().items()
        if components_before.get((kind, name)) is not component or registries[kind].get_module(name) in imported_modules
    }
    method_modules = imported_modules if source.startswith(ENTRY_POINT_PREFIX) else [module.__name__]
    methods = {
        value.name: value
        for value in vars(module).values()
        if isinstance(value, type) and issubclass(value, Method)
        if value.__module__ in method_modules and "name" in vars(value)
    }
    return Plugin(source, module.__name__, methods, components)
