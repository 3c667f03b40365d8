"""Each rank's threads and device."""

import re

import numpy as np
import pytest

from dtrain.config import parse_text
from dtrain.errors import DtrainError
from dtrain.job.devices import CPU, Devices
from dtrain.job.threads import thread_count
from dtrain.parallel import SingleCommunicator

EIGHT = list(range(8))


@pytest.mark.parametrize(
    ("requested", "masks", "environment", "threads"),
    [
        (0, [EIGHT], {}, 8),
        (0, [EIGHT] * 3, {}, 2),
        (0, [EIGHT] * 20, {}, 1),
        (0, [EIGHT, EIGHT, [8, 9]], {}, 4),
        (0, [EIGHT] * 8, {"OMP_NUM_THREADS": "3,1"}, 3),
        (0, [EIGHT], {"OMP_NUM_THREADS": "many"}, 8),
        (5, [EIGHT] * 4, {"OMP_NUM_THREADS": "3"}, 5),
        (1000, [EIGHT], {}, 8),
        (-3, [EIGHT] * 2, {"OMP_NUM_THREADS": "1"}, 4),
    ],
)
def test_threads(requested, masks, environment, threads):
    assert thread_count(requested, EIGHT, masks, environment) == threads


def chosen(keys, gpus):
    """The devices of local ranks 0 to 2 on a host with so many GPUs."""
    result = []
    for local_rank in range(3):
        communicator = SingleCommunicator()
        communicator.local_rank = local_rank
        devices = Devices(communicator, np.dtype(np.float32), 1)
        devices.gpus = gpus
        result.append(devices.choose(parse_text(keys, "job")))
    return result


@pytest.mark.parametrize(
    ("keys", "gpus", "devices"),
    [
        ("", 2, [0, 1, 0]),
        ("deviceId=Auto; excludedDevices=0:2", 4, [1, 3, 1]),
        ("deviceId=*2", 4, [0, 1, 2]),
        ("deviceId=all", 0, [CPU] * 3),
        ("deviceId=1; requireGPU", 2, [1, 1, 1]),
        ("deviceId=3:cpu", 4, [3, CPU, 3]),
        ("deviceId=0", None, [CPU] * 3),
        ("deviceId=0; backend=reference", 1, [CPU] * 3),
    ],
)
def test_devices(keys, gpus, devices):
    assert chosen(keys, gpus) == devices


@pytest.mark.parametrize(
    ("keys", "gpus", "reason"),
    [
        ("deviceId=0:2", 2, "there is no GPU 2"),
        ("requireGPU; deviceId=0", None, "not installed"),
        ("requireGPU", 0, "no GPU is visible"),
        ("requireGPU; excludedDevices=0", 1, "excludedDevices leaves"),
        ("requireGPU; deviceId=0:cpu", 1, "asks for the CPU"),
    ],
)
def test_a_gpu_that_cannot_be_had_is_an_error(keys, gpus, reason):
    with pytest.raises(DtrainError, match=reason):
        chosen(keys, gpus)


def test_the_map_and_the_results_are_logged_once(demo):
    output = demo("numCPUThreads=1", "deviceId=cpu", ranks=2).succeeded()
    assert len(re.findall(r"^Ranks 0, 1: host \S+, CPU, 1 thread each\.$", output, re.MULTILINE)) == 1
    assert output.count("Final Results") == output.count("COMPLETED.") == 1


def test_the_reference_backend_agrees(demo):
    outputs = [demo("makeMode=false", f"backend={name}").succeeded() for name in ("tuned", "reference")]
    tuned, reference = (float(re.search(r"Final Results.* ce = (\S+)", output)[1]) for output in outputs)
    assert "reference backend" in outputs[1]
    assert tuned == pytest.approx(reference, rel=1e-3)
