"""The reader itself, and its minibatches."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from dtrain.data import (
    ArrayStore,
    Block,
    Categories,
    Epoch,
    FramePlan,
    Integers,
    Order,
    Planner,
    Reader,
    ReaderContext,
    Stream,
    StreamData,
    plan_minibatches,
    share_arrays,
)
from dtrain_readers.mappings import read_mapping, write_mappings
from dtrain_readers.uci.table import Table


class UCIFastReader(Reader):
    """Parses the table once on each host, into memory that the ranks share."""

    file_keys = ("file",)

    def __init__(self, block: Block, context: ReaderContext) -> None:
        table = Table.of(block)
        if block.boolean("allowMapCreation", False):
            context.memory.share(lambda _: self.create_label_maps(block))
        ids, streams = {}, []
        for columns in table.streams:
            name = columns.section.name
            if columns.mapping:
                ids[name], stream = read_mapping(columns.section, columns.mapping)
                streams.append(stream)
            else:
                streams.append(Stream(name, columns.count))

        def fill(as_bytes: bool, store: ArrayStore) -> bool:
            from dtrain_readers.uci.parser import store_table

            return store_table(table, ids, context.dtype, as_bytes, store)

        # Pixels and counts fit into bytes, which take a quarter of the memory and of the time to gather.
        self._arrays, fitted = share_arrays(context.memory, partial(fill, True))
        if not fitted:
            self._arrays, _ = share_arrays(context.memory, partial(fill, False))
        if not self._arrays:
            raise table.file.error("the file has no rows")
        rows = len(self._arrays[streams[0].name])
        sample_bytes = sum(array[:1].nbytes for array in self._arrays.values())
        super().__init__(block, context, streams, rows, planner=_choose_planner(block), sample_bytes=sample_bytes)

    def read(self, stream: str, rows: Integers) -> StreamData:
        values = self._arrays[stream].take(rows, axis=0)
        return Categories(values) if values.ndim == 1 else values

    @staticmethod
    def create_label_maps(block: Block) -> None:
        """Writes the mapping files that do not exist yet."""
        from dtrain_readers.uci.parser import list_labels

        table = Table.of(block)
        mappings = [
            (columns.mapping, partial(list_labels, table, columns)) for columns in table.streams if columns.mapping
        ]
        write_mappings(block, mappings)


def _choose_planner(block: Block) -> Planner:
    planner = plan_minibatches if block.text("miniBatchMode", "partial").lower() == "partial" else _plan_full
    if not block.boolean("oneLinePerFile", False):
        return planner
    size = max(block.count("nbruttsineachrecurrentiter", 1), 1)
    return lambda order, epoch: planner(order, replace(epoch, minibatch_size=size))


def _plan_full(order: Order, epoch: Epoch) -> Iterator[FramePlan]:
    """The epoch is rounded up to whole minibatches, which run on across the end of the file."""
    size = epoch.minibatch_size
    rounded = -(-(epoch.size or order.samples) // size) * size
    for start in range(epoch.cursor or epoch.number * rounded, (epoch.number + 1) * rounded, size):
        yield FramePlan(start, start + size)
