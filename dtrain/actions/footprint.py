"""The memory that a step of a network would take, from its compiled program, with nothing allocated or run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from dtrain.backends import create_backend
from dtrain.compiler.lower import computed_for
from dtrain.data import Categories, Epoch, Feed, Minibatch
from dtrain.engine import Engine
from dtrain.engine.batch import StepBatch
from dtrain.engine.carried import CarriedState
from dtrain.engine.plan import Plan, Request
from dtrain.network import Network, Node
from dtrain.network.nodes.leaves import INPUTS
from dtrain.program.program import aligned
from dtrain.program.value import Axis
from dtrain.training.splitting import Splitting


@dataclass(frozen=True)
class Work:
    """A step of a network. `state_arrays` counts the update rule's arrays, each as large as the gradients."""

    network: Network
    request: Request
    splitting: Splitting = field(default_factory=Splitting)
    state_arrays: int = 0

    @classmethod
    def of_testing(cls, network: Network, reported: Sequence[Node], splitting: Splitting) -> Self:
        return cls(network, Request(reported, ()), splitting)


@dataclass(frozen=True)
class Footprint:
    """Bytes on one rank that takes whole minibatches, run in pieces of `rows`. Without data, `rows` is assumed."""

    rows: int
    is_assumed: bool
    parameters: int
    gradients: int
    update_state: int
    activations: int

    @property
    def total(self) -> int:
        return self.parameters + self.gradients + self.update_state + self.activations


def measure_footprint(work: Work, feed: Feed | None, epoch: Epoch, dtype: np.dtype[Any]) -> Footprint:
    """The size of the activations follows from the epoch's first minibatch."""
    request = work.request
    inputs = [node for node in computed_for(request.roots) if node.operation in INPUTS]
    first = islice(feed.minibatches(epoch), 1) if feed else ()
    pieces = [piece for minibatch in first for piece in work.splitting.pieces(minibatch)]
    if pieces:
        plan = Plan(request, {node: type(pieces[-1].streams[node.name]) for node in inputs}, optimize=True)
        rows = _rows(plan, work.network, inputs, pieces[-1], dtype)
        most = max((layout.rows for layout in pieces[-1].layouts.values()), default=1)
    else:
        sparse: dict[Node, type] = {node: Categories for node in inputs if node.operation == "SparseInputValue"}
        plan, rows, most = Plan(request, sparse, optimize=True), {}, epoch.minibatch_size

    lasting = {*plan.lowering.stored.values(), *plan.gradients.values()}
    buffers = [buffer for value, buffer in plan.program.externals.items() if value not in lasting]
    widths = [*plan.program.arenas.items(), *((buffer.axis, buffer.width) for buffer in buffers)]
    activations = sum(width * (1 if axis is None else aligned(rows.get(axis, most))) for axis, width in widths)
    trained = sum(node.size for node in request.gradients)
    elements = (
        sum(node.size for node in plan.lowering.stored),
        trained * (2 if len(pieces) > 1 else 1),  # pieces need room for their sum
        trained * work.state_arrays,
        activations,
    )
    return Footprint(most, not pieces, *(count * dtype.itemsize for count in elements))


def _rows(
    plan: Plan, network: Network, inputs: Sequence[Node], minibatch: Minibatch, dtype: np.dtype[Any]
) -> dict[Axis, int]:
    """The rows of each axis for a minibatch. Nodes that cannot work with its layout say so here."""
    lowering, backend = plan.lowering, create_backend("reference", dtype)

    def evaluate(node: Node, minibatch: Minibatch) -> NDArray[Any]:
        step = Engine(network, backend).inference_step(outputs=[node])
        step.run(minibatch)
        return step.output(node)

    input_axes = [(node, lowering.axis(node)) for node in inputs]
    batch = StepBatch(minibatch, True, lowering, input_axes, CarriedState(backend), evaluate)
    for check, axis in lowering.first_checks.items():
        check(batch.layout(axis))
    rows = {
        carry.state.axis: batch.layout(carry.sequences).lanes * carry.rows_per_lane
        for carry in lowering.carried.values()
        if carry.state.axis
    }
    axes = {*plan.program.arenas, *(buffer.axis for buffer in plan.program.externals.values())}
    return rows | {axis: math.prod(batch.extent(axis)) for axis in axes if axis is not None and axis not in rows}
