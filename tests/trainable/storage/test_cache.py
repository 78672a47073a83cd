import multiprocessing

import pytest

from trainable.storage.cache import get_or_build_cache_entry


def _build_slowly(log):
    def build(path):
        with open(log, "a") as file:
            file.write("built\n")
        with path.open("wb") as file:
            for _ in range(2000):
                file.write(b"x" * 5000)
                file.flush()

    return get_or_build_cache_entry("shared entry", build).stat().st_size


def test_concurrent_processes_build_an_entry_once(tmp_path):
    with multiprocessing.get_context("forkserver").Pool(2) as pool:
        assert pool.map(_build_slowly, [tmp_path / "log"] * 4) == [10_000_000] * 4
    assert (tmp_path / "log").read_text() == "built\n"


def test_interrupted_build_is_not_used():
    def fail(path):
        path.write_text("half")
        raise OSError("No space left on device")

    with pytest.raises(OSError):
        get_or_build_cache_entry("interrupted", fail)
    assert get_or_build_cache_entry("interrupted", lambda path: path.write_text("whole")).read_text() == "whole"
