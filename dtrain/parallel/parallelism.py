"""The parallel side of one training: where its arrays live, and which strategy each epoch gets."""

import zlib

from dtrain.backends import Array, Backend
from dtrain.engine import Engine
from dtrain.errors import DtrainError
from dtrain.parallel.communicator import Communicator
from dtrain.parallel.group import Bucket, Columns, Group, OneHost, bucket_span
from dtrain.parallel.methods.data_parallel import FULL_WIDTH
from dtrain.parallel.settings import ParallelSettings
from dtrain.parallel.strategy import Learner, SavedState, State, Strategy
from dtrain.parallel.transport import open_device_transport

# Smaller buckets would overlap more of the exchange, but each costs a message's latency.
SMALLEST_BUCKET = 1 << 18  # elements


class Parallelism:
    """`elementwise` promises that the update rule can be applied to any slice of the parameters on its own.

    Ranks on one host may then share a single copy of the parameters and of all that `allocate` makes. Outside a
    strategy's step they must write the same to these, and only between barriers.
    """

    def __init__(
        self, settings: ParallelSettings, communicator: Communicator, backend: Backend, elementwise: bool
    ) -> None:
        self._settings = settings
        self._communicator = communicator
        self._backend = backend
        needs_no_device = communicator.size == 1 or all(communicator.gather_all(backend.on_host))
        self._transport = communicator if needs_no_device else open_device_transport(communicator, backend)
        self._common = communicator.common_memory() if needs_no_device else None
        self._shares_values = self._common is not None and elementwise and settings.method.is_plain
        self._all_gradients: list[Array] = []
        self._values = self._gradients = backend.zeros(0)
        self._lasting: dict[str, Array] = {}
        self._buckets: list[Bucket] = []

    @property
    def buckets(self) -> list[slice]:
        """The parts of the gradients that the training step should announce."""
        return [bucket_span(bucket) for bucket in self._buckets]

    def allocate(self, name: str, count: int) -> Array:
        """Zeros for the engine's "values" or "gradients", or for update state. All ranks call this together."""
        require_same_network(self._communicator, count)
        common, communicator, dtype = self._common, self._communicator, self._backend.dtype
        if common and name == "gradients":
            self._all_gradients = [common.zeros(count, dtype) for _ in range(communicator.size)]
            return self._all_gradients[communicator.rank]
        return common.zeros(count, dtype) if common and self._shares_values else self._backend.zeros(count)

    def attach(self, engine: Engine) -> None:
        """Give all ranks rank 0's parameters, and plan the buckets."""
        require_same_network(self._communicator, [(node.name, node.shape) for node in engine.trained])
        self._values, self._gradients = engine.values, engine.gradients
        if self._shares_values:
            self._communicator.barrier()
            self._communicator.on_first_rank(engine.load)
        elif self._communicator.size > 1:
            values = self._backend.download(engine.values)
            self._communicator.broadcast_array(values)
            self._backend.upload(engine.values, values)
        if not self._shares_values and (self._communicator.size > 1 or not self._settings.method.is_plain):
            self._buckets = _plan_buckets(engine)
        self._lasting = {name: self._backend.zeros(len(engine.values)) for name in self._settings.method.lasting}

    def begin_epoch(self, epoch: int, learner: Learner, announce: bool = True) -> Strategy:
        """A fresh strategy for an epoch, counted from 0, or for a trial before it."""
        settings = self._settings
        group = Group(
            communicator=self._communicator,
            transport=self._transport,
            backend=self._backend,
            values=self._values,
            gradients=self._gradients,
            buckets=self._buckets,
            lasting=self._lasting,
            host=OneHost(self._common, self._all_gradients, self._shares_values) if self._common else None,
            report_every=settings.report_every,
        )
        method = settings.method if epoch >= settings.first_epoch else FULL_WIDTH
        if announce:
            method.announce(group, epoch, settings.verbose)
        return method.strategy(learner, group, epoch)

    def state(self) -> State:
        """What lasts across epochs, which is the same on all ranks."""
        return {name: self._backend.download(array) for name, array in self._lasting.items()}

    def restore(self, state: SavedState) -> None:
        """Go back to a `state`, or with an empty one to the start."""
        for name, array in self._lasting.items():
            self._backend.upload(array, state.get(name, 0.0))


def require_same_network(communicator: Communicator, description: object) -> None:
    """All ranks call this together, each with plain data about its own network."""
    first, *others = communicator.gather_all(zlib.crc32(ascii(description).encode()))
    for rank, other in enumerate(others, 1):
        if other != first:
            raise DtrainError(
                f"ranks 0 and {rank} have different networks; check that all hosts see the same network and model files"
            )


def _plan_buckets(engine: Engine) -> list[Bucket]:
    buckets: list[Bucket] = []
    filling: list[Columns] = []
    for node in engine.trained:
        filling.append(Columns(engine.spans[node].start, *node.matrix_shape))
        span = bucket_span(filling)
        if span.stop - span.start >= SMALLEST_BUCKET:
            buckets.append(filling)
            filling = []
    return [*buckets, filling] if filling else buckets
