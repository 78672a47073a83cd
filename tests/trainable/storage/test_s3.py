"""Interrupted writes and outages, against SeaweedFS behind a proxy that can fail."""

import signal
import threading
import time
from types import SimpleNamespace

import pytest

from tests.study.s3_server import FaultyProxy, find_free_port, start_s3_server
from trainable.storage import directory as directory_module
from trainable.storage import retry
from trainable.storage.directory import StorageDirectory


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with start_s3_server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture(autouse=True)
def reset_retrier(monkeypatch):
    monkeypatch.setattr(directory_module, "S3_RETRIER", retry.OutageRetrier())


def test_interrupt_between_open_and_write_does_not_truncate_object(server):
    directory = StorageDirectory(server.get_uri("interrupted"))
    directory.write("object", b"old")
    filesystem = directory.filesystem

    class InterruptedStream:
        def __init__(self, *arguments, **options):
            self.stream = filesystem.open_output_stream(*arguments, **options)

        def __enter__(self):
            return self

        def __exit__(self, *exception):
            self.stream.close()

        def write(self, content):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            time.sleep(0.2)
            self.stream.write(content)

    directory.filesystem = SimpleNamespace(open_output_stream=InterruptedStream)
    with pytest.raises(KeyboardInterrupt):
        directory.write("object", b"new")
    directory.filesystem = filesystem
    assert directory.read("object") == b"new"


@pytest.mark.parametrize("fault", ["unavailable", "disconnect"])
def test_write_survives_two_minute_outage(server, monkeypatch, fault):
    """The outage ends when the retrier's clock passes 120 s. Each backoff advances that clock by 60 s."""
    clock = SimpleNamespace(seconds=0)

    def advance_clock(seconds):
        clock.seconds += 60
        proxy.fault = fault if clock.seconds < 120 else None

    with FaultyProxy(server.port) as proxy:
        directory = StorageDirectory(server.get_uri("outage", proxy.port))
        directory.write("object", b"old")
        monkeypatch.setattr(retry, "time", SimpleNamespace(monotonic=lambda: clock.seconds, sleep=advance_clock))
        proxy.fault = fault
        directory.write("object", b"new")
        assert clock.seconds == 120 and directory.read("object") == b"new"


def test_wrong_endpoint_and_missing_file_are_not_retried(server, monkeypatch):
    monkeypatch.setattr(retry, "time", SimpleNamespace(monotonic=time.monotonic, sleep=pytest.fail))
    with pytest.raises(OSError, match="NETWORK_CONNECTION"):
        StorageDirectory(server.get_uri("study", find_free_port())).exists("object")
    with pytest.raises(FileNotFoundError):
        StorageDirectory(server.get_uri("study")).read("missing")
