"""ModelAveragingSGD and BlockMomentumSGD: ranks train on their own for a block of samples, and then synchronise.

Ranks are not in lockstep, so they talk through a chain of votes. A rank at work looks at the current vote once a
step and never waits for it. All ranks see the same results in the same order, and act on each before the next.
"""

import logging
from abc import abstractmethod
from collections.abc import Sequence
from time import perf_counter
from typing import NamedTuple

import numpy as np

from dtrain.backends import Array
from dtrain.engine import Routine
from dtrain.parallel.communicator import Transfer
from dtrain.parallel.group import Group
from dtrain.parallel.settings import BlockSettings
from dtrain.parallel.strategy import Learner, Request, SavedState, State, Strategy
from dtrain.program import primitives as p
from dtrain.program.minibatch import Minibatch

log = logging.getLogger(__name__)

ALWAYS_REPORTED = 5  # synchronisations of an epoch, if syncPerfStats is on


class Vote(NamedTuple):
    """One rank's position, or the maximum over all ranks."""

    request: int
    not_waiting: int
    finished: int
    not_finished: int


class BlockStrategy(Strategy):
    in_lockstep = False

    def __init__(self, learner: Learner, group: Group, settings: BlockSettings) -> None:
        super().__init__(learner, group.costs)
        self._group = group
        self._settings = settings
        self._update = learner.updater([group.gradients])
        self._block = settings.samples_per_rank(group.communicator.size)
        self._samples = 0  # since the last synchronisation
        self._last_block = False  # some rank has run out of data, so nobody waits any more
        self._votes = np.zeros(len(Vote._fields), np.uint8)
        self._voting: Transfer | None = None
        self._synchronizations = 0
        self._reported_at, self._reported_cost = perf_counter(), 0.0
        self._unreported = np.zeros(2, np.int64)  # samples of all ranks and of this one

    def step(self, minibatch: Minibatch) -> None:
        self._confer(out_of_data=False)
        samples = self.learner.samples(minibatch)[0]
        self.learner.compute(minibatch, samples > 0, None)
        if samples:
            self._update(samples, self.learner.touched())
            self._samples += samples

    def finish_epoch(self) -> None:
        self._confer(out_of_data=True)
        self._synchronize()

    def state(self) -> State:
        values = self._group.backend.download(self._group.values)
        return {"local.values": values, "local.samples": np.array([self._samples], np.int64)}

    def restore(self, states: Sequence[SavedState]) -> None:
        if "local.values" not in states[0]:
            return
        if len(states) == self._group.communicator.size:
            own = states[self._group.communicator.rank]
            self._group.backend.upload(self._group.values, own["local.values"])
            self._samples = int(own["local.samples"][0])
        else:
            self._merge_saved(states)

    @abstractmethod
    def _merge(self, total_samples: int) -> None:
        """Give all ranks the same parameters."""

    @abstractmethod
    def _merge_saved(self, states: Sequence[SavedState]) -> None:
        """The same, for the ranks of an earlier run."""

    def _confer(self, out_of_data: bool) -> None:
        """Return when this rank may train on or, if it is out of data, when all are."""
        while True:
            waiting = self._samples >= self._block and not self._last_block
            finished = out_of_data and not waiting
            if self._voting is None:
                self._votes[:] = Vote(self.learner.request(), not waiting, finished, not finished)
                self._voting = self._group.communicator.start_maximum(self._votes)
            if not (waiting or finished or self._voting.poll()):
                return
            started = perf_counter()
            self._voting.wait()
            self.costs.waiting += perf_counter() - started
            result, self._voting = Vote(*self._votes.tolist()), None

            self._last_block |= bool(result.finished)
            if result.request:
                self.learner.heed(Request(result.request))
            if not result.not_waiting:
                self._synchronize()
            elif not result.not_finished or not (waiting or finished):
                return

    def _synchronize(self) -> None:
        started = perf_counter()
        total = np.array([self._samples], np.int64)
        self._group.communicator.sum(total)
        self._merge(int(total[0]))
        self.costs.exchanging += perf_counter() - started
        self._unreported += total[0], self._samples
        self._samples = 0
        self._synchronizations += 1
        early = self._group.report_every and self._synchronizations <= ALWAYS_REPORTED
        if early or self._group.reports(self._synchronizations):
            self._report()

    def _sum(self, array: Array) -> None:
        self._group.count_sum(array)
        self._group.transport.start_sum(array).wait()

    def _report(self) -> None:
        now, cost = perf_counter(), self.costs.exchanging + self.costs.waiting
        seconds, (total, own) = now - self._reported_at, self._unreported.tolist()
        log.info(
            f"Synchronisation {self._synchronizations}: {seconds:.4f}s since the last report, of which "
            f"{cost - self._reported_cost:.4f}s communicating; {total} samples, {own} of them on this rank; "
            f"samplesPerSecond = {total / seconds:.1f}"
        )
        self._reported_at, self._reported_cost = now, cost
        self._unreported[:] = 0


