"""Running dtrain as a user does: in this process, which is quick, or under a real mpiexec."""

import io
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import pytest

FAILURE = "EXCEPTION occurred:"
# After an abort, Open MPI adds a box, or lines that start with "[host:pid]".
OPEN_MPI_REMARK = re.compile(r"^(?:-{74}$|\[\S+:\d+\] )", re.MULTILINE)


@dataclass(frozen=True)
class Run:
    """An exit status, and standard output and standard error together."""

    status: int
    output: str

    def succeeded(self):
        """The output, after checking that the job ended well."""
        assert self.status == 0, self.output
        return self.output

    def failed(self):
        """The message, after checking that it came once, with status 1 and without a traceback."""
        assert self.status == 1, self.output
        assert self.output.count(FAILURE) == 1, self.output
        assert "Traceback (most recent call last)" not in self.output, self.output
        return OPEN_MPI_REMARK.split(self.output.partition(FAILURE)[2])[0].strip()


def run_dtrain(arguments, folder, ranks=1):
    """`dtrain ARGUMENTS` in a folder."""
    arguments = [str(argument) for argument in arguments]
    if ranks == 1:
        return _run_in_process(arguments, folder)
    return run_command([mpiexec(), "-n", str(ranks), sys.executable, "-m", "dtrain", *arguments], folder)


def mpiexec():
    """The launcher that belongs to this Python, or else the one on the PATH. Without any, the test is skipped."""
    return (
        shutil.which("mpiexec", path=Path(sys.executable).parent)
        or shutil.which("mpiexec")
        or pytest.skip("mpiexec is not installed")
    )


def run_command(command, folder, timeout=120):
    """Runs a program. If that hangs, it is killed with all its children."""
    with subprocess.Popen(
        command,
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        start_new_session=True,
    ) as process:
        try:
            output, _ = process.communicate(timeout=timeout)
        except BaseException:
            os.killpg(process.pid, signal.SIGKILL)
            raise
    return Run(process.returncode, output)


def _run_in_process(arguments, folder):
    from dtrain.cli import main

    console = io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True)
    with chdir(folder), redirect_stdout(console), redirect_stderr(console):
        try:
            status = main(arguments)
        except SystemExit as ending:
            status = ending.code
    return Run(status, console.buffer.getvalue().decode(errors="replace"))
