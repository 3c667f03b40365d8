"""One copy of a corpus for all ranks of a host: a nameless file on disk, which they map."""

import math
import mmap
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, BinaryIO, Protocol

import numpy as np
from numpy.typing import NDArray

from dtrain.errors import DtrainError

_ALIGNMENT = 64


class HostMemory(Protocol):
    """Memory that the ranks of a host share. It may be larger than their RAM."""

    def share(self, fill: Callable[[BinaryIO], Any]) -> tuple[NDArray[np.uint8], Any]:
        """One rank on each host runs `fill`; all get the bytes that it wrote, read-only, and its JSON result.

        Every rank must call this, in the same order, from its main thread.
        """


class ProcessMemory:
    """The `HostMemory` of a single process."""

    def share(self, fill: Callable[[BinaryIO], Any]) -> tuple[NDArray[np.uint8], Any]:
        with scratch_file() as file:
            result = fill(file)
            return map_file(file), result


@contextmanager
def scratch_file() -> Iterator[BinaryIO]:
    """A file without a name, so that not even a killed job leaves it behind."""
    # /tmp is often held in RAM; /var/tmp is on disk.
    on_disk = "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK)
    folder = "/var/tmp" if on_disk else tempfile.gettempdir()
    try:
        with tempfile.TemporaryFile(dir=folder, prefix="dtrain-") as file:
            yield file
    except OSError as error:
        if error.filename is not None and not str(error.filename).startswith(folder):
            raise
        raise DtrainError(
            f"cannot keep the parsed data in '{folder}': {error.strerror}. Set TMPDIR to a folder with room for it."
        ) from error


def map_file(file: BinaryIO) -> NDArray[np.uint8]:
    """The file's bytes, read-only. They outlive the open file."""
    file.flush()
    empty = os.fstat(file.fileno()).st_size == 0
    return np.frombuffer(b"" if empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)


class ArrayStore:
    """Named arrays that grow on disk, block of rows after block of rows.

    The first array goes straight to its place; the others are copied behind it at the end. So start with the largest.
    """

    def __init__(self, file: BinaryIO, cleanup: ExitStack) -> None:
        self._file = file
        self._cleanup = cleanup
        self._parts: dict[str, tuple[BinaryIO, np.dtype[Any], list[int]]] = {}
        self._totals: dict[str, int] = {}

    def append(self, name: str, rows: NDArray[Any]) -> None:
        """Adds rows to an array, which has the type and row shape of the first ones."""
        if name not in self._parts:
            file = self._cleanup.enter_context(scratch_file()) if self._parts else self._file
            self._parts[name] = file, rows.dtype, [0, *rows.shape[1:]]
        file, dtype, shape = self._parts[name]
        if list(rows.shape[1:]) != shape[1:]:
            raise ValueError(f"rows of shape {rows.shape[1:]} do not fit the array '{name}' of shape {shape}")
        file.write(np.ascontiguousarray(rows, dtype).reshape(-1).data)
        shape[0] += len(rows)

    def append_offsets(self, name: str, sizes: NDArray[Any]) -> None:
        """Extends an array that starts with 0 and holds the running total of all sizes."""
        if name not in self._totals:
            self._totals[name] = 0
            self.append(name, np.zeros(1, np.int64))
        self.append(name, self._totals[name] + np.cumsum(sizes))
        self._totals[name] += int(sizes.sum())

    def count(self, name: str) -> int:
        """How many rows an array has so far."""
        return self._parts[name][2][0] if name in self._parts else 0

    def _join(self) -> dict[str, tuple[int, str, list[int]]]:
        places = {}
        for name, (file, dtype, shape) in self._parts.items():
            offset = 0
            if file is not self._file:
                self._file.write(bytes(-self._file.tell() % _ALIGNMENT))
                offset = self._file.tell()
                file.seek(0)
                shutil.copyfileobj(file, self._file)
                file.truncate(0)
            places[name] = offset, dtype.str, shape
        return places


def share_arrays(memory: HostMemory, fill: Callable[[ArrayStore], Any]) -> tuple[dict[str, NDArray[Any]], Any]:
    """One rank on each host runs `fill`; all get the arrays that it stored, read-only, and its JSON result."""

    def write(file: BinaryIO) -> Any:
        with ExitStack() as cleanup:
            store = ArrayStore(file, cleanup)
            return fill(store), store._join()

    data, (result, places) = memory.share(write)
    arrays = {
        name: np.frombuffer(data, dtype, math.prod(shape), offset).reshape(shape)
        for name, (offset, dtype, shape) in places.items()
    }
    return arrays, result
