"""What every strategy and exchange of one epoch works with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from dtrain.backends import Array, Backend
from dtrain.parallel.communicator import CommonMemory, Communicator
from dtrain.parallel.strategy import Costs
from dtrain.parallel.transport import Transport


@dataclass(frozen=True)
class Columns:
    """Whole columns of one parameter, which lie one after another in the flat arrays."""

    start: int
    height: int
    count: int

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.height * self.count)


# Neighbouring parameters, whose gradients become ready one after another and are sent together.
Bucket = Sequence[Columns]


def bucket_span(bucket: Bucket) -> slice:
    return slice(bucket[0].start, bucket[-1].span.stop)


@dataclass(frozen=True)
class OneHost:
    """Ranks that can read each other's gradients, and that may all have the same copy of the parameters."""

    memory: CommonMemory
    gradients: Sequence[Array]  # by rank
    shares_values: bool


@dataclass(frozen=True)
class Group:
    """The ranks, this rank's flat parameters and gradients, and the account of what their exchange costs."""

    communicator: Communicator
    transport: Transport
    backend: Backend
    values: Array
    gradients: Array
    buckets: Sequence[Bucket]
    lasting: Mapping[str, Array]  # the method's state across epochs, each array as long as the parameters
    host: OneHost | None
    report_every: int = 0
    costs: Costs = field(default_factory=Costs)

    def count_sum(self, array: Array) -> None:
        """Book what the best all-reduce sends: all stripes but its own once, and its own to all other ranks."""
        ranks = self.communicator.size
        self.costs.bytes_sent += 2 * array.nbytes * (ranks - 1) // ranks

    def reports(self, exchange: int) -> bool:
        """Whether syncPerfStats asks for the timings of this exchange, counted from 1."""
        return self.report_every > 0 and exchange % self.report_every == 0
