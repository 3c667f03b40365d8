"""The strategies on real ranks, with a learner simple enough to stop and restore at will."""

import time
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dtrain.backends import create_backend
from dtrain.errors import DtrainError
from dtrain.network import Node
from dtrain.parallel import Parallelism, ParallelSettings, Request, SingleCommunicator, parallelism
from dtrain.parallel.blocks import BlockSize
from dtrain.parallel.group import Columns
from dtrain.parallel.methods.block_momentum import BlockMomentumSGD
from dtrain.parallel.methods.data_parallel import DataParallelSGD
from dtrain.parallel.methods.model_averaging import ModelAveragingSGD
from dtrain.parallel.quantized import deal
from parallel.launching import succeed

SHAPES = [(70, 5), (3,), (9, 2, 2), (130, 1)]
MINIBATCHES = [7] * 8 + [2]  # uneven shares, and an idle rank at the end
METHODS = {
    "full width": DataParallelSGD(),
    "1 bit": DataParallelSGD((1,)),
    "buffered": DataParallelSGD(buffered=True),
    "buffered 4 bits": DataParallelSGD((4,), buffered=True),
    "averaging": ModelAveragingSGD(BlockSize(6)),
    "block momentum": BlockMomentumSGD(BlockSize(6)),
}


class Stopped(Exception):
    pass


