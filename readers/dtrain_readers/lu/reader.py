"""The reader itself, and its minibatches."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from dtrain.data import Block, Integers, Order, Plan, Reader, ReaderContext, StreamData, side_by_side
from dtrain_readers.lu.corpus import Corpus
from dtrain_readers.passes import Passes, Place
from dtrain_readers.sections import count_lanes

# Each part under ioNodeNames may repeat these; the first one's count.
_SHARED_KEYS = ("readerType", "randomize", "nbruttsineachrecurrentiter", "equalLength", "dataMultiPass")


class LUSequenceReader(Reader):
    """Reads one file, or those of the blocks under `ioNodeNames` in step."""

    file_keys = ("file", "token", "wordmap")

    def __init__(self, block: Block, context: ReaderContext) -> None:
        parts = [block.block(name) for name in block.texts("ioNodeNames", [])] or [block]
        first, *others = corpora = [Corpus(part, context) for part in parts]
        for other in others:
            _check_in_step(first, other)
        for part in parts:
            for key in _SHARED_KEYS:
                part.find(key)
        self._corpora = {stream.name: corpus for corpus in reversed(corpora) for stream in corpus.streams}
        streams = [stream for corpus in corpora for stream in corpus.streams if self._corpora[stream.name] is corpus]
        block = parts[0]
        sweep = partial(plan_sweep, count_lanes(block, least=1), block.boolean("equalLength", True))
        planner = Passes(sweep, counts_sentences=True, wraps=block.boolean("dataMultiPass", False))
        super().__init__(block, context, streams, first.lengths, planner=planner, shuffle=False, fixed_lanes=True)

    def read(self, stream: str, rows: Integers) -> StreamData:
        return self._corpora[stream].read(stream, rows)


def _check_in_step(first: Corpus, other: Corpus) -> None:
    if not np.array_equal(first.lengths, other.lengths):
        common = min(len(first.lengths), len(other.lengths))
        sentence = np.append(first.lengths[:common] != other.lengths[:common], True).argmax() + 1
        raise other.file.error(
            f"it is read in step with '{first.file.path}', but sentence {sentence} has another length"
        )


def plan_sweep(lanes: int, equal_length: bool, order: Order, _: int, place: Place) -> Iterator[Plan]:
    """Looks at as many waiting sentences as there are lanes. Each is a list of its item, length and position."""
    end = (place.sweep + 1) * order.count
    index, waiting = place.within or (end - order.count, [])
    while index < end or waiting:
        if count := max(min(lanes - len(waiting), end - index), 0):
            items = order.items(index, index + count)
            lengths = order.lengths(items)
            positions = order.position(index) + np.cumsum(lengths) - lengths
            index, waiting = index + count, waiting + np.column_stack([items, lengths, positions]).tolist()
        sentences = np.array(waiting)
        taken = sentences[:, 1] == sentences[0, 1] if equal_length else np.ones(len(waiting), np.bool_)
        waiting = sentences[~taken].tolist()
        items, lengths, positions = sentences[taken].T
        yield Plan(side_by_side(lengths, positions), items, [index, waiting])
