"""An S3 server on loopback, and a proxy that simulates its outages."""

import http.client
import json
import os
import shutil
import socket
import threading
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest
from pyarrow import fs

from tests.study.commands import ROOT, start_background_process, wait_until

SECRET = "secret-" + uuid.uuid4().hex
SERVICES = ("master", "volume", "filer", "s3")


def require_isolation():
    """Skip the test unless it runs as root in a network namespace that has only loopback."""
    interfaces = {name for name, state in psutil.net_if_stats().items() if state.isup}
    if os.geteuid() != 0 or interfaces - {"lo"}:
        pytest.skip("needs root, in a network namespace with loopback alone")


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@dataclass
class S3Server:
    port: int

    def get_uri(self, path, port=None):
        return f"s3://crowds/{path}?scheme=http&endpoint_override=127.0.0.1%3A{port or self.port}"


@contextmanager
def start_s3_server(directory):
    """Run SeaweedFS with the bucket `crowds`, and put its credentials in the environment."""
    require_isolation()
    weed = shutil.which("weed", path=f"{ROOT}/.venv/seaweedfs/bin{os.pathsep}{os.environ['PATH']}")
    if not weed:
        pytest.skip("needs SeaweedFS: make .venv/seaweedfs")
    identity = {"name": "test", "credentials": [{"accessKey": "test", "secretKey": SECRET}], "actions": ["Admin"]}
    (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = {f"{service}.port{kind}": find_free_port() for service in SERVICES for kind in ("", ".grpc")}
    argv = [weed, "server", "-ip=127.0.0.1", f"-dir={directory}", "-s3", f"-s3.config={directory}/s3.json"]
    argv += ["-master.volumeSizeLimitMB=64", "-volume.max=40", "-volume.minFreeSpace=0", "-s3.port.iceberg=0"]
    argv += ["-master.telemetry=false"]
    argv += [f"-{option}={port}" for option, port in ports.items()]
    credentials = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_EC2_METADATA_DISABLED": "true"}
    with (
        start_background_process(argv, directory / "log", cwd=directory) as process,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name, value in credentials.items():
            patch.setenv(name, value)
        wait_until(lambda: is_listening(ports["s3.port"]) or process.poll() is not None)
        assert process.poll() is None, (directory / "log").read_text()
        endpoint = f"127.0.0.1:{ports['s3.port']}"
        fs.S3FileSystem(endpoint_override=endpoint, scheme="http", allow_bucket_creation=True).create_dir("crowds")
        yield S3Server(ports["s3.port"])


class FaultyProxy(ThreadingHTTPServer):
    """Forwards requests to `upstream_port`, unless `fault` is "unavailable" (status 503) or "disconnect"."""

    def __init__(self, upstream_port):
        super().__init__(("127.0.0.1", 0), _ProxyHandler)
        self.upstream_port, self.port, self.fault = upstream_port, self.server_address[1], None
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class _ProxyHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def forward_request(self):
        self.close_connection = True
        body = self.read_body()
        if self.server.fault == "disconnect":
            return
        status, headers, content = 503, [("Content-Length", "0")], b""
        if not self.server.fault:
            connection = http.client.HTTPConnection("127.0.0.1", self.server.upstream_port)
            connection.request(self.command, self.path, body, dict(self.headers))
            response = connection.getresponse()
            status, headers, content = response.status, response.getheaders(), response.read()
        self.send_response_only(status)
        for name, value in [*headers, ("Connection", "close")]:
            if name.lower() != "transfer-encoding":
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def read_body(self):
        """Return the body as it was sent, with any chunk framing."""
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body, size = b"", None
        while size != 0:
            size = int(line := self.rfile.readline(), 16)
            body += line + self.rfile.read(size + 2)
        return body

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward_request
