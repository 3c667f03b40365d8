"""Minibatches for `miniBatchMode = full`, and for `write`."""

from collections.abc import Iterator
from dataclasses import replace

from dtrain.data import Epoch, FramePlan, Order, Plan, plan_minibatches


def plan_full_frames(order: Order, epoch: Epoch) -> Iterator[Plan | FramePlan]:
    """Drops short minibatches, and lengthens the epoch by the frames that are lost at the ends of sweeps."""
    if order.samples <= epoch.minibatch_size:
        return plan_minibatches(order, epoch)
    rest = order.samples % epoch.minibatch_size
    usable = order.samples - rest
    size = epoch.size + rest * ((epoch.size - 1) // usable) if epoch.size else usable
    plans = plan_minibatches(order, replace(epoch, size=size))
    return (plan for plan in plans if isinstance(plan, FramePlan) and plan.stop - plan.start == epoch.minibatch_size)


def plan_single_utterances(order: Order, epoch: Epoch) -> Iterator[Plan | FramePlan]:
    return plan_minibatches(order, replace(epoch, size=0, minibatch_size=1))
