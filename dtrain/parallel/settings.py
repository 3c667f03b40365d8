"""The ParallelTrain block."""

import logging
import math
from dataclasses import dataclass
from enum import Enum

import numpy as np
from numpy.typing import DTypeLike

from dtrain.config import Block
from dtrain.parallel.communicator import Communicator

log = logging.getLogger(__name__)


class Method(Enum):
    NONE = "none"
    DATA_PARALLEL = "DataParallelSGD"
    MODEL_AVERAGING = "ModelAveragingSGD"
    BLOCK_MOMENTUM = "BlockMomentumSGD"


@dataclass(frozen=True)
class GradientSettings:
    """How gradients are exchanged. `bits` is a schedule by epoch, in which None is the full width."""

    bits: tuple[int | None, ...] = (None,)
    zero_threshold: bool = True
    buffered: bool = False

    def bits_in(self, epoch: int) -> int | None:
        return self.bits[min(epoch, len(self.bits) - 1)]


@dataclass(frozen=True)
class BlockSettings:
    """How long ranks train on their own, and how block momentum then filters their changes."""

    size: int
    size_is_per_rank: bool = True
    momentum_per_sync: float | None = None
    time_constant: float | None = None
    learning_rate: float = 1.0
    nesterov: bool = True
    reset_update_state: bool = True

    def samples_per_rank(self, ranks: int) -> int:
        return self.size if self.size_is_per_rank else max(self.size // ranks, 1)

    def momentum(self, ranks: int) -> float:
        total = self.size * ranks if self.size_is_per_rank else self.size
        if self.time_constant is not None:
            per_block = math.exp(-total / self.time_constant) if self.time_constant else 0.0
        else:
            per_block = 1 - 1 / ranks if self.momentum_per_sync is None else self.momentum_per_sync
        return math.pow(per_block, ranks * self.samples_per_rank(ranks) / total)


@dataclass(frozen=True)
class ParallelSettings:
    """Before `first_epoch`, counted from 0, and without a method, ranks add up their gradients at full width."""

    method: Method = Method.NONE
    first_epoch: int = 0
    gradients: GradientSettings = GradientSettings()
    blocks: BlockSettings = BlockSettings(size=1)
    report_every: int = 0
    verbose: bool = False

    @property
    def always_plain(self) -> bool:
        """Whether every epoch updates from the exact sum of the gradients of the minibatch at hand."""
        if self.method is Method.DATA_PARALLEL:
            return not self.gradients.buffered and all(bits is None for bits in self.gradients.bits)
        return self.method is Method.NONE


def read_parallel_settings(sgd: Block, communicator: Communicator, dtype: DTypeLike) -> ParallelSettings:
    """What an SGD block and the top-level switch ask for on this many ranks."""
    verbose = sgd.integer("traceLevel", 0) >= 1
    setting = sgd.find("ParallelTrain")
    if communicator.size == 1 and not _switched_on(sgd):
        if setting and setting.is_block:
            log.info("The ParallelTrain block is ignored: there is one rank, and parallelTrain is not true.")
        return ParallelSettings(verbose=verbose)

    block = setting.block() if setting and setting.is_block else None
    method = block.choice("parallelizationMethod", {each.value: each for each in Method}, None) if block else None
    if communicator.size > 1 and method is None:
        log.info("No parallelizationMethod is given: training with full-width DataParallelSGD.")
    if communicator.size > 1 and method is Method.NONE:
        log.warning(
            "parallelizationMethod is 'none', so all ranks would do the same work. "
            "They share it through full-width DataParallelSGD instead, which gives the same model."
        )
    if block is None:
        return ParallelSettings(verbose=verbose)

    block.boolean("distributedMBReading", False)  # ranks always read just their share, with the same result
    start = block.integer("parallelizationStartEpoch", 1)
    if start < 1:
        raise block.require("parallelizationStartEpoch").error("epochs count from 1")
    method = method or Method.NONE
    # Finding the other methods' blocks keeps them from being reported as unread.
    options = {each.value: block.find(each.value) for each in Method if each is not Method.NONE}.get(method.value)
    chosen = options.block() if options else None
    gradients = _read_gradients(chosen, dtype) if chosen and method is Method.DATA_PARALLEL else GradientSettings()
    blocks = ParallelSettings.blocks
    if method is Method.MODEL_AVERAGING:
        blocks = BlockSettings(*_read_block_size(chosen, 40_000))
    elif method is Method.BLOCK_MOMENTUM:
        blocks = _read_block_momentum(chosen)
        _warn_of_large_steps(blocks, communicator.size)
    return ParallelSettings(method, start - 1, gradients, blocks, block.count("syncPerfStats", 0), verbose)


def _switched_on(block: Block) -> bool:
    while block.parent:
        block = block.parent
    switch = block.find("parallelTrain")
    return switch is not None and not switch.is_block and block.boolean("parallelTrain", False)


def _read_gradients(block: Block, dtype: DTypeLike) -> GradientSettings:
    width = 8 * np.dtype(dtype).itemsize
    allowed = [1 << power for power in range(width.bit_length())]
    schedule = block.integers("gradientBits", None) or [width]
    if wrong := [bits for bits in schedule if bits not in allowed]:
        raise block.require("gradientBits").error(f"{wrong[0]} is not one of {', '.join(map(str, allowed))}")
    return GradientSettings(
        tuple(None if bits == width else bits for bits in schedule),
        block.boolean("useZeroThresholdFor1BitQuantization", True),
        block.boolean("useBufferedAsyncGradientAggregation", False),
    )


def _read_block_size(block: Block | None, default: int) -> tuple[int, bool]:
    key = block and _one_of(block, "blockSize", "blockSizePerWorker", "syncPeriod", "syncFrequencyInFrames")
    if not block or not key:
        return default, True
    if (size := block.count(key)) < 1:
        raise block.require(key).error("a block must hold at least one sample")
    return size, key != "blockSize"


def _read_block_momentum(block: Block | None) -> BlockSettings:
    size, size_is_per_rank = _read_block_size(block, 120_000)
    if block is None:
        return BlockSettings(size)
    _one_of(block, "blockMomentumPerSync", "blockMomentumAsTimeConstant")
    return BlockSettings(
        size,
        size_is_per_rank,
        _real_below(block, "blockMomentumPerSync", 1),
        _real_below(block, "blockMomentumAsTimeConstant", math.inf),
        1.0 if (rate := _real_below(block, "blockLearningRate", math.inf)) is None else rate,
        block.boolean("useNesterovMomentum", True),
        block.boolean("resetSGDMomentum", True),
    )


def _one_of(block: Block, *keys: str) -> str | None:
    given = [key for key in keys if key in block]
    if len(given) > 1:
        raise block.require(given[1]).error(f"give either {given[0]} or {given[1]}, not both")
    return given[0] if given else None


def _real_below(block: Block, key: str, limit: float) -> float | None:
    value = block.real(key, None)
    if value is not None and not 0 <= value < limit:
        raise block.require(key).error(f"this must lie in [0, {limit:g})")
    return value


def _warn_of_large_steps(blocks: BlockSettings, ranks: int) -> None:
    if (rate := ranks * (1 - blocks.momentum(ranks)) * blocks.learning_rate) >= 2:
        log.warning(
            "ranks x (1 - block momentum) x blockLearningRate is %.3g. At 2 or more, training may diverge.", rate
        )
