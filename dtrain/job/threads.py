"""How many CPU threads a rank uses: `numCPUThreads`."""

import os
from collections.abc import Mapping, Sequence

from dtrain.config import Block
from dtrain.parallel import Communicator
from dtrain.parallel.launcher import usable_cores

# The variables by which users already tell the numerical libraries, in the order in which those look.
_LIBRARY_VARIABLES = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS")


def choose_threads(top: Block, communicator: Communicator) -> int:
    """All ranks call this together."""
    requests = top.integers("numCPUThreads", None) or [0]
    requested = (
        1 if top.boolean("forceDeterministicAlgorithms", False) else requests[communicator.local_rank % len(requests)]
    )
    cores = usable_cores()
    masks = [mask for host, mask in communicator.gather_all([communicator.host, cores]) if host == communicator.host]
    return thread_count(requested, cores, masks, os.environ)


def thread_count(
    requested: int, cores: Sequence[int], masks: Sequence[Sequence[int]], environment: Mapping[str, str]
) -> int:
    """`cores` are those that this rank may run on, and `masks` those of all ranks of its host, itself included."""
    if requested == 0:
        values = (environment.get(name, "").partition(",")[0].strip() for name in _LIBRARY_VARIABLES)
        requested = next((int(value) for value in values if value.isdecimal() and int(value)), 0)
    if requested > 0:
        return min(requested, len(cores))
    sharing = sum(not set(cores).isdisjoint(mask) for mask in masks)
    return max(1, len(cores) // sharing)
