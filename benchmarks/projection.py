"""Fit a cost model of DataParallelSGD to the dnn job, check it against other runs, and project it to more ranks.

    step = max(compute + handling, compute / 3 + network)

Compute is linear in a rank's frames. Handling is the processor time that the exchange takes. The network starts to
work after the forward pass, which is a third of the compute. The runs use shaped links, which needs root.
"""

import argparse
import math
import os
import statistics
import tempfile
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from runs import figures, run_dtrain

HERE = Path(__file__).resolve().parent
LAYERS = [429, 1024, 1024, 1024, 1024, 2000]
BUCKETS = len(LAYERS) - 1
EPOCH, FRAMES = 4096, 256  # of the measured runs
FAST_LINK = 100_000  # Mbit/s, so that only handling counts
CHECKS = [(2, 32, 1000), (2, 32, 3000), (2, 1, 100), (2, 1, 1000), (4, 32, 3000), (4, 1, 200)]  # ranks, bits, Mbit/s

# Assumed, since one host cannot show them.
LATENCY = 50e-6
MESSAGE_COST = 5e-6  # to send or to receive one


def bytes_sent(ranks: int, bits: int) -> float:
    """By one rank in one step."""
    columns = [(outputs, inputs + 1) for inputs, outputs in pairwise(LAYERS)]  # a bias is one more
    words = sum(count * (height if bits == 32 else 2 + math.ceil(height * bits / 32)) for height, count in columns)
    return 2 * (ranks - 1) / ranks * 4 * words


@dataclass(frozen=True)
class Model:
    """Seconds. `handling` is by bits, on 2 ranks."""

    per_step: float
    per_frame: float
    handling: dict[int, float]

    def compute(self, frames: float) -> float:
        return self.per_step + self.per_frame * frames

    def step(self, ranks: int, frames: int, bits: int, rate: float, crowding: float = 1) -> float:
        """`rate` is the Mbit/s that each rank can send, and `crowding` the ranks on each core."""
        compute = self.compute(frames / ranks) * crowding
        if bits == 32:  # work in proportion to the bytes, in rounds that halve and then double
            handling, rounds = self.handling[bits] * 2 * (ranks - 1) / ranks, 2 * math.log2(ranks)
        else:  # work in proportion to the model, and two messages to and from every other rank
            handling, rounds = self.handling[bits] + 4 * (ranks - 2) * BUCKETS * MESSAGE_COST, 2
        network = bytes_sent(ranks, bits) * 8 / (rate * 1e6)
        return max(compute + handling * crowding, compute / 3 + network) + rounds * LATENCY


def measure(data: Path, ranks: int, frames: int = FRAMES, bits: int = 32, rate: int | None = None) -> float:
    """Seconds a step, in the faster of two epochs."""
    with tempfile.TemporaryDirectory() as out:
        job = [f"configFile={HERE}/jobs.cntk", "command=dnn", f"ConfigDir={HERE}", f"DataDir={data}", f"OutDir={out}"]
        log = run_dtrain([*job, f"Bits={bits}", f"FramesPerStep={frames}"], ranks, f"{rate}mbit" if rate else None)
    return min(figures(log, "epochTime")[1:]) * frames / EPOCH


def fit(data: Path) -> Model:
    sizes = [64, 128, 512]
    per_frame, per_step = statistics.linear_regression(sizes, [measure(data, 1, frames) for frames in sizes])
    compute = per_step + per_frame * FRAMES / 2
    handling = {bits: measure(data, 2, bits=bits, rate=FAST_LINK) - compute for bits in (32, 1)}
    print(f"Compute: {per_step * 1e3:.1f} ms a step and {per_frame * 1e3:.3f} ms a frame.")
    print(f"Handling: {handling[32] * 1e3:.1f} ms at full width and {handling[1] * 1e3:.1f} ms at 1 bit.\n")
    return Model(per_step, per_frame, handling)


def check(model: Model, data: Path) -> None:
    print("| Ranks | Bits | Link, Mbit/s | Model, ms a step | Measured |\n|---|---|---|---|---|")
    for ranks, bits, rate in CHECKS:
        expected = model.step(ranks, FRAMES, bits, rate / ranks, max(ranks / len(os.sched_getaffinity(0)), 1))
        measured = measure(data, ranks, bits=bits, rate=rate)
        print(f"| {ranks} | {bits} | {rate} | {expected * 1e3:.0f} | {measured * 1e3:.0f} |", flush=True)


def project(model: Model, frames: int) -> None:
    cases = [(bits, rate) for rate in (1000, 10_000) for bits in (32, 1)]
    print(f"\nProjected speed-up over one rank, at {frames} frames a step:\n")
    print("| Ranks |", *(f"{bits}-bit, {rate // 1000} Gbit/s |" for bits, rate in cases))
    print("|---" * (len(cases) + 1) + "|")
    for ranks in (8, 16, 32, 64, 128, 256):
        print(f"| {ranks} |", *(f"{model.compute(frames) / model.step(ranks, frames, *case):.1f} |" for case in cases))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="the folder that make_data.py wrote")
    parser.add_argument("--frames-per-step", type=int, default=8192, help="over all ranks, in the projection")
    options = parser.parse_args()
    model = fit(options.data)
    check(model, options.data)
    project(model, options.frames_per_step)


if __name__ == "__main__":
    main()
