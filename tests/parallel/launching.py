"""Runs a function of a test module on several ranks, and ends them on an error as the command does."""

import importlib
import json
import os
import subprocess
import sys
import traceback
from functools import partial
from pathlib import Path

from dtrain.parallel import PeerFailure, connect


def command(function, *arguments):
    module = f"parallel.{Path(function.__code__.co_filename).stem}"
    return [sys.executable, "-m", "parallel.launching", module, function.__name__, json.dumps(arguments)]


def environment(**variables):
    path = os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])
    return {**os.environ, "PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1", **variables}


def launch(ranks, function, *arguments, **variables):
    """Calls function(communicator, *arguments) on each rank."""
    words = ["mpiexec", "-n", str(ranks), *command(function, *arguments)]
    return subprocess.run(
        words, env=environment(**variables), stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=100
    )


def succeed(ranks, function, *arguments, **variables):
    done = launch(ranks, function, *arguments, **variables)
    assert done.returncode == 0, done.stderr
    return done.stdout


def main(module, name, arguments):
    function = getattr(importlib.import_module(module), name)
    communicator = connect()
    try:
        function(communicator, *json.loads(arguments))
        communicator.barrier()
    except Exception as error:
        report = None if isinstance(error, PeerFailure) else traceback.format_exc()
        show = partial(print, f"rank {communicator.rank} shows", file=sys.stderr)
        communicator.abort(report, show, getattr(error, "status", 1))


if __name__ == "__main__":
    main(*sys.argv[1:])
