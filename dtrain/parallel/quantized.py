"""The quantised exchange with error feedback, after Seide et al. (2014).

For every column G = Q(sum over r of Q(g_r + e_r) + e'), where the residuals e_r and e' keep what Q lost. Each rank
sends stripe k of its packed bucket to rank k. That adds them in rank order, packs the sum, and sends it to all.
"""

from collections.abc import Callable, Sequence
from enum import IntEnum
from itertools import accumulate

import numpy as np

from dtrain.backends import Array
from dtrain.backends.quantizer import Code
from dtrain.parallel.communicator import Transfer
from dtrain.parallel.exchange import Exchange
from dtrain.parallel.group import Bucket, Columns, Group
from dtrain.parallel.strategy import SavedState, State, Touched

Kernel = Callable[[], None]


class Channel(IntEnum):
    TO_OWNERS = 0
    FROM_OWNERS = 1


def deal(bucket: Bucket, words: Callable[[int], int], ranks: int) -> list[list[Columns]]:
    """Cut a bucket, between columns, into one stripe for each rank, all with about as many words on the wire."""
    total = sum(words(part.height) * part.count for part in bucket)
    stripes: list[list[Columns]] = [[] for _ in range(ranks)]
    offset = 0
    for part in bucket:
        length = words(part.height)
        cuts = [min(max(-((offset - total * rank // ranks) // length), 0), part.count) for rank in range(ranks + 1)]
        for stripe, first, last in zip(stripes, cuts, cuts[1:], strict=False):
            if last > first:
                stripe.append(Columns(part.start + first * part.height, part.height, last - first))
        offset += length * part.count
    return stripes


class PackedBucket:
    """The buffers and bound kernels of one bucket. One wire holds first this rank's gradient and then the sum."""

    def __init__(self, group: Group, code: Code, bucket: Bucket, array: Array, residual: Array) -> None:
        backend, rank, ranks = group.backend, group.communicator.rank, group.communicator.size
        quantizer = backend.quantizer(code)

        def words(height: int) -> int:
            return code.words(height, backend.dtype)

        def lengths(parts: Bucket) -> list[int]:
            return [words(part.height) * part.count for part in parts]

        wire = backend.zeros(sum(lengths(bucket)))
        packed = list(zip(bucket, _split(wire, lengths(bucket)), strict=True))
        self.pack = [quantizer.encoder(array[p.span], residual[p.span], target, p.height) for p, target in packed]
        self.unpack = [quantizer.decoder([source], array[p.span], p.height) for p, source in packed]

        dealt = deal(bucket, words, ranks)
        stripes = _split(wire, [sum(lengths(parts)) for parts in dealt])
        own = stripes[rank]
        arrivals = [own if other == rank else backend.zeros(len(own)) for other in range(ranks)]
        others = [other for other in range(ranks) if other != rank]
        self.foreign_stripes = {other: stripes[other] for other in others if len(stripes[other])}
        self.arrivals = {other: arrivals[other] for other in others if len(own)}
        self.own_stripe = dict.fromkeys(self.arrivals, own)

        self.combine: list[Kernel] = []
        self.stripe_residuals: dict[int, Array] = {}  # by where they start in the flat array
        owned = dealt[rank] if others else []
        pieces = [_split(arrival, lengths(owned)) for arrival in arrivals]
        for part, sources in zip(owned, zip(*pieces, strict=True), strict=True):
            total = array[part.span]
            lost = self.stripe_residuals[part.start] = backend.zeros(len(total))
            self.combine.append(quantizer.decoder(sources, total, part.height))
            self.combine.append(quantizer.encoder(total, lost, sources[rank], part.height))


class QuantizedExchange(Exchange):
    def __init__(self, group: Group, array: Array, code: Code) -> None:
        super().__init__(group, array)
        self._residual = group.backend.zeros(len(array))
        self._buckets = [PackedBucket(group, code, bucket, array, self._residual) for bucket in group.buckets]
        self._returns: list[Transfer] = []  # one for each bucket whose stripe this rank has added up
        self._ever_touched: Touched | None = None

    def advance(self) -> None:
        while len(self._returns) < len(self._transfers) and self._transfers[len(self._returns)].poll():
            self._combine_next()
        if self._returns:
            self._returns[-1].poll()

    def finish(self) -> None:
        while len(self._returns) < len(self._transfers):
            self._combine_next()
        for bucket, transfer in zip(self._buckets, self._returns, strict=True):
            transfer.wait()
            _run(bucket.unpack)
        self._transfers.clear()
        self._returns.clear()

    def rows_to_update(self, touched: Touched) -> Touched:
        """A row that was used once goes on sending its residual, which must not be dropped."""
        self._ever_touched = touched if self._ever_touched is None else self._ever_touched | touched
        return self._ever_touched

    def state(self) -> State:
        download = self.group.backend.download
        state = {f"stripe.{start}": download(lost) for start, lost in self._stripe_residuals().items()}
        if self._ever_touched is not None:
            state["ever_touched"] = self._ever_touched
        return {**state, "residual": download(self._residual)}

    def restore(self, states: Sequence[SavedState]) -> None:
        """On another number of ranks, each gets an equal share of all that was still to be sent."""
        if "residual" not in states[0]:
            return
        backend, communicator = self.group.backend, self.group.communicator
        of_stripes = np.zeros(len(self.array), backend.dtype)
        for state in states:
            for name in state:
                if name.startswith("stripe."):
                    lost = state[name]
                    of_stripes[int(name.removeprefix("stripe.")) :][: len(lost)] = lost
        for start, target in self._stripe_residuals().items():
            backend.upload(target, of_stripes[start : start + len(target)])

        if len(states) == communicator.size:
            backend.upload(self._residual, states[communicator.rank]["residual"])
        else:
            total = of_stripes if communicator.size == 1 else np.zeros_like(of_stripes)
            for state in states:
                total += state["residual"]
            backend.upload(self._residual, total / communicator.size)
        self._ever_touched = states[0].get("ever_touched")

    def _send(self, bucket: int) -> Transfer:
        packed = self._buckets[bucket]
        _run(packed.pack)
        return self._exchange(packed.foreign_stripes, packed.arrivals, Channel.TO_OWNERS)

    def _combine_next(self) -> None:
        bucket = len(self._returns)
        self._transfers[bucket].wait()
        packed = self._buckets[bucket]
        _run(packed.combine)
        self._returns.append(self._exchange(packed.own_stripe, packed.foreign_stripes, Channel.FROM_OWNERS))

    def _exchange(self, sends: dict[int, Array], receives: dict[int, Array], channel: Channel) -> Transfer:
        self.group.costs.bytes_sent += sum(array.nbytes for array in sends.values())
        return self.group.transport.start_exchange(sends, receives, channel)

    def _stripe_residuals(self) -> dict[int, Array]:
        return {start: lost for bucket in self._buckets for start, lost in bucket.stripe_residuals.items()}


def _split(array: Array, lengths: Sequence[int]) -> list[Array]:
    return [array[end - length : end] for length, end in zip(lengths, accumulate(lengths), strict=True)]


def _run(kernels: Sequence[Kernel]) -> None:
    for kernel in kernels:
        kernel()
