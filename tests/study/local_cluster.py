"""A Ray cluster on this machine. Each node has its own host name, cache and view of the disk."""

import json
import os
import subprocess
import tempfile
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from tests.study.commands import BIN, kill_process_group, start_background_process, wait_until
from tests.study.s3_server import find_free_port, require_isolation

NODE_IP = "127.0.0.2"  # still loopback, but Ray would replace 127.0.0.1 by a routable address
OBJECT_STORE_BYTES = 100_000_000


class LocalCluster(ExitStack):
    """The nodes see each of `hidden_directories` as empty. All of their processes are killed on exit."""

    def __init__(self, directory, hidden_directories=()):
        require_isolation()
        super().__init__()
        self.directory, self.hidden_directories, self.workers = directory, hidden_directories, {}
        self.port, self.dashboard_port = find_free_port(), find_free_port()
        self.address, self.url = f"{NODE_IP}:{self.port}", f"http://127.0.0.1:{self.dashboard_port}"
        self.env = os.environ | {
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": uuid.uuid4().hex,
            "RAY_health_check_period_ms": "500",  # a lost node is noticed in seconds
        }

    def start_head(self, *options, has_dashboard=False):
        self.ray_directory = Path(
            self.enter_context(tempfile.TemporaryDirectory(prefix="ray-", ignore_cleanup_errors=True))
        )
        options = ["--head", "--num-cpus=0", f"--port={self.port}", f"--temp-dir={self.ray_directory}", *options]
        options += [f"--include-dashboard={has_dashboard}", f"--dashboard-port={self.dashboard_port}"]
        self.head = self._start_node("head", self.hidden_directories, options)

    def start_autoscaling_head(self, max_worker_count):
        """Start a head whose autoscaler launches one-CPU nodes on this machine.

        Ray's own `AutoscalingCluster` would run `ray stop`, which ends every Ray process on the machine.
        """
        provider = {"type": "fake_multinode", "gcs_address": self.address, "launch_multiple": True}
        provider |= dict.fromkeys(("use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"), True)
        config = {"cluster_name": "test", "provider": provider, "head_node_type": "ray.head.default"}
        config |= {"auth": {}, "docker": {}, "file_mounts": {}, "cluster_synced_files": []}
        for kind in ("initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray"):
            config[f"{kind}_commands"] = []
        config["available_node_types"] = {
            "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "worker": {
                "resources": {"CPU": 1, "object_store_memory": OBJECT_STORE_BYTES},
                "node_config": {},
                "min_workers": 0,
                "max_workers": max_worker_count,
            },
        }
        config |= {"max_workers": max_worker_count, "idle_timeout_minutes": 10}
        (path := self.directory / "autoscaler.json").write_text(json.dumps(config))
        self.env |= {"RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1", "RAY_enable_autoscaler_v2": "0"}
        self.env |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        self.start_head(f"--autoscaling-config={path}")
        self.callback(lambda: kill_process_tree(psutil.Process(self.head.pid)))

    def start_worker(self, name, cpu_count=1, gpu_count=0, hidden_directories=()):
        # Nodes on one machine would unpack a job's code over each other's copy.
        runtime_directory = self.ray_directory / "session_latest/runtime_resources"
        options = [f"--address={self.address}", f"--num-cpus={cpu_count}", f"--num-gpus={gpu_count}"]
        self.workers[name] = self._start_node(
            name, [*self.hidden_directories, *hidden_directories, runtime_directory], options
        )

    def kill_worker_node(self, name):
        node = self.workers.pop(name)
        kill_process_tree(psutil.Process(node.pid))
        kill_process_group(node)

    def list_trial_processes(self):
        nodes = [psutil.Process(node.pid) for node in (self.head, *self.workers.values())]
        return [
            process for node in nodes for process in node.children(recursive=True) if "Trainable" in _get_title(process)
        ]

    def run_ray_cli(self, *arguments):
        return subprocess.run([BIN / "ray", *arguments], env=self.env, capture_output=True, text=True, timeout=900)

    def _start_node(self, name, hidden_directories, options):
        script = 'hostname "$0"; while [ "$1" != -- ]; do mount -t tmpfs none "$1"; shift; done; shift; exec "$@"'
        argv = ["unshare", "--mount", "--uts", "sh", "-ec", script, name, *map(str, hidden_directories), "--"]
        argv += ["ray", "start", "--block", "--disable-usage-stats", f"--object-store-memory={OBJECT_STORE_BYTES}"]
        argv += [f"--node-ip-address={NODE_IP}", "--dashboard-agent-listen-port=0"]
        argv += ["--min-worker-port=0", "--max-worker-port=0", *options]
        log_path = self.directory / f"{name}-{uuid.uuid4().hex[:4]}.log"
        env = self.env | {"BMCOUNT_CACHE": str(self.directory / f"cache-{name}"), "PYTHONUNBUFFERED": "1"}
        node = self.enter_context(start_background_process(argv, log_path, env=env, cwd=self.directory))
        wait_until(lambda: "Ray runtime started" in log_path.read_text() or node.poll() is not None)
        assert node.poll() is None, log_path.read_text()
        return node


def kill_process_tree(root):
    with suppress(psutil.NoSuchProcess):
        for process in [*root.children(recursive=True), root]:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def _get_title(process):
    try:
        return " ".join(process.cmdline())
    except psutil.NoSuchProcess:
        return ""
