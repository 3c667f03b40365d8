"""The reader itself."""

from dataclasses import replace
from functools import partial

import numpy as np

from dtrain.data import (
    ArrayStore,
    Block,
    Categories,
    Integers,
    Planner,
    Purpose,
    Reader,
    ReaderContext,
    Stream,
    StreamData,
    plan_minibatches,
    share_arrays,
)
from dtrain_readers.arrow.selection import Selection
from dtrain_readers.lanes import plan_pieces
from dtrain_readers.mappings import read_mapping, write_mappings
from dtrain_readers.sections import count_lanes


class ArrowReader(Reader):
    """Decodes the files once on each host, batch by batch, into memory that the ranks share.

    A shuffled minibatch draws on many row groups, so otherwise each rank would decode them all in each epoch.
    """

    file_keys = ("file",)

    def __init__(self, block: Block, context: ReaderContext) -> None:
        selection = Selection.of(block)
        mapped = {each.name: read_mapping(each.section, each.mapping) for each in selection.choices if each.mapping}

        def fill(store: ArrayStore) -> None:
            from dtrain_readers.arrow.decoder import store_streams

            store_streams(selection, {name: ids for name, (ids, _) in mapped.items()}, context.dtype, store)

        arrays, _ = share_arrays(context.memory, fill)
        self._values = {choice.name: arrays[f"values {choice.name}"] for choice in selection.choices}
        sequences = {name: arrays[f"lengths {name}"] for name in self._values if f"lengths {name}" in arrays}
        lengths = np.maximum.reduce(list(sequences.values())) if sequences else None
        streams = []
        for choice in selection.choices:
            name = choice.name
            note = "each element of its list is a step of a sequence" if name in sequences else ""
            size = choice.size or self._values[name][0].size
            stream = mapped[name][1] if name in mapped else Stream(name, size, note=note)
            streams.append(replace(stream, lengths=_own_lengths(sequences.get(name), lengths)))
        truncated = block.boolean("truncated", False) and bool(sequences) and context.purpose is not Purpose.WRITE
        super().__init__(
            block,
            context,
            streams,
            len(self._values[streams[0].name]) if lengths is None else lengths,
            planner=_truncating_planner(block, streams, context.purpose) if truncated else plan_minibatches,
            sample_bytes=sum(values[:1].nbytes for values in self._values.values()),
            fixed_lanes=truncated,
        )

    def read(self, stream: str, rows: Integers) -> StreamData:
        values = self._values[stream].take(rows, axis=0)
        return Categories(values) if values.ndim == 1 else values

    @staticmethod
    def create_label_maps(block: Block) -> None:
        """Writes the mapping files that do not exist yet."""
        from dtrain_readers.arrow.decoder import list_labels

        selection = Selection.of(block)
        mappings = [(each.mapping, partial(list_labels, selection, each)) for each in selection.choices if each.mapping]
        write_mappings(block, mappings)


def _own_lengths(lengths: Integers | None, longest: Integers | None) -> Integers | None:
    """A stream's lengths if they are not the corpus's. Beside sequences, a plain column has one sample for each."""
    if longest is None:
        return None
    own = np.broadcast_to(np.int64(1), len(longest)) if lengths is None else lengths
    return None if np.array_equal(own, longest) else own


def _truncating_planner(block: Block, streams: list[Stream], purpose: Purpose) -> Planner:
    if shorter := next((stream for stream in streams if stream.lengths is not None), None):
        raise block.require("truncated").error(
            f"sequences cannot be cut, as '{shorter.name}' has fewer samples in some"
        )
    return partial(plan_pieces, count_lanes(block, least=1), trim=purpose is Purpose.TEST)
