"""Time calls of the mlp model in dtrain's Evaluator, and in onnxruntime on its export, each on one thread."""

import argparse
import statistics
import tempfile
import timeit
from pathlib import Path

import numpy as np
import onnxruntime

import dtrain

HERE = Path(__file__).resolve().parent
ROUNDS = 15


def open_both(folder: Path) -> tuple[dtrain.Evaluator, onnxruntime.InferenceSession]:
    model, exported = folder / "mlp.dnn", folder / "mlp.onnx"
    job = {
        "modelPath": model,
        "stderr": folder / "log",
        "train": {
            "NDLNetworkBuilder": {"networkDescription": HERE / "mlp.ndl"},
            "SGD": {"maxEpochs": 1, "learningRatesPerMB": 0.1},
        },
    }
    dtrain.run(job, data={"features": np.ones((10, 784)), "labels": np.arange(10)})
    dtrain.load(model).export(exported)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return dtrain.Evaluator(model, "deviceId=cpu"), onnxruntime.InferenceSession(exported, options)


def compare(evaluator: dtrain.Evaluator, session: onnxruntime.InferenceSession, samples: int) -> None:
    inputs = {"features": np.random.default_rng(0).uniform(0, 255, (samples, 784)).astype(np.float32)}
    calls = {
        "dtrain": lambda: evaluator.evaluate(inputs)["scores.z"],
        "onnxruntime": lambda: session.run(None, inputs)[0],
    }
    np.testing.assert_allclose(*(call() for call in calls.values()), atol=1e-4)
    repeats = max(5, 1000 // samples)
    rounds = [[timeit.timeit(call, number=repeats) / repeats for call in calls.values()] for _ in range(ROUNDS)]
    medians = map(statistics.median, zip(*rounds, strict=True))
    print(f"{samples:5} samples:", *(f"{name} {1e6 * time:8.1f} us" for name, time in zip(calls, medians, strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("samples", type=int, nargs="*", default=[1, 32, 1024], help="samples in a call")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        evaluator, session = open_both(Path(folder))
    for samples in options.samples:
        compare(evaluator, session, samples)


if __name__ == "__main__":
    main()
