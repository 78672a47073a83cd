import json

import pytest

from trainable.errors import UserError
from trainable.storage.directory import StorageDirectory
from trainable.storage.manifest import compute_content_hash
from trainable.storage.output_guard import OutputFile, OutputGuard


def write_output(directory, files, command="predict", **options):
    guard = OutputGuard(StorageDirectory(directory), command, **options)
    guard.write_files(files)
    guard.remove_stale_files()


def read_visible_files(directory):
    paths = [path for path in directory.rglob("[!.]*") if path.is_file()]
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def test_second_call_replaces_own_files_and_removes_stale_ones(tmp_path):
    (tmp_path / "notes.txt").write_bytes(b"user")
    write_output(tmp_path, {"a": b"1", "sub/b": b"1", "c": b"1"})
    (tmp_path / "c").write_bytes(b"edited")
    write_output(tmp_path, {"a": b"2"})
    assert read_visible_files(tmp_path) == {"a": b"2", "c": b"edited", "notes.txt": b"user"}


@pytest.mark.parametrize("origin", ["user", "edited", "other_command"])
def test_conflict_writes_nothing_without_overwrite(tmp_path, origin):
    if origin != "user":
        write_output(tmp_path, {"b": b"1"}, "predict" if origin == "edited" else "export")
    if origin != "other_command":
        (tmp_path / "b").write_bytes(b"user")
    before = read_visible_files(tmp_path)
    with pytest.raises(UserError, match=r"Cannot replace b in .*--overwrite"):
        write_output(tmp_path, {"a": b"2", "b": b"2"})
    assert read_visible_files(tmp_path) == before
    write_output(tmp_path, {"a": b"2", "b": b"2"}, overwrite=True)
    assert read_visible_files(tmp_path) == {"a": b"2", "b": b"2"}


def test_interrupted_call_needs_no_overwrite(tmp_path):
    class InterruptedDirectory(StorageDirectory):
        def write(self, name, content):
            if name == "b":
                raise KeyboardInterrupt
            super().write(name, content)

    write_output(tmp_path, {"a": b"1", "b": b"1"})
    with pytest.raises(KeyboardInterrupt):
        OutputGuard(InterruptedDirectory(tmp_path), "predict").write_files({"a": b"2", "new": b"2", "b": b"2"})
    write_output(tmp_path, {"a": b"3", "b": b"3"})
    assert read_visible_files(tmp_path) == {"a": b"3", "b": b"3"}


def test_manifest_entry_outside_the_directory_is_not_deleted(tmp_path):
    (tmp_path / "outside").write_bytes(b"1")
    (tmp_path / "output").mkdir()
    (tmp_path / "output/.bmcount-predict.json").write_text(json.dumps({"../outside": [compute_content_hash(b"1")]}))
    write_output(tmp_path / "output", {"a": b"1"})
    assert (tmp_path / "outside").exists()


def test_adopted_files_are_replaced_under_a_prefix(tmp_path):
    (tmp_path / "report").mkdir()
    (tmp_path / "report/a").write_bytes(b"old")
    guard = OutputGuard(StorageDirectory(tmp_path), "report", prefix="report/")
    guard.adopt_files(["a", "missing"])
    guard.write_files({"a": b"new"})
    assert read_visible_files(tmp_path) == {"report/a": b"new"}


def test_single_files_do_not_delete_each_other(tmp_path):
    for name in ("a", "b", "a"):
        OutputFile(tmp_path / name, "export").write(name.encode())
    assert read_visible_files(tmp_path) == {"a": b"a", "b": b"b"}
    with pytest.raises(UserError, match="is a directory"):
        OutputFile(tmp_path, "export")
