"""The reader for data that a program gives as arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dtrain.api.streams import Data, as_stream, is_sequences, joined
from dtrain.data import Block, Categories, Integers, Reader, ReaderContext, Stream, StreamData, take_rows
from dtrain.data.rows import count_rows
from dtrain.errors import DtrainError


class _IndexStream(Stream):
    """Indices show only how large an input must be at least."""

    def fits(self, size: int) -> bool:
        return size >= self.dimension


class ArrayReader(Reader):
    """Every rank is given all the data, and reads its share. An array beside sequences has a sample for each."""

    def __init__(self, data: Mapping[str, Data], block: Block, context: ReaderContext) -> None:
        if not data:
            raise DtrainError("the data must give an array for each input, by name")
        if block.boolean("truncated", False):
            raise block.require("truncated").error("arrays are read as whole sequences; cut them into pieces yourself")
        self._data: dict[str, StreamData] = {}
        lengths: dict[str, Integers] = {}
        for name, given in data.items():
            pieces = [_stream(name, piece) for piece in (given if is_sequences(given) else [given])]
            self._data[name] = joined(name, pieces) if len(pieces) > 1 else pieces[0]
            if is_sequences(given):
                lengths[name] = np.array([count_rows(piece) for piece in pieces])
                if not lengths[name].all():
                    raise DtrainError(f"the data for '{name}': sequence {lengths[name].argmin()} is empty")
        counts = {name: len(lengths[name]) if name in lengths else count_rows(x) for name, x in self._data.items()}
        if len(set(counts.values())) > 1:
            listed = ", ".join(f"'{name}' has {count}" for name, count in counts.items())
            raise DtrainError(f"all inputs need equally many {'sequences' if lengths else 'samples'}, but {listed}")

        count = next(iter(counts.values()))
        longest = max(lengths.values(), key=np.sum, default=None)
        streams = []
        for name, stream in self._data.items():
            own = None if longest is None else lengths.get(name, np.ones(count, np.int64))
            shares_axis = own is None or longest is None or np.array_equal(own, longest)
            streams.append(_described(name, stream, None if shares_axis else own))
        super().__init__(block, context, streams, count if longest is None else longest)

    def read(self, stream: str, rows: Integers) -> StreamData:
        data = self._data[stream]
        return data[rows] if isinstance(data, np.ndarray) else take_rows(data, rows)


def _stream(name: str, samples: Any) -> StreamData:
    return as_stream(name, samples, None, integers_are_categories=True)


def _described(name: str, data: StreamData, lengths: Integers | None) -> Stream:
    if isinstance(data, np.ndarray):
        return Stream(name, data.shape[1], lengths, "an array's first axis counts the samples")
    if isinstance(data, Categories):
        note = "a vector of integers holds categories, counted from 0; give other values as floats"
        return _IndexStream(name, int(data.indices.max(initial=1)) + 1, lengths, note)
    return _IndexStream(name, int(data.columns.max(initial=0)) + 1, lengths, "to judge by its highest column")
