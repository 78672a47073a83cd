import subprocess
import sys

import pytest

from study import load_study
from study.config.loader import dump_study_yaml, list_presets
from study.planning.variants import build_method_variants
from tests.study.commands import extract_code_blocks
from tests.study.simulation import BASE_STUDY
from trainable.errors import UserError


def load_text(tmp_path, text, *overrides):
    (tmp_path / "mine.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_study(str(tmp_path / "mine.yaml"), overrides)


@pytest.mark.parametrize("name", list_presets())
def test_preset_is_valid_and_round_trips_through_yaml(tmp_path, name):
    study = load_study(name)
    assert list(build_method_variants(study)) == list(study.methods)
    assert load_text(tmp_path, dump_study_yaml(study)) == study


def test_default_methods_and_subject():
    study = load_study({})
    assert (study.methods, study.subject_name) == (("bm_count", "dm_count", "bayesian", "pixel"), "bm_count")
    assert load_study({"methods": ["pixel", "bm_count"]}).subject_name == "bm_count"
    assert load_study({"methods": ["pixel", "bayesian"]}).subject_name == "pixel"


def test_exponent_without_decimal_point_is_parsed_as_number(tmp_path):
    study = load_text(
        tmp_path, "train: {lr: 1e-5}\nsettings: {pixel: {lr: 2e-4, sigma: 4e0}}", "train.weight_decay=3e-4"
    )
    assert (study.train.lr, study.train.weight_decay) == (0.00001, 0.0003)
    pixel = build_method_variants(study)["pixel"].config
    assert (pixel.train.lr, pixel.settings["sigma"]) == (0.0002, 4.0)


@pytest.mark.parametrize(
    "override, message",
    [
        ("seed=3", "Unknown key seed. Did you mean seeds?"),
        ("train.epoch=3", "Unknown key train.epoch. Did you mean train.epochs?"),
        ("epochs=3", "Did you mean train.epochs?"),
        ("Train.lr=1", "Did you mean train?"),
        ("settings.bm_count.lambda=3", "Did you mean settings.bm_count.lam?"),
        ("methods=[bm-count]", "Did you mean bm_count?"),
        ("methods=[]", "at least one"),
        ("stages=[serch]", "'search'"),
        ("train.lr=-1", "train.lr must be above 0"),
        ("train.lr=.nan", "train.lr must be a finite number"),
        ("train.lr=0,001", "train.lr: Input should be a valid number"),
        ("seeds=0", "seeds must be at least 1"),
        ("seeds=yes", "seeds can't be true"),
        ("seeds=2.5", "seeds: Input should be a valid integer"),
        ("train=3", "train is a section"),
        ("noise.jitter=[5]", "noise.jitter must be below 1"),
        ("noise.jitter=[0,05]", "noise.jitter must be below 1"),
        ("settings.bm_count.beta=-1", "settings.bm_count.beta must be at least 0"),
        ("search.space.bm_count.lam=[4, 1]", "[low, high]"),
        ("search.space.bm_count.matching=[1, 2]", "matching is not a number"),
        ("resources.gpu=2", "resources.gpu must be at most 1"),
        ("plugins=[absent.py]", "cannot load the plug-in"),
        ("seeds={min: 5, max: 3}", "seeds.max must be at least min=5, not 3"),
        ("noise.jiter=0.1", "Did you mean jitter?"),
        ("noise.drop=-0.1", "noise.drop must be at least 0"),
        ("subject=pixl", "subject='pixl' is not in methods. Did you mean pixel?"),
        ("search.metric=f1", "search.metric: there is no metric 'f1'"),
        ("search.sampler=grid", "search.sampler"),
        ("search.storage=postgresql://user:secret@host/db", "contains credentials"),
        ("search.space.pixel.sigam=[1, 2]", "Did you mean search.space.pixel.sigma?"),
        ("search.space.pixel.sigam=null", "Did you mean search.space.pixel.sigma?"),
        ("search.space.pixel.train.average=[0, 0.5]", "Add log: false"),
        ("search.space.pixel.train.crop=[32, 96]", "multiple of 16, not 33"),
        ("search.space.pixel.model.width=[1.5, 8]", "search.space.pixel.model.width: Input should be a valid integer"),
        ("search.space.pixel.train.optimiser={choices: [adam, moun]}", "Did you mean muon?"),
        ("search.space.pixel.data.fold=[1, 2]", "Make it an axis of grid"),
        ("ablation.variants.plain.lamda=0", "Did you mean ablation.variants.plain.lam?"),
        ("sensitivity.train.crop=[50]", "sensitivity.train.crop must be a multiple of 16"),
        ("sensitivity.data.fold=[1]", "sensitivity.data.fold changes the dataset"),
        ("sensitivity.seeds=0", "sensitivity.seeds must be at least 1"),
        ("claims=[{statement: Better, metric: mea}]", "claims[0].metric"),
        ("grid.model.widht=[8]", "In the grid cell model.widht=8: Unknown key model.widht"),
        ("grid.model.width=[8, 8]", "grid.model.width has the labels ['8', '8']"),
        ("grid.model.width=8", "grid.model.width must be a list"),
        ("grid.size.big.model.head=hevy", "In the grid cell size=big: model.head"),
        ("grid.resources.cpu=[1, 2]", "resources.cpu cannot differ between cells"),
        ("grid={seeds: [1], other: {a: {seeds: 2}}}", "both set seeds"),
        (f"grid={{seeds: {list(range(1, 101))}, train.epochs: {list(range(1, 101))}}}", "grid has 10000 cells"),
        ("seeds", "KEY=VALUE"),
        ("methods=[a", "--set methods"),
    ],
)
def test_invalid_key_is_named(override, message):
    with pytest.raises(UserError) as error:
        load_study(BASE_STUDY, [override])
    assert message in str(error.value)


@pytest.mark.parametrize(
    "text, message",
    [
        ("seeds: 2\nseeds: 3", "line 2: the key seeds is given twice"),
        ("train:\n\tlr: 1", "line 2"),
        ("claims: &loop [*loop, *loop]", "expands to more than"),
        ("", "must hold keys and values"),
        ("name: caf\xe9 au lait".encode("latin-1"), "UTF-8"),
        ("seeds: !!python/object/apply:os.getpid []", "line 1"),
    ],
)
def test_invalid_file_is_named(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        load_text(tmp_path, text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_editor_encodings_and_line_endings_are_read(tmp_path, encoding):
    study = load_text(
        tmp_path, "---\r\nname: café\r\n\r\nsearch:\r\nmethods: pixel\r\nnoise: {drop: 0.2}".encode(encoding)
    )
    assert (study.name, study.methods, study.noise["drop"]) == ("café", ("pixel",), (0.2,))


def test_paths_are_relative_to_where_they_were_written(tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    assert load_text(tmp_path, "data: {path: crowds}").data.path == str(tmp_path / "crowds")
    assert load_text(tmp_path, "seeds: 1", "data.path=2024 #1").data.path == str(tmp_path / "elsewhere/2024 #1")
    study = load_text(tmp_path, "grid: {set: {a: {data.path: a}}}\nsearch: {storage: 'sqlite:///optuna.db'}")
    assert study.grid["set"]["a"]["data.path"] == str(tmp_path / "a")
    assert study.search.storage == f"sqlite:///{tmp_path}/optuna.db"


def test_folds_and_adaptive_seeds_round_trip_through_yaml(tmp_path):
    study = load_study("demo", {"data.fold": "all", "seeds": {"max": 9}, "data.path": tmp_path})
    assert study.is_cross_validated and load_text(tmp_path, dump_study_yaml(study)) == study


def test_validation_needs_no_slow_imports():
    script = (
        "import sys, study.cli.app, study;"
        "study.load_study('demo', ['grid.model.width=[8, 16]', 'search.space.pixel.train.crop={choices: [32]}']);"
        "print({'torch', 'ray', 'optuna', 'pandas', 'numpy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


@pytest.mark.parametrize("page", ["docs/study-file.md", "docs/search.md"])
def test_documented_study_files_are_valid(tmp_path, page):
    assert [load_text(tmp_path, text).name for text in extract_code_blocks(page, "yaml")]


def test_documented_examples_run(tmp_path, capsys):
    assert (
        build_method_variants(load_text(tmp_path, extract_code_blocks("docs/study-file.md", "yaml")[0]))[
            "bm_count"
        ].config.settings["lam"]
        == 1
    )
    exec(extract_code_blocks("docs/study-file.md")[0], {})
    assert capsys.readouterr().out.startswith("completed ")
