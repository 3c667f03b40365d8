"""Running dtrain for a measurement, perhaps over a slow link, and reading the figures from its log."""

import os
import re
import subprocess
import sys

from compare import OVER_TCP, SHAPE_LINK


def run_dtrain(arguments: list[str], ranks: int, link: str | None = None) -> str:
    """The log. A link is a rate such as "1gbit", which all ranks and both directions share; it needs root."""
    command = [*(["mpiexec", "-n", str(ranks)] if ranks > 1 else []), "dtrain", *arguments, "numCPUThreads=1"]
    if link:
        command = ["unshare", "--net", "sh", "-c", SHAPE_LINK, link, *command]
    environment = os.environ | (OVER_TCP if link else {})
    done = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr[-2000:])
    return done.stderr


def figures(log: str, name: str) -> list[float]:
    """Every value that the log gives as "name = value", in order."""
    return [float(value) for value in re.findall(rf"\b{name} ?= ?(\d+\.?\d*(?:e[-+]?\d+)?)", log)]
