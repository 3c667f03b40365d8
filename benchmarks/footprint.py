"""What a job costs besides its steps: the time to start and to load data, and the memory of 8 ranks.

Run it from the repository's root, after configs/mnist/convert.py.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import psutil


def proportional_megabytes(pid: int) -> float:
    """Memory that several processes share counts once in all."""
    total = 0
    with suppress(psutil.NoSuchProcess):
        first = psutil.Process(pid)
        for process in [first, *first.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                total += process.memory_full_info().pss
    return total / 2**20


def run(command: list[str], cache: str) -> tuple[float, float, str]:
    """The seconds from start to exit, the peak memory, and the log."""
    started, peak = time.perf_counter(), 0.0
    with tempfile.TemporaryDirectory() as out, tempfile.TemporaryFile("w+") as log:
        environment = os.environ | {"XDG_CACHE_HOME": cache}
        process = subprocess.Popen([*command, f"OutputDir={out}"], env=environment, stderr=log)
        while process.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.5)
            peak = max(peak, proportional_megabytes(process.pid))
        seconds = time.perf_counter() - started
        log.seek(0)
        text = log.read()
    if process.returncode:
        sys.exit(text)
    return seconds, peak, text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="data/mnist")
    mnist = ["dtrain", "configFile=configs/mnist/mnist.cntk", f"DataDir={parser.parse_args().data}"]
    one_step = ["command=train", "train=[SGD=[maxEpochs=1; epochSize=256]]"]
    demo = ["dtrain", "configFile=configs/demo/demo.cntk", *one_step]
    with tempfile.TemporaryDirectory() as cache:
        print(f"a few steps of the demo, with an empty kernel cache: {run(demo, cache)[0]:.2f} s")
        print(f"the same again: {run(demo, cache)[0]:.2f} s")
        run([*mnist, *one_step], cache)
        print(f"one step of Fashion-MNIST, with the parsing of its text: {run([*mnist, *one_step], cache)[0]:.2f} s")
        for bits in (32, 1):
            seconds, megabytes, log = run(["mpiexec", "-n", "8", *mnist, f"Bits={bits}"], cache)
            accuracy = 1 - float(re.search(r"Final Results:.*? err\w* = ([\d.]+)", log)[1])
            print(f"Fashion-MNIST on 8 ranks, {bits}-bit: {seconds:.0f} s, {megabytes:.0f} MB, {accuracy:.2%} right")


if __name__ == "__main__":
    main()
