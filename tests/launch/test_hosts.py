"""A job across three network namespaces that stand for hosts, joined by a bridge of their own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from jobs import run_command
from running import in_background, long_demo, wait_for

MPIEXEC = shutil.which("mpiexec.hydra", path=Path(sys.executable).parent)
pytestmark = pytest.mark.skipif(
    os.geteuid() != 0 or not shutil.which("ip") or not MPIEXEC, reason="needs root, iproute2 and the mpich extra"
)

# Stands in for ssh. Each host gets its own name, network and shared memory.
REMOTE_SHELL = """#!/bin/sh
[ "$1" != -x ] || shift
host=$1
shift
exec ip netns exec "{prefix}$host" unshare --uts --ipc --mount sh -c \\
    "hostname $host && mount -t tmpfs none /dev/shm && exec $*"
"""
HOSTS = ["alpha", "beta", "gamma"]


class Hosts:
    """The launcher runs in a fourth namespace, which holds the bridge. Nothing joins them to this machine's network."""

    def __init__(self, folder):
        self._prefix, self._shell = f"dtrain{os.getpid()}-", folder / "remote"
        self._shell.write_text(REMOTE_SHELL.format(prefix=self._prefix))
        self._shell.chmod(0o755)

    def ip(self, host, command):
        subprocess.run(["ip", "-n", self._prefix + host, *command.split()], check=True)

    def create(self):
        for host in ("head", *HOSTS):
            if subprocess.run(["ip", "netns", "add", self._prefix + host]).returncode:
                pytest.skip("network namespaces are not allowed here")
            self.ip(host, "link set lo up")
        self.ip("head", "link add name switch up type bridge")
        self.ip("head", "address add 10.213.0.254/24 dev switch")
        for number, host in enumerate(HOSTS, 1):
            self.ip("head", f"link add name {host} up master switch type veth peer eth0 netns {self._prefix}{host}")
            self.ip(host, f"address add 10.213.0.{number}/24 dev eth0")
            self.ip(host, "link set eth0 up")

    def remove(self):
        """A rank whose link is cut cannot be told to end, so whatever is left in these namespaces is killed."""
        for name in (self._prefix + host for host in ("head", *HOSTS)):
            subprocess.run(f"ip netns pids {name} | xargs -r kill -9; ip netns delete {name}", shell=True)

    def command(self, hosts, arguments):
        launcher = [MPIEXEC, "-launcher", "ssh", "-launcher-exec", self._shell, "-localhost", "10.213.0.254"]
        over_tcp = ["-genv", "MPIR_CVAR_CH4_NETMOD", "ofi", "-genv", "FI_PROVIDER", "tcp"]
        ranks = ["-hosts", ",".join(hosts), "-n", str(len(hosts)), sys.executable, "-m", "dtrain", "numCPUThreads=1"]
        return ["ip", "netns", "exec", self._prefix + "head", *launcher, *over_tcp, *ranks, *arguments]


@pytest.fixture
def hosts(tmp_path):
    hosts = Hosts(tmp_path)
    try:
        hosts.create()
        yield hosts
    finally:
        hosts.remove()


def test_one_bit_across_hosts_gives_the_model_of_one_host(hosts, tmp_path, dtrain):
    one_bit = "train=[SGD=[maxEpochs=1; epochSize=5000; ParallelTrain=[DataParallelSGD=[gradientBits=1]]]]"
    dtrain(*long_demo(tmp_path, "near", one_bit), ranks=3).succeeded()
    log = run_command(hosts.command(HOSTS, long_demo(tmp_path, "far", one_bit)), tmp_path).succeeded()
    assert "Rank 2: host gamma" in log
    assert (tmp_path / "far/spirals.dnn").read_bytes() == (tmp_path / "near/spirals.dnn").read_bytes()


def test_a_cut_link_ends_the_job_and_the_other_hosts_go_on(hosts, tmp_path, dtrain):
    job = ["precision=double", "stallTimeout=8", "train=[SGD=[maxEpochs=3; epochSize=10000]]"]
    dtrain(*long_demo(tmp_path, "near", *job)).succeeded()
    job = long_demo(tmp_path, "far", *job)
    with in_background(hosts.command(HOSTS, job), tmp_path) as launcher:
        wait_for((tmp_path / "far/spirals.dnn.1").exists)
        hosts.ip("head", "link set gamma down")
        assert launcher.wait(90) != 0
    assert "EXCEPTION occurred: no answer from rank 2 on gamma" in (tmp_path / "console.txt").read_text()

    log = run_command(hosts.command(HOSTS[:2], [*job, "train=[makeMode=true]"]), tmp_path).succeeded()
    assert "Finished Epoch[ 1 of" not in log
    near, far = (load_file(tmp_path / folder / "spirals.dnn") for folder in ("near", "far"))
    for name in near:
        np.testing.assert_allclose(far[name], near[name], atol=1e-9)
