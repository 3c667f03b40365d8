"""HTK feature files: a header of 12 bytes, then frames of float32 or, if compressed, of int16."""

import mmap
import os
import struct
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dtrain.data import DtrainError, Integers, Location

MAX_DIMENSION = 0xFFFF // 4

_HEADER = "iiHH"
_HEADER_BYTES = 12
_BASE_KIND = 0x3F
_NOT_FLOATS = (0, 5, 10)  # waveforms, integer reflection coefficients, discrete symbols
_USER = 9
_COMPRESSED, _CHECKSUM, _QUANTISED = 0x0400, 0x1000, 0x4000
_PERIOD = 100_000


class Header(NamedTuple):
    """A checked header. `kind` leaves out how the frames are stored, and `frames` counts real ones."""

    path: str
    byte_order: str
    compressed: bool
    frames: int
    dimension: int
    kind: int
    period: int

    @property
    def size(self) -> int:
        """The bytes up to the end of the last frame."""
        return _HEADER_BYTES + self.dimension * (2 * (self.frames + 4) if self.compressed else 4 * self.frames)

    def describe(self) -> str:
        return f"'{self.path}' has dimension {self.dimension}, kind {self.kind} and period {self.period}"


def read_header(path: Path, named_at: Location) -> Header:
    try:
        with path.open("rb") as file:
            start, size = file.read(_HEADER_BYTES), os.fstat(file.fileno()).st_size
    except OSError as error:
        raise DtrainError(f"cannot read '{path}': {error.strerror}", named_at) from error
    if len(start) < _HEADER_BYTES:
        raise DtrainError(f"'{path}' is cut off: it has {size} bytes, less than an HTK header", named_at)
    order = ">" if int.from_bytes(start[4:8], "big") < int.from_bytes(start[4:8], "little") else "<"
    frames, period, frame_bytes, kind = struct.unpack(order + _HEADER, start)
    if kind & _QUANTISED or kind & _BASE_KIND in _NOT_FLOATS:
        raise DtrainError(f"'{path}' is not an HTK file of real-valued features: its kind is {kind:#x}", named_at)
    compressed = bool(kind & _COMPRESSED)
    dimension, rest = divmod(frame_bytes, 2 if compressed else 4)
    frames -= 4 * compressed  # The two vectors that undo the compression count as four frames.
    if frames < 0 or rest or not dimension:
        raise DtrainError(
            f"'{path}' is not an HTK file: its header says {frames} frames of {frame_bytes} bytes", named_at
        )
    header = Header(str(path), order, compressed, frames, dimension, kind & ~(_COMPRESSED | _CHECKSUM), period)
    if size < header.size:
        raise DtrainError(
            f"'{path}' is cut off, or not an HTK file: its header says {frames} frames, which take {header.size} "
            f"bytes, but it has {size}",
            named_at,
        )
    return header


class Archive:
    """The frames of a file, mapped into memory."""

    def __init__(self, header: Header) -> None:
        try:
            with open(header.path, "rb") as file:
                data = mmap.mmap(file.fileno(), header.size, access=mmap.ACCESS_READ)
        except (OSError, ValueError) as error:
            raise DtrainError(f"cannot read '{header.path}': {error}") from error
        floats, width = header.byte_order + "f4", header.dimension
        self._compression = None
        stored, offset = floats, _HEADER_BYTES
        if header.compressed:
            self._compression = np.frombuffer(data, floats, 2 * width, offset).reshape(2, width).astype(np.float32)
            stored, offset = header.byte_order + "i2", offset + 8 * width
        self._frames = np.frombuffer(data, stored, header.frames * width, offset).reshape(-1, width)

    def take(self, frames: Integers) -> NDArray[np.float32]:
        values = self._frames.take(frames, axis=0).astype(np.float32, copy=False)
        if self._compression is not None:
            scale, bias = self._compression
            values += bias
            values /= scale
        return values


def write_features(file: BinaryIO, frames: NDArray[Any]) -> None:
    file.write(struct.pack(">" + _HEADER, len(frames), _PERIOD, 4 * frames.shape[1], _USER))
    file.write(frames.astype(">f4").tobytes())
