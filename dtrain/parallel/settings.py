"""The ParallelTrain block."""

import logging
from dataclasses import dataclass

from numpy.typing import DTypeLike

from dtrain.config import Block, parse_text
from dtrain.parallel.communicator import Communicator
from dtrain.parallel.methods import Method, known_methods
from dtrain.parallel.methods.data_parallel import FULL_WIDTH

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ParallelSettings:
    """Before `first_epoch`, counted from 0, ranks add up their gradients at full width."""

    method: Method = FULL_WIDTH
    first_epoch: int = 0
    report_every: int = 0
    verbose: bool = False


def read_parallel_settings(sgd: Block, communicator: Communicator, dtype: DTypeLike) -> ParallelSettings:
    """What an SGD block and the top-level switch ask for on this many ranks."""
    verbose = sgd.integer("traceLevel", 0) >= 1
    setting = sgd.find("ParallelTrain")
    if communicator.size == 1 and not _switched_on(sgd):
        if setting and setting.is_block:
            log.info("The ParallelTrain block is ignored: there is one rank, and parallelTrain is not true.")
        return ParallelSettings(verbose=verbose)

    block = setting.block() if setting and setting.is_block else parse_text("", "ParallelTrain")
    method = _read_method(block, communicator.size, dtype)
    block.boolean("distributedMBReading", False)  # ranks always read just their share, with the same result
    start = block.integer("parallelizationStartEpoch", 1)
    if start < 1:
        raise block.require("parallelizationStartEpoch").error("epochs count from 1")
    return ParallelSettings(method, start - 1, block.count("syncPerfStats", 0), verbose)


def _read_method(block: Block, ranks: int, dtype: DTypeLike) -> Method:
    methods = known_methods()
    # Finding the other methods' blocks keeps them from being reported as unread.
    options = {name: block.find(name) for name in methods}
    chosen = block.choice("parallelizationMethod", {word: word for word in ("none", *methods)}, None)
    if chosen in methods:
        setting = options[chosen]
        return methods[chosen].read(setting.block() if setting else parse_text("", chosen), ranks, dtype)
    if ranks > 1 and chosen:
        log.warning(
            "parallelizationMethod is 'none', so all ranks would do the same work. "
            "They share it through full-width DataParallelSGD instead, which gives the same model."
        )
    elif ranks > 1:
        log.info("No parallelizationMethod is given: training with full-width DataParallelSGD.")
    return FULL_WIDTH


def _switched_on(block: Block) -> bool:
    *_, top = block.lineage()
    switch = top.find("parallelTrain")
    return switch is not None and not switch.is_block and top.boolean("parallelTrain", False)