class ModelAveraging(BlockStrategy):
    """W = the mean of the ranks' parameters, weighted by the samples that each has trained on."""

    def __init__(self, learner: Learner, group: Group, settings: BlockSettings) -> None:
        super().__init__(learner, group, settings)
        self._elements = p.Axis("elements")
        self._weight = group.backend.zeros(1)
        values, weight = p.external("values", (), self._elements), p.external("weight", ())
        routine = Routine(group.backend, {values: values * weight})
        self._weigh = routine.bind({values: group.values, weight: self._weight})

    def _merge(self, total_samples: int) -> None:
        group = self._group
        weight = self._samples / total_samples if total_samples else 1 / group.communicator.size
        group.backend.upload(self._weight, np.array([weight], group.backend.dtype))
        self._weigh.run({self._elements: len(group.values)})
        self._sum(group.values)

    def _merge_saved(self, states: Sequence[SavedState]) -> None:
        samples = [int(state["local.samples"][0]) for state in states]
        weights = [count / sum(samples) if any(samples) else 1 / len(states) for count in samples]
        mean = np.zeros(len(self._group.values), self._group.backend.dtype)
        for weight, state in zip(weights, states, strict=True):
            mean += weight * state["local.values"]
        self._group.backend.upload(self._group.values, mean)


class BlockMomentum(BlockStrategy):
    """Blockwise model-update filtering (Chen and Huo, 2016), with W0 the parameters at the start of the block:

    G = sum over r of (W0 - W_r);  D = beta D + (1 - beta) rate G;  W = W0 - D, or W0 - (1 + beta) D with Nesterov
    """

    def __init__(self, learner: Learner, group: Group, settings: BlockSettings, filtered_change: Array) -> None:
        super().__init__(learner, group, settings)
        backend = group.backend
        self._start = backend.zeros(len(group.values))
        backend.copy(self._start, group.values)
        self._momentum = backend.zeros(1)
        self._elements = p.Axis("elements")

        values, start, change, filtered = (
            p.external(name, (), self._elements) for name in ("values", "start", "change", "filtered")
        )
        momentum = p.external("momentum", ())
        new_filtered = momentum * filtered + (1 - momentum) * settings.learning_rate * change
        new_values = start - ((1 + momentum) * new_filtered if settings.nesterov else new_filtered)
        arrays = {values: group.values, start: self._start, change: group.gradients}
        self._subtract = Routine(backend, {change: start - values}).bind(arrays)
        self._filter = Routine(backend, {filtered: new_filtered, values: new_values}).bind(
            {**arrays, filtered: filtered_change, momentum: self._momentum}
        )

    def state(self) -> State:
        state = super().state()
        if self._group.communicator.rank == 0:
            state["block.start"] = self._group.backend.download(self._start)
        return state

    def restore(self, states: Sequence[SavedState]) -> None:
        if "block.start" in states[0]:
            self._group.backend.upload(self._start, states[0]["block.start"])
            super().restore(states)

    def _merge(self, total_samples: int) -> None:
        self._subtract.run({self._elements: len(self._start)})
        self._sum(self._group.gradients)
        self._apply_change(self._group.communicator.size)

    def _merge_saved(self, states: Sequence[SavedState]) -> None:
        start = states[0]["block.start"]
        change = np.zeros(len(start), self._group.backend.dtype)
        for state in states:
            change += start - state["local.values"]
        self._group.backend.upload(self._group.gradients, change)
        self._apply_change(len(states))

    def _apply_change(self, ranks: int) -> None:
        backend = self._group.backend
        backend.upload(self._momentum, np.array([self._settings.momentum(ranks)], backend.dtype))
        self._filter.run({self._elements: len(self._start)})
        backend.copy(self._start, self._group.values)
        if self._settings.reset_update_state:
            self.learner.reset_update_state()
