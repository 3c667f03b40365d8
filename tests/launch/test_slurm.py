"""A real Slurm, which `slurm.sh` starts."""

import os
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from jobs import mpiexec, run_command
from running import long_demo

pytestmark = pytest.mark.skipif(
    os.geteuid() != 0 or not all(map(shutil.which, ("slurmd", "slurmctld", "munged"))), reason="needs Slurm and root"
)

SESSION = """
{submit}
until [ -e broken/spirals.dnn.1 ]; do [ -n "$(squeue -h)" ] || exit 1; sleep 0.02; done
scancel --batch --signal=USR1 1
until [ -z "$(squeue -h)" ]; do sleep 0.5; done
scontrol show job 1
"""


def test_a_signalled_job_is_requeued_and_ends_in_the_unbroken_model(tmp_path, dtrain):
    dtrain(*long_demo(tmp_path, "whole"), ranks=2).succeeded()
    # Debian's Open MPI and Slurm share no process manager, so there mpiexec starts the ranks within the allocation.
    launcher = [] if Path(mpiexec()).parent == Path(sys.executable).parent else ["--launcher=mpiexec -n 2"]
    options = ["slurm", "--ranks-per-node=2", "--time=20", *launcher, "--", *long_demo(tmp_path, "broken")]
    session = SESSION.format(submit=shlex.join([sys.executable, "-m", "dtrain_launch", *options]))
    state = run_command([Path(__file__).with_name("slurm.sh"), "bash", "-c", session], tmp_path, timeout=240).output
    log = (tmp_path / "dtrain-1.log").read_text()
    assert "JobState=COMPLETED" in state and "Restarts=1" in state, state + log
    assert "SIGUSR1" in log and log.count("Finished Epoch[ 1 of") == 1, log
    assert (tmp_path / "broken/spirals.dnn").read_bytes() == (tmp_path / "whole/spirals.dnn").read_bytes()
