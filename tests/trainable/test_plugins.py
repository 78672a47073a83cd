"""Loading of plug-ins, from files and from entry points."""

import sys

import pytest

from study import load_study
from study.planning.variants import build_method_variants
from trainable import RunConfig, fit, plugins, register_head
from trainable.errors import UserError
from trainable.plugins import attach_plugins, hash_plugin_imports, load_plugin, restore_plugin_sources
from trainable.registry import HEADS
from trainable.storage import hashing
from trainable.training.trainer import to_portable_dict

METHOD_PLUGIN = """
from trainable.methods.pixel import Pixel

class Mine(Pixel):
    name = "mine"
"""
HEAD_PLUGIN = """
import torch
from trainable import register_head

@register_head("linear")
def build_linear_head(channels, model):
    return torch.nn.Conv2d(channels, {width}, 1), {width}
"""
READER_PLUGIN = """
from trainable import register_reader

register_reader("dots", suffixes=[".dots"])(lambda path: [])
"""
CONFIG = {
    "data": {"synthetic": 12},
    "model": {"backbone": "small", "weights": "random", "head": "linear"},
    "train": {"epochs": 1, "crop": 64},
    "method": "mine",
}


def load_with_plugins(directory, *sources):
    paths = [directory / f"plugin_{index}.py" for index in range(len(sources))]
    for path, source in zip(paths, sources, strict=True):
        path.write_text(source)
    return load_study({"plugins": paths})


@pytest.mark.parametrize(
    "sources, message",
    [
        (["\nraise KeyError('x')"], r"plugin_0\.py: KeyError: 'x' \(line 2\)"),
        (["def broken(:"], "SyntaxError"),
        (["x = 1"], "registers nothing"),
        ([METHOD_PLUGIN.replace("mine", "pixel")], "defines the method pixel, but that name is taken"),
        ([HEAD_PLUGIN.format(width=4), HEAD_PLUGIN.format(width=8)], r"plugin_1\.py defines the head linear"),
        ([HEAD_PLUGIN.format(width=4).replace('"linear"', '"light"')], "belongs to a built-in component"),
        (["from trainable import Method\nclass Mine(Method):\n    name = 'mine'"], r"lacks loss\(\)"),
        (["from trainable import register_metric\nregister_metric('mae')(lambda image: 0)"], "the metric mae"),
    ],
)
def test_invalid_plugin_is_named(tmp_path, sources, message):
    with pytest.raises(UserError, match=message):
        load_with_plugins(tmp_path, *sources)


def test_plugin_may_register_only_a_reader(tmp_path):
    load_with_plugins(tmp_path, READER_PLUGIN)
    assert list(load_plugin(READER_PLUGIN).components) == [("format", "dots")]


def test_component_that_workers_cannot_load_is_rejected():
    register_head("local")(lambda channels, model: None)
    with pytest.raises(UserError, match="Workers cannot load the head 'local'"):
        load_study({"model": {"head": "local"}})


def test_reverted_edit_restores_earlier_component():
    for width in (4, 8, 4):
        load_plugin(HEAD_PLUGIN.format(width=width))
        assert HEADS["linear"](3, None)[1] == width


def test_stored_config_needs_same_sources_whatever_the_numerics_version(monkeypatch):
    sources = [METHOD_PLUGIN, HEAD_PLUGIN.format(width=4), READER_PLUGIN]
    config = attach_plugins(RunConfig.from_dict(CONFIG), list(map(load_plugin, sources)))
    stored_config = to_portable_dict(config)
    assert "import" not in str(stored_config)
    monkeypatch.setattr(hashing, "NUMERICS_VERSION", hashing.NUMERICS_VERSION + 1)
    restored = RunConfig.from_stored_dict(restore_plugin_sources(stored_config, sources))
    assert (restored.plugin, restored.component_plugins) == (sources[0], (sources[1],))
    with pytest.raises(UserError, match="--plugin"):
        restore_plugin_sources(stored_config, [METHOD_PLUGIN, HEAD_PLUGIN.format(width=8)])


def test_fingerprint_is_that_of_format_1():
    assert plugins.compute_plugin_fingerprint("x = 1\n") == "5d32877e9a6a84fe"


@pytest.fixture
def installed_package(tmp_path, monkeypatch):
    site_directory = tmp_path / "site-packages"
    files = {
        "study_test_package/__init__.py": "from . import head\nfrom .method import Mine",
        "study_test_package/head.py": HEAD_PLUGIN.format(width=4),
        "study_test_package/method.py": METHOD_PLUGIN,
        "mine-1.dist-info/METADATA": "Name: mine\nVersion: 1",
        "mine-1.dist-info/entry_points.txt": "[bmcount.plugins]\nmine = study_test_package",
    }
    for name, text in files.items():
        (site_directory / name).parent.mkdir(parents=True, exist_ok=True)
        (site_directory / name).write_text(text)
    monkeypatch.syspath_prepend(site_directory)
    plugins.list_entry_point_sources.cache_clear()
    yield site_directory / "study_test_package"
    plugins.list_entry_point_sources.cache_clear()
    for name in [name for name in sys.modules if name.startswith("study_test_package")]:
        del sys.modules[name]


def test_entry_point_serves_fit_and_studies_and_its_edits_are_noticed(installed_package):
    assert fit(CONFIG, "cpu").status == "completed"
    study = load_study({"methods": "mine", "model": CONFIG["model"]})
    source = build_method_variants(study)["mine"].config.plugin
    hashes = hash_plugin_imports(source)
    (installed_package / "head.py").write_text(HEAD_PLUGIN.format(width=8))
    assert dict(hashes.items() - hash_plugin_imports(source).items()).keys() == {"study_test_package.head"}
    assert len(hashes) == 3  # PyTorch and bmcount are not among them
