import errno
import fcntl
import resource

import pytest

from study.config.loader import load_study
from study.execution.lock import acquire_study_lock, is_study_locked
from trainable.errors import UserError
from trainable.storage.cache import get_or_build_cache_entry
from trainable.storage.run_store import RunStore


def test_write_to_full_disk_keeps_old_content(tmp_path):
    store, limits = RunStore(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    store.write("results/runs.parquet", b"stored")
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError):
            store.write("results/runs.parquet", bytes(5000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.read_bytes() for path in (tmp_path / "results").iterdir()] == [b"stored"]


def test_cleanup_keeps_user_files_and_checkpoints_of_unfinished_runs(tmp_path):
    store, finished_id, unfinished_id = RunStore(tmp_path), "a" * 16, "b" * 16
    kept = [
        f"checkpoints/{unfinished_id}.safetensors",
        "checkpoints/mine.safetensors",
        f"models/{finished_id}.safetensors",
    ]
    for name in [*kept, f"checkpoints/{finished_id}.safetensors", f"records/.{'b' * 32}.partial"]:
        store.write(name, b"")
    store.remove_stale_files({finished_id})
    assert sorted(str(path.relative_to(tmp_path)) for path in tmp_path.glob("*/*")) == kept


@pytest.mark.parametrize(
    "content, message", [(b'{"status": "comp', "damaged"), (b"[]", "damaged"), (b'{"format_version": 99}', "newer")]
)
def test_unreadable_record_is_named(tmp_path, content, message):
    RunStore(tmp_path).write("records/a.json", content)
    with pytest.raises(UserError, match=f"a.json .*{message}"):
        RunStore(tmp_path).read_record("a")


@pytest.mark.parametrize(
    "uri",
    [
        "s3://key:hun/ter2@bucket/study",
        "s3://key%3Ahunter2%40bucket/study",
        "s3://bucket/study?access_key=a&secret_key=hunter2",
        "s3://bucket/study?%73ecret_%6Bey=hunter2",
        "s3://bucket/study?%2573ecret_%256Bey=hunter2",
        "s3://bucket/study?endpoint_override=user%3Ahunter2%40host",
    ],
)
def test_uri_credentials_are_rejected_and_not_repeated(uri):
    for open_uri in (RunStore, lambda uri: load_study("demo", [f"data.path={uri}"])):
        with pytest.raises(UserError, match="AWS_SECRET_ACCESS_KEY") as error:
            open_uri(uri)
        assert "ter2" not in str(error.value)


def test_file_system_without_flock_leaves_no_blocking_lock(tmp_path, monkeypatch):
    def raise_not_implemented(*arguments):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", raise_not_implemented)
    monkeypatch.setenv("BMCOUNT_CACHE", str(tmp_path / "cache"))
    store = RunStore(tmp_path)
    with acquire_study_lock(store) as is_locked, acquire_study_lock(store):  # as after a killed driver
        assert not is_locked and is_study_locked(store) is None
    assert get_or_build_cache_entry("entry", lambda path: path.write_text("built")).read_text() == "built"
