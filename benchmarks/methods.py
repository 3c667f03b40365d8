"""Train the job in configs/mnist with each parallel method, and print a table of accuracy, time and bytes."""

import argparse
import statistics
import tempfile
from pathlib import Path

from runs import figures, run_dtrain

JOB = Path(__file__).resolve().parents[1] / "configs" / "mnist"

METHODS = {
    "Full width": ("DataParallelSGD", "gradientBits = 32"),
    "Full width, buffered": ("DataParallelSGD", "gradientBits = 32; useBufferedAsyncGradientAggregation = true"),
    "8 bits": ("DataParallelSGD", "gradientBits = 8"),
    "2 bits": ("DataParallelSGD", "gradientBits = 2"),
    "1 bit": ("DataParallelSGD", "gradientBits = 1"),
    "1 bit, buffered": ("DataParallelSGD", "gradientBits = 1; useBufferedAsyncGradientAggregation = true"),
    "Model averaging, blocks of 1536": ("ModelAveragingSGD", "blockSize = 1536"),
    "Model averaging, blocks of 6144": ("ModelAveragingSGD", "blockSize = 6144"),
    "Block momentum, blocks of 1536": ("BlockMomentumSGD", "blockSize = 1536"),
    "Block momentum, blocks of 6144": ("BlockMomentumSGD", "blockSize = 6144"),
}


def measure(name: str, options: argparse.Namespace) -> str:
    """A row of the table. The first epoch is a warm start at full width, which time and bytes leave out."""
    method, keys = METHODS[name]
    parallel = f"parallelizationMethod = {method}; parallelizationStartEpoch = 2; {method} = [{keys}]"
    with tempfile.TemporaryDirectory() as out:
        job = [f"configFile={JOB}/mnist.cntk", f"ConfigDir={JOB}", f"DataDir={options.data}", f"OutputDir={out}"]
        rates = "learningRatesPerMB = 0.5*4:0.2*2:0.05:0.02"
        changes = f"train=[SGD=[{rates}; maxEpochs = {options.epochs}; ParallelTrain = [{parallel}]]]"
        log = run_dtrain([*job, changes], options.ranks, options.link)
    accuracy = 100 * (1 - figures(log, "err")[-1])
    seconds, sent = (statistics.median(figures(log, figure)[1:]) for figure in ("epochTime", "bytesSent"))
    return f"| {name} | {accuracy:.2f}% | {seconds:.2f} | {sent / 1e6:.1f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default="data/mnist", help="the folder that convert.py wrote")
    parser.add_argument("--ranks", type=int, default=8)
    parser.add_argument("--link", help="exchange over TCP through a loopback of this rate, e.g. 1gbit; needs root")
    parser.add_argument("--epochs", type=int, default=8, help="at least 2")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS), metavar="NAME")
    options = parser.parse_args()
    print("| Method | Test accuracy | Seconds an epoch | MB sent by a rank in an epoch |\n|---|---|---|---|")
    for name in options.methods:
        print(measure(name, options), flush=True)


if __name__ == "__main__":
    main()
