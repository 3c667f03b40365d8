"""Full-width DataParallelSGD for ranks on one host, which share one copy of the parameters and the update state."""

import logging
from collections.abc import Sequence
from time import perf_counter

import numpy as np

from dtrain.backends import Array
from dtrain.parallel.communicator import CommonMemory
from dtrain.parallel.group import Group
from dtrain.parallel.strategy import Learner, Request, Strategy
from dtrain.program.minibatch import Minibatch

log = logging.getLogger(__name__)

STRIPE_UNIT = 64  # elements, so that no two ranks write to one cache line


class Striped(Strategy):
    """Each rank reads one stripe of all ranks' gradients and updates that stripe, in one pass. Nothing is copied."""

    def __init__(self, learner: Learner, group: Group, memory: CommonMemory, gradients: Sequence[Array]) -> None:
        super().__init__(learner, group.costs)
        self._group = group
        self._memory = memory
        self._rank, ranks, count = group.communicator.rank, group.communicator.size, len(group.values)
        units = -(-count // STRIPE_UNIT)
        first, last = (min(units * rank // ranks * STRIPE_UNIT, count) for rank in (self._rank, self._rank + 1))
        self._update = learner.updater(gradients, slice(first, last))
        self._no_rows = np.empty(0, np.uint8)
        self._agreed = 0
        self._steps = 0
        memory.meet()  # whatever the trainer wrote to the parameters is complete

    def step(self, minibatch: Minibatch) -> None:
        learner, costs = self.learner, self.costs
        if self._agreed:
            learner.heed(Request(self._agreed))
        learner.compute(minibatch, self._rank == 0, None)
        computed = perf_counter()
        self._agreed = self._memory.meet(learner.request())
        all_computed = perf_counter()
        self._update(learner.samples(minibatch)[1], self._no_rows)
        self._memory.meet()
        all_updated = perf_counter()

        costs.waiting += all_computed - computed
        costs.exchanging += all_updated - all_computed
        self._group.count_sum(self._group.gradients)
        self._steps += 1
        if self._group.reports(self._steps):
            log.info("Actual gradient aggregation time: %.6g", all_updated - computed)
