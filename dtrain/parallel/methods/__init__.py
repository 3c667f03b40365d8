"""The values of `parallelizationMethod`. Each module here defines one, and is found without being listed."""

import importlib
import logging
import pkgutil
from abc import ABC, abstractmethod
from typing import ClassVar

from numpy.typing import DTypeLike

from dtrain.config import Block
from dtrain.parallel.group import Group
from dtrain.parallel.strategy import Learner, Strategy

log = logging.getLogger(__name__)


class Method(ABC):
    """The keys of the block `name` in ParallelTrain, and the strategy that they ask for."""

    name: ClassVar[str]
    # Whether all ranks have the same update state, so that a checkpoint needs only one copy.
    updates_alike: ClassVar[bool] = True
    # The arrays of `Group.lasting`. They start at 0 and are alike on all ranks; checkpoints store them by name.
    lasting: ClassVar[tuple[str, ...]] = ()

    @classmethod
    @abstractmethod
    def read(cls, block: Block, ranks: int, dtype: DTypeLike) -> "Method":
        """A block that the job lacks is given as an empty one."""

    @abstractmethod
    def strategy(self, learner: Learner, group: Group, epoch: int) -> Strategy:
        """A fresh one for an epoch, counted from 0, or for a trial before it."""

    @property
    def is_plain(self) -> bool:
        """Whether every epoch updates from the exact sum of the gradients of the minibatch at hand."""
        return False

    def announce(self, group: Group, epoch: int, verbose: bool) -> None:
        if verbose:
            self._log_start(group)

    def _log_start(self, group: Group, details: str = "", remark: str = "") -> None:
        ranks = f"myRank = {group.communicator.rank}, numNodes = {group.communicator.size}"
        log.info(
            f"Starting minibatch loop, {self.name} training ({ranks}{details}){remark}, distributed reading is ENABLED."
        )


def known_methods() -> dict[str, type[Method]]:
    modules = (importlib.import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__))
    return {
        member.name: member
        for module in modules
        for member in vars(module).values()
        if isinstance(member, type) and issubclass(member, Method) and "name" in vars(member)
    }
