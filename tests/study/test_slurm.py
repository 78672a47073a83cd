"""`configs/cluster/slurm.sh` on a real Slurm with one node, whose name is not its host name."""

import fcntl
import os
import shutil
import socket
import struct
import subprocess
from contextlib import ExitStack

import pytest

from tests.study.commands import (
    BIN,
    ROOT,
    get_record_mtimes,
    read_results_table,
    start_background_process,
    wait_until,
    write_tiny_study,
)
from tests.study.local_cluster import NODE_IP
from tests.study.s3_server import find_free_port, require_isolation

SLURM_CONFIG = """
ClusterName=test
SlurmctldHost={host}({ip})
SlurmctldPort={controller_port}
SlurmdPort={node_port}
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
StateSaveLocation={directory}
SlurmdSpoolDir={directory}/spool
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd.pid
NodeName=compute-1 NodeHostname={host} NodeAddr={ip} CPUs=1
PartitionName=main Nodes=ALL Default=YES State=UP
"""
SIOCSIFADDR = 0x8916


@pytest.fixture
def run_slurm_command(tmp_path):
    require_isolation()
    if not shutil.which("slurmctld"):
        pytest.skip("needs Debian's slurmctld, slurmd and slurm-client")
    with socket.socket() as handle:  # Slurm resolves no name while 127.0.0.1 is the only address
        request = struct.pack("16sHH4s16x", b"lo:1", socket.AF_INET, 0, socket.inet_aton(NODE_IP))
        fcntl.ioctl(handle, SIOCSIFADDR, request)
    ports = {"controller_port": find_free_port(), "node_port": find_free_port()}
    host = socket.gethostname().partition(".")[0]
    (tmp_path / "slurm.conf").write_text(SLURM_CONFIG.format(host=host, ip=NODE_IP, directory=tmp_path, **ports))
    env = os.environ | {"SLURM_CONF": str(tmp_path / "slurm.conf"), "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}

    def run_command(*argv):
        return subprocess.run(list(map(str, argv)), env=env, cwd=tmp_path, stdout=subprocess.PIPE, text=True).stdout

    with ExitStack() as stack:
        for argv in (["slurmctld", "-D"], ["slurmd", "-D", "-N", "compute-1"]):
            stack.enter_context(start_background_process(argv, tmp_path / f"{argv[0]}.log", env=env))
        wait_until(lambda: "idle\n" in run_command("sinfo", "--noheader", "--format=%t"), timeout_seconds=60)
        yield run_command
        run_command("scancel", "--partition=main")
        wait_until(lambda: not run_command("squeue", "--noheader"), timeout_seconds=90)


@pytest.mark.cluster
def test_requeued_job_continues_study(run_slurm_command, tmp_path):
    script = (ROOT / "configs/cluster/slurm.sh").read_text().replace("#SBATCH --gpus-per-node=4\n", "")
    (tmp_path / "slurm.sh").write_text(script)
    options = ["--parsable", "--nodes=1", "--cpus-per-task=1", "--output=job.log"]
    arguments = [write_tiny_study(tmp_path), "--out=out", "--set=seeds=12", "--set=train.epochs=60"]
    job_id = run_slurm_command("sbatch", *options, "slurm.sh", *arguments).strip()

    def get_job_state():
        return run_slurm_command("squeue", "--noheader", "--states=all", "--format=%T", f"--jobs={job_id}").strip()

    wait_until(lambda: get_record_mtimes(tmp_path / "out") or get_job_state() == "FAILED")
    finished_records = get_record_mtimes(tmp_path / "out")
    assert 0 < len(finished_records) < 12, (tmp_path / "job.log").read_text()
    run_slurm_command("scontrol", "requeue", job_id)
    wait_until(lambda: get_job_state() == "PENDING")
    run_slurm_command("scontrol", "update", f"JobId={job_id}", "StartTime=now")
    wait_until(lambda: get_job_state() in ("COMPLETED", "FAILED"), timeout_seconds=600)

    log = (tmp_path / "job.log").read_text()
    assert get_job_state() == "COMPLETED" and log.count("tiny: 12 runs at most") == 2, log
    assert finished_records.items() < get_record_mtimes(tmp_path / "out").items()
    assert list(read_results_table(tmp_path / "out").status) == ["completed"] * 12
