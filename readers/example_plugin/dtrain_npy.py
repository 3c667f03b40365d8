"""An example of a dtrain plugin: a reader and a writer for NumPy's .npy files."""

from collections.abc import Iterator, Mapping

import numpy as np

from dtrain.data import Block, Categories, Integers, Reader, ReaderContext, Stream, StreamData, replacing


class NpyReader(Reader):
    """Each section names a `file` with a row for each sample. One with a `labelDim` holds category ids."""

    file_keys = ("file",)

    def __init__(self, block: Block, context: ReaderContext) -> None:
        self._arrays = {}
        streams = []
        for section in block.own_blocks():
            try:
                array = np.load(section.path("file"), mmap_mode="r")
            except (OSError, ValueError, EOFError) as error:
                raise section.require("file").error(f"cannot read it: {error}") from error
            labels = section.count("labelDim", 0)
            if labels and (array.ndim != 1 or array.dtype.kind not in "iu" or array.min() < 0 or array.max() >= labels):
                raise section.error(f"the labels must be a vector of integers from 0 to {labels - 1}")
            self._arrays[section.name] = array if labels else array.reshape(len(array), -1)
            streams.append(Stream(section.name, labels or array[0].size))
        counts = {len(array) for array in self._arrays.values()}
        if len(counts) != 1:
            raise block.error("the reader needs sections whose files have equally many rows")
        super().__init__(block, context, streams, counts.pop())

    def read(self, stream: str, rows: Integers) -> StreamData:
        values = self._arrays[stream][rows]
        return Categories(values) if values.ndim == 1 else values


class NpyWriter:
    """Each output node's section names a `file`, which gets a row for each sample."""

    def __init__(self, block: Block, outputs: Mapping[str, int]) -> None:
        self._paths = {name: block.block(name).output_path("file") for name in outputs}

    def write(self, sequences: Iterator[Mapping[str, np.ndarray]]) -> None:
        collected = list(sequences)
        for name, path in self._paths.items():
            with replacing(path) as file:
                np.save(file, np.concatenate([sequence[name] for sequence in collected]))
