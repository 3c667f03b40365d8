"""The profile shows what every rank did, within bounds, and changes no result."""

import json

import numpy as np
import pytest

from dtrain.monitoring.timeline import clock_offset
from training.workbench import HURRIED, RECURRENT, method, sgd, values


@pytest.fixture
def spans(tmp_path):
    """The spans of one rank, after checking that they nest as viewers require."""

    def read(rank=0):
        events = json.loads((tmp_path / "out/model.trace.json").read_text())["traceEvents"]
        own = [event for event in events if event["ph"] == "X" and event["pid"] == rank + 1]
        ends = []
        for span in own:
            ends = [end for end in ends if end > span["ts"]]
            assert all(span["ts"] + span["dur"] <= end for end in ends), span
            ends.append(span["ts"] + span["dur"])
        return own

    return read


def named(spans, name):
    return [span for span in spans if span["name"].startswith(name)]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [((), ["product 8x5 by 5x7 (U)", "product 3x7 by 7x8 (gradient of W)"]), (RECURRENT, ["loop of 7 steps: product"])],
)
def test_kernels_are_named_and_results_do_not_change(job, spans, tmp_path, arguments, expected):
    job(*arguments, "modelPath=plain/model").succeeded()
    job(*arguments, "profile=true", "profileAfter=1", "profileMinibatches=3").succeeded()
    np.testing.assert_array_equal(values(tmp_path / "out/model"), values(tmp_path / "plain/model"))
    assert [span["args"]["number"] for span in named(spans(), "minibatch")] == [2, 3, 4]
    assert len(named(spans(), "read")) == len(named(spans(), "update")) == 3
    assert all(named(spans(), name) for name in expected), {span["name"] for span in spans()}


@pytest.mark.parametrize(
    "parallel", [method("DataParallelSGD", "gradientBits=1"), method("ModelAveragingSGD", "blockSizePerWorker=8")]
)
def test_one_trace_holds_all_ranks(job, spans, parallel):
    job(parallel, "profile=true", "profileMinibatches=9", ranks=2).succeeded()
    steps = [named(spans(rank), "minibatch") for rank in range(2)]
    assert [len(own) for own in steps] == [9, 9]
    assert named(spans(1), "exchange")
    exchanges = [[step for step in own if step["args"]["bytes_sent"]] for own in steps]
    one, other = exchanges[0][0], exchanges[1][0]
    assert max(one["ts"], other["ts"]) < min(one["ts"] + one["dur"], other["ts"] + other["dur"])


def test_image_kernels_are_named(job, spans, tmp_path):
    (tmp_path / "images.ndl").write_text("""
        features = ImageInput(5, 1, 1, imageLayout="cudnn", tag="feature")
        labels = Input(3, tag="label")
        K = Parameter(4, 2)
        maps = Convolution(K, features, 2, 1, 4, 1, 1, zeroPadding=false, imageLayout="cudnn")
        pooled = MaxPooling(maps, 2, 1, 2, 1, imageLayout="cudnn")
        ce = CrossEntropyWithSoftmax(labels, Times(Parameter(3, 8), pooled), tag="criterion")""")
    job("Net=images", "profile=true").succeeded()
    expected = ["convolution 2", "convolution weight gradient 2", "maximum pooling 2", "pooling gradient 2"]
    assert all(named(spans(), name) for name in expected), {span["name"] for span in spans()}


def test_a_stopped_job_leaves_its_profile(job, spans):
    assert job("profile=true", HURRIED).status == 75
    assert len(named(spans(), "minibatch")) == 1


def test_the_trace_is_bounded(job, spans, monkeypatch):
    monkeypatch.setattr("dtrain.monitoring.profiler.MOST_SPANS", 150)
    assert "The profile ends early" in job("profile=true").succeeded()
    assert len(spans()) == 150


def test_a_window_past_the_end_is_remarked_on(job):
    assert "The profile is empty" in job(sgd("profile=true; profileAfter=1000")).succeeded()


def test_a_command_may_be_called_profile(job, tmp_path):
    job("profile=[action=test]").succeeded()
    assert not list(tmp_path.glob("out/*.json"))


def test_clocks_are_aligned_by_the_tightest_barriers():
    reference = [(0.0, 5.0), (6.0, 6.2), (7.0, 9.0)]
    own = [(4.9, 5.1), (6.1, 6.3), (7.0, 9.5)]
    assert clock_offset(own, reference)[0] == 0
    offset, error = clock_offset([(before + 1000, after + 1000) for before, after in own], reference)
    assert abs(offset - 1000) <= error == pytest.approx(0.2)
