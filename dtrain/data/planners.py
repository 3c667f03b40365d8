"""Planners turn the order of a corpus and a cursor into the minibatches of an epoch."""

from collections.abc import Callable, Iterator

from dtrain.data.contract import Epoch
from dtrain.data.order import Order
from dtrain.data.plans import FramePlan, PackedPlan, Plan

# A planner plans for all ranks, so it must ignore `epoch.rank` and `epoch.ranks`.
Planner = Callable[[Order, Epoch], Iterator[Plan | FramePlan]]


def plan_minibatches(order: Order, epoch: Epoch) -> Iterator[Plan | FramePlan]:
    """The default planner: the next samples, or whole sequences, cut short where the epoch or a sweep ends.

    An epoch holds the sequences that start in it. A minibatch takes one however long it is, and more while they fit.
    """
    start, stop = epoch.bounds(order.samples)
    index, end = epoch.cursor or order.index_from(start), order.index_from(stop)
    while index < end:
        limit = min(end, (index // order.count + 1) * order.count)
        if order.frames:
            last = min(index + epoch.minibatch_size, limit)
            yield FramePlan(index, last)
        else:
            last = limit
            if (full := order.position(index) + epoch.minibatch_size) < (index // order.count + 1) * order.samples:
                last = min(max(order.index_at(full), index + 1), limit)
            yield PackedPlan.of(order, index, last, last)
        index = last
