"""The GPU benchmark's cases: the jobs of ../jobs.cntk with longer epochs, and a large DNN."""

from typing import NamedTuple


class Case(NamedTuple):
    """`frames` are in a step, and `steps` in an epoch. `target` is the ratio to the faster PyTorch to aim at."""

    job: str
    frames: int
    steps: int
    target: float
    layers: tuple[int, ...] = ()


LARGE = (429, *[2048] * 7, 9304)
# PyTorch takes longest to compile the last, so that is the one to lose if time runs out.
CASES = {
    "mlp": Case("mlp", 32, 2000, 2.0),
    "dnn": Case("dnn", 256, 400, 1.1),
    "large-1024": Case("dnn", 1024, 48, 1.1, LARGE),
    "large-4096": Case("dnn", 4096, 12, 1.1, LARGE),
    "conv": Case("conv", 64, 400, 1.0),
    "lstm": Case("lstm", 640, 50, 1.0),
}
