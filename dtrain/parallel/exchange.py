"""Summing gradients over the ranks, a bucket at a time."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from dtrain.backends import Array
from dtrain.parallel.communicator import Transfer
from dtrain.parallel.group import Group, bucket_span
from dtrain.parallel.strategy import SavedState, State, Touched


class Exchange(ABC):
    """Sums `array` over the ranks into `total`: `start` the buckets, `advance` at will, then `finish`."""

    def __init__(self, group: Group, array: Array) -> None:
        self.group = group
        self.array = self.total = array
        self._transfers: list[Transfer] = []  # one for each bucket under way

    def start(self, last: int) -> None:
        """Send the buckets up to and including this one, as far as they are not under way yet."""
        for bucket in range(len(self._transfers), last + 1):
            self._transfers.append(self._send(bucket))

    def start_all(self) -> None:
        self.start(len(self.group.buckets) - 1)

    def rows_to_update(self, touched: Touched) -> Touched:
        """The rows of sparse parameters in which the sum may not be 0, given those that any rank used."""
        return touched

    def state(self) -> State:
        return {}

    def restore(self, states: Sequence[SavedState]) -> None:  # noqa: B027
        pass

    @abstractmethod
    def advance(self) -> None:
        """Do what can be done without waiting. MPI moves messages only while it is called."""

    @abstractmethod
    def finish(self) -> None: ...

    @abstractmethod
    def _send(self, bucket: int) -> Transfer: ...


class FullWidthExchange(Exchange):
    """An all-reduce for each bucket."""

    def advance(self) -> None:
        if self._transfers:
            self._transfers[-1].poll()

    def finish(self) -> None:
        for transfer in self._transfers:
            transfer.wait()
        self._transfers.clear()

    def _send(self, bucket: int) -> Transfer:
        part = self.array[bucket_span(self.group.buckets[bucket])]
        self.group.count_sum(part)
        return self.group.transport.start_sum(part)
