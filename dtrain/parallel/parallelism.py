"""The parallel side of one training: where its arrays live, and which strategy each epoch gets."""

import logging
import math
import zlib

from dtrain.backends import Array, Backend
from dtrain.backends.quantizer import Code
from dtrain.engine import Engine
from dtrain.errors import DtrainError
from dtrain.parallel.blocks import BlockMomentum, ModelAveraging
from dtrain.parallel.communicator import Communicator
from dtrain.parallel.data_parallel import Alone, BufferedDataParallel, DataParallel
from dtrain.parallel.exchange import FullWidthExchange
from dtrain.parallel.group import Bucket, Columns, Group, bucket_span
from dtrain.parallel.quantized import QuantizedExchange
from dtrain.parallel.settings import GradientSettings, Method, ParallelSettings
from dtrain.parallel.strategy import Learner, SavedState, State, Strategy
from dtrain.parallel.striped import Striped, StripedExchange
from dtrain.parallel.transport import open_device_transport

log = logging.getLogger(__name__)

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
        self._shares_values = self._common is not None and elementwise and settings.always_plain
        self._all_gradients: list[Array] = []
        self._values = self._gradients = self._filtered_change = backend.zeros(0)
        self._buckets: list[Bucket] = []

    @property
    def buckets(self) -> list[slice]:
        """The parts of the gradients that the training step should announce."""
        return [bucket_span(bucket) for bucket in self._buckets]

    def allocate(self, name: str, count: int) -> Array:
        """Zeros for the engine's "values" or "gradients", or for update state. All ranks call this together."""
        self._require_same_network(count)
        common, communicator, dtype = self._common, self._communicator, self._backend.dtype
        if common and name == "gradients":
            self._all_gradients = [common.zeros(count, dtype) for _ in range(communicator.size)]
            return self._all_gradients[communicator.rank]
        return common.zeros(count, dtype) if common and self._shares_values else self._backend.zeros(count)

    def attach(self, engine: Engine) -> None:
        """Give all ranks rank 0's parameters, and plan the buckets."""
        self._require_same_network(zlib.crc32(repr(engine.trained).encode(errors="backslashreplace")))
        self._values, self._gradients = engine.values, engine.gradients
        if self._shares_values:
            self._communicator.barrier()
            self._communicator.on_first_rank(engine.load)
        elif self._communicator.size > 1:
            values = self._backend.download(engine.values)
            self._communicator.broadcast_array(values)
            self._backend.upload(engine.values, values)
        if not self._shares_values and (self._communicator.size > 1 or not self._settings.always_plain):
            self._buckets = _plan_buckets(engine)
        self.restore({})

    def begin_epoch(self, epoch: int, learner: Learner, announce: bool = True) -> Strategy:
        """A fresh strategy for an epoch, counted from 0, or for a trial before it."""
        settings = self._settings
        group = Group(
            self._communicator,
            self._transport,
            self._backend,
            self._values,
            self._gradients,
            self._buckets,
            settings.report_every,
        )
        method = settings.method if epoch >= settings.first_epoch else Method.NONE
        gradients = settings.gradients if method is Method.DATA_PARALLEL else GradientSettings()
        if announce:
            self._announce(method, gradients, epoch)
        if method is Method.MODEL_AVERAGING:
            return ModelAveraging(learner, group, settings.blocks)
        if method is Method.BLOCK_MOMENTUM:
            return BlockMomentum(learner, group, settings.blocks, self._filtered_change)
        return self._data_parallel(learner, group, gradients, gradients.bits_in(epoch))

    def state(self) -> State:
        """What lasts across epochs, which is the same on all ranks."""
        if self._settings.method is not Method.BLOCK_MOMENTUM:
            return {}
        return {"filtered_change": self._backend.download(self._filtered_change)}

    def restore(self, state: SavedState) -> None:
        """Go back to a `state`, or with an empty one to the start."""
        if self._settings.method is Method.BLOCK_MOMENTUM:
            self._filtered_change = self._backend.zeros(len(self._values))
            if "filtered_change" in state:
                self._backend.upload(self._filtered_change, state["filtered_change"])

    def _require_same_network(self, mark: int) -> None:
        first, *others = self._communicator.gather_all(mark)
        for rank, other in enumerate(others, 1):
            if other != first:
                raise DtrainError(
                    f"ranks 0 and {rank} have networks with different parameters; "
                    "check that all hosts see the same network and model files"
                )

    def _data_parallel(self, learner: Learner, group: Group, settings: GradientSettings, bits: int | None) -> Strategy:
        if bits is None and not settings.buffered:
            if self._communicator.size == 1:
                return Alone(learner, group)
            if self._common and self._shares_values:
                return Striped(learner, group, self._common, self._all_gradients)
            if self._common:
                return DataParallel(learner, group, StripedExchange(group, self._common, self._all_gradients))
        array = self._backend.zeros(len(group.gradients)) if settings.buffered else group.gradients
        exchange = (
            FullWidthExchange(group, array)
            if bits is None
            else QuantizedExchange(group, array, Code(bits, settings.zero_threshold))
        )
        return (BufferedDataParallel if settings.buffered else DataParallel)(learner, group, exchange)

    def _announce(self, method: Method, gradients: GradientSettings, epoch: int) -> None:
        rank, ranks, blocks = self._communicator.rank, self._communicator.size, self._settings.blocks
        if method is Method.BLOCK_MOMENTUM:
            momentum, size = blocks.momentum(ranks), blocks.samples_per_rank(ranks)
            time_constant = -size / math.log(momentum) if 0 < momentum < 1 else 0.0
            log.info(
                f"Block momentum on {ranks} ranks: block momentum = {momentum:.4f}; time constant per rank = "
                f"{time_constant:.1f} samples; block learning rate = {blocks.learning_rate:g}; "
                f"block size per rank = {size} samples"
            )
        if not self._settings.verbose:
            return
        if method is Method.NONE and ranks == 1:
            log.info("Starting minibatch loop.")
            return
        details = f"myRank = {rank}, numNodes = {ranks}"
        if method in (Method.NONE, Method.DATA_PARALLEL):
            method = Method.DATA_PARALLEL
            details += f", numGradientBits = {gradients.bits_in(epoch) or 8 * self._backend.dtype.itemsize}"
        buffered = ", BufferedAsyncGradientAggregation is ENABLED" if gradients.buffered else ""
        log.info(
            f"Starting minibatch loop, {method.value} training ({details}){buffered}, distributed reading is ENABLED."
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