class Trainer:
    """Each sample pulls the parameters towards a point of its own. Rank `asker` asks before each step in `asks`."""

    def __init__(self, group, method, elementwise=False, on_host=True, asks=(), asker=0, wish=Request.STOP):
        self.group, self.asks, self.wish = group, list(asks) if group.rank == asker else [], wish
        backend = create_backend("reference", np.dtype(np.float64))
        backend.on_host = on_host
        self.parallelism = Parallelism(ParallelSettings(METHODS[method]), group, backend, elementwise)
        nodes = [Node(str(shape), "LearnableParameter", [], shape=shape) for shape in SHAPES]
        spans = {node: slice(400 * place, 400 * place + node.size) for place, node in enumerate(nodes)}
        self.used = np.concatenate([np.arange(span.start, span.stop) for span in spans.values()])
        self.values, self.gradients, self.velocity = (
            self.parallelism.allocate(name, 1400) for name in ("values", "gradients", "velocity")
        )

        def load():
            self.values[self.used] = np.sin(self.used + group.rank)

        load()
        self.parallelism.attach(
            SimpleNamespace(values=self.values, gradients=self.gradients, trained=nodes, spans=spans, load=load)
        )
        self.steps, self.checkpoints, self.rows_updated, self.pause = 0, [], [], 0

    def train(self, saved=None):
        if saved:
            self.group.barrier()
            own = saved[self.group.rank % len(saved)]
            self.values[:], self.velocity[:] = saved[0]["values"], own["velocity"]
            self.steps = own["steps"] if len(saved) == self.group.size else min(each["steps"] for each in saved)
            self.parallelism.restore(arrays(own["lasting"]))
        self.strategy = self.parallelism.begin_epoch(0, self)
        if saved:
            self.strategy.restore([arrays(each["strategy"]) for each in saved])
        while self.steps < len(MINIBATCHES):
            self.strategy.step(self.steps)
            self.steps += 1
        self.strategy.finish_epoch()
        return self.values

    def share(self, number):
        rank, ranks, size = self.group.rank, self.group.size, MINIBATCHES[number]
        return range(7 * number + size * rank // ranks, 7 * number + size * (rank + 1) // ranks)

    def compute(self, number, count_constants, ready):
        time.sleep(self.pause)
        self.gradients[:] = 0
        for sample in self.share(number):
            self.gradients[self.used] += self.values[self.used] - np.cos(sample * self.used)
        if ready:
            for bucket in range(len(self.parallelism.buckets)):
                ready(bucket)

    def samples(self, number):
        return len(self.share(number)), MINIBATCHES[number]

    def touched(self):
        return np.isin(np.arange(60), self.share(self.steps)).astype(np.uint8)

    def updater(self, gradients, span=slice(None)):
        def update(samples, touched):
            self.velocity[span] = 0.9**samples * self.velocity[span] + 0.02 * sum(each[span] for each in gradients)
            self.values[span] -= self.velocity[span]
            self.rows_updated.append(np.flatnonzero(touched).tolist())

        return update

    def reset_update_state(self):
        self.velocity[:] = 0

    def request(self):
        return self.wish if self.asks and self.steps >= self.asks[0] else Request.NONE

    def heed(self, request):
        own = {"steps": self.steps, "values": self.values.tolist(), "velocity": self.velocity.tolist()}
        states = {"strategy": lists(self.strategy.state()), "lasting": lists(self.parallelism.state())}
        self.checkpoints.append(self.group.gather_all(own | states))
        self.asks = self.asks[1:]
        if request is Request.STOP:
            raise Stopped

    def stop(self):
        with pytest.raises(Stopped):
            self.train()
        return self.checkpoints[-1]


def lists(state):
    return {name: [array.dtype.name, array.tolist()] for name, array in state.items()}


def arrays(state):
    return {name: np.array(items, dtype) for name, (dtype, items) in state.items()}


def resuming_repeats_the_unbroken_run(group):
    for method, elementwise in [*((method, False) for method in METHODS), ("full width", True)]:
        unbroken = Trainer(group, method, elementwise).train()
        assert group.gather_all(unbroken.tolist()) == [unbroken.tolist()] * 3, method
        for step in range(7):
            saved = Trainer(group, method, elementwise, asks=[step], asker=step % 3).stop()
            assert np.array_equal(Trainer(group, method, elementwise).train(saved), unbroken), (method, step)
        saving = Trainer(group, method, elementwise, asks=[1], asker=1, wish=Request.CHECKPOINT)
        assert np.array_equal(saving.train(), unbroken) and len(saving.checkpoints) == 1, method


def all_routes_give_the_same_model(group):
    alone = Trainer(SingleCommunicator(), "full width").train()
    np.testing.assert_allclose(Trainer(group, "full width").train(), alone, atol=1e-12)
    striped = Trainer(group, "full width", elementwise=True)
    np.testing.assert_allclose(striped.train(), alone, atol=1e-12)
    assert type(striped.strategy).__name__ == "Striped"
    for method in METHODS:
        staged = Trainer(group, method, on_host=False).train()
        np.testing.assert_allclose(staged, Trainer(group, method).train(), atol=1e-12, err_msg=method)


def sparse_rows_are_those_of_all_ranks(group):
    for method, first_row in [("full width", 7), ("buffered", 7), ("1 bit", 0)]:
        trainer = Trainer(group, method)
        trainer.train()
        assert trainer.rows_updated[1] == list(range(first_row, 14)), method


def bytes_follow_the_wire_format(group):
    trainer = Trainer(group, "1 bit")
    trainer.train()
    model = 5 * (16 + 16) + (16 + 8) + 4 * (16 + 8) + (16 + 24)
    assert sum(group.gather_all(trainer.strategy.costs.bytes_sent)) == len(MINIBATCHES) * 2 * (3 - 1) * model


def blocks_heed_a_stop_between_synchronisations(group):
    METHODS["endless block"] = ModelAveragingSGD(BlockSize(10**6))
    trainer = Trainer(group, "endless block", asks=[0], asker=2)
    trainer.pause = 0.1
    assert all(rank["steps"] < len(MINIBATCHES) for rank in trainer.stop())


def another_rank_count_loses_nothing(group):
    def restored(communicator, method, saved):
        trainer = Trainer(communicator, method)
        strategy = trainer.parallelism.begin_epoch(0, trainer)
        trainer.parallelism.restore({})
        strategy.restore([arrays(each["strategy"]) for each in saved])
        return trainer.values, strategy.state()

    def unsent(states):
        total = sum(state["residual"] for state in states)
        for name, lost in (item for state in states for item in state.items() if item[0].startswith("stripe.")):
            total[int(name.split(".")[1]) :][: len(lost)] += lost
        return total

    single = SingleCommunicator()
    for method in ("full width", "buffered"):
        for before, after in [(group, single), (single, group)]:
            resumed = Trainer(after, method).train(Trainer(before, method, asks=[3]).stop())
            np.testing.assert_allclose(resumed, Trainer(group, method).train(), atol=1e-12)

    saved = Trainer(group, "1 bit", asks=[3]).stop()
    owed = unsent([arrays(each["strategy"]) for each in saved])
    np.testing.assert_allclose(unsent([restored(single, "1 bit", saved)[1]]), owed, atol=1e-12)
    dealt = group.gather_all(lists(restored(group, "1 bit", saved[:2])[1]))
    owed = unsent([arrays(each["strategy"]) for each in saved[:2]])
    np.testing.assert_allclose(unsent([arrays(state) for state in dealt]), owed, atol=1e-12)

    def local(values, samples):
        state = {"local.values": np.full(1400, values), "local.samples": np.array([samples])}
        return {"strategy": lists(state | {"block.start": np.full(1400, 10.0)})}

    saved = [local(8.0, 1), local(4.0, 3)]
    np.testing.assert_allclose(restored(group, "averaging", saved)[0], (8 + 3 * 4) / 4)
    np.testing.assert_allclose(restored(group, "block momentum", saved)[0], 10 - 1.5 * 0.5 * (2 + 6))


def ranks_with_different_networks_are_refused(group):
    SHAPES[1] = (3 + (group.rank == 2),)
    with pytest.raises(DtrainError, match="ranks 0 and 2 have different networks"):
        Trainer(group, "full width")


def run_check(group, name):
    parallelism.SMALLEST_BUCKET = 300
    globals()[name](group)


@pytest.mark.parametrize(
    "check",
    [
        resuming_repeats_the_unbroken_run,
        all_routes_give_the_same_model,
        sparse_rows_are_those_of_all_ranks,
        bytes_follow_the_wire_format,
        blocks_heed_a_stop_between_synchronisations,
        another_rank_count_loses_nothing,
        ranks_with_different_networks_are_refused,
    ],
)
def test_on_three_ranks(check):
    succeed(3, run_check, check.__name__)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 300), st.integers(1, 40)), min_size=1, max_size=5), st.integers(1, 20))
def test_stripes_are_even_and_hold_every_column_once(shapes, ranks):
    def words(height):
        return 2 + -(-height // 32)

    def columns(parts):
        return [(part.start + column * part.height, part.height) for part in parts for column in range(part.count)]

    bucket = [Columns(20_000 * place, *shape) for place, shape in enumerate(shapes)]
    stripes = deal(bucket, words, ranks)
    assert columns(part for stripe in stripes for part in stripe) == columns(bucket)
    lengths = [sum(words(height) for _, height in columns(stripe)) for stripe in stripes]
    assert max(lengths) <= sum(lengths) / ranks + max(words(part.height) for part in bucket)
