"""What the generators of convolution and pooling share: who meets whom along an axis, and tiles of registers."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from dtrain.backends.cpu.assembler import Symbol, Type, Variable
from dtrain.backends.cpu.kernel_function import KernelFunction
from dtrain.program.windows import Windows

_LONGEST_UNROLLED = 3


def floor_divided(f: KernelFunction, number: Symbol, divisor: int) -> Symbol:
    return number if divisor == 1 else f.select(number < 0, number - (divisor - 1), number) // divisor


@dataclass(frozen=True)
class Reach:
    """`count` neighbours on an axis, from `start` on, the first of which is met through `tap`. There may be none."""

    start: Symbol
    tap: Symbol
    count: Symbol | int


def pixels_of(f: KernelFunction, axis: Windows, window: Symbol) -> Reach:
    """The pixels in a window. Their taps go up by 1."""
    start = window * axis.stride + axis.first
    if not axis.is_padded:
        return Reach(start, f.integer(0), axis.size)
    inside = f.maximum(start, 0)
    return Reach(inside, inside - start, f.minimum(start + axis.size, axis.length) - inside)


def windows_over(f: KernelFunction, axis: Windows, pixel: Symbol) -> Reach:
    """The windows that hold a pixel. Their taps go down by the stride."""
    distance = pixel - axis.first
    if axis.size == axis.stride and axis.first <= 0 and axis.first + axis.count * axis.size >= axis.length:
        return Reach(distance // axis.size, distance % axis.size, 1)
    start = f.maximum(floor_divided(f, distance - axis.size, axis.stride) + 1, 0)
    end = f.minimum(floor_divided(f, distance, axis.stride) + 1, axis.count)
    return Reach(start, distance - start * axis.stride, end - start)


def repeat(f: KernelFunction, counts: Sequence[Symbol | int], body: Callable[..., None]) -> None:
    """`body(*indices)` in a nest of loops. Short ones of known length are unrolled."""
    if not counts:
        body()
    elif isinstance(counts[0], int) and counts[0] <= _LONGEST_UNROLLED and len(counts) <= 2:
        for number in range(counts[0]):
            repeat(f, counts[1:], lambda *others, number=number: body(f.integer(number), *others))
    else:
        with f.loop(0, counts[0]) as index:
            repeat(f, counts[1:], lambda *others: body(index, *others))


def flat(f: KernelFunction, indices: Sequence[Symbol], shape: Sequence[int]) -> Symbol:
    """The offset in a dense array at which these leading indices start."""
    return sum((index * math.prod(shape[place + 1 :]) for place, index in enumerate(indices)), f.integer(0))


def unflat(number: Symbol, shape: Sequence[int]) -> list[Symbol]:
    return [number // math.prod(shape[place + 1 :]) % length for place, length in enumerate(shape)]


class Panels:
    """A product's columns in panels of a few vectors. A tile, up to `height` rows of one, fills the registers."""

    def __init__(self, f: KernelFunction, columns: int) -> None:
        self._function, self._columns = f, columns
        registers = 32 if f.lanes * Type(f.element).bits == 512 else 16

        def height(vectors: int) -> int:
            return min(6, (registers - 1) // vectors - 1)

        def cycles(vectors: int) -> tuple[int, int]:
            # Fewer than 8 sums cannot hide the latency of a multiply-add.
            return -(-columns // (vectors * f.lanes)) * max(vectors * 6, 8), -height(vectors) * vectors

        self.vectors = min(range(1, 5 if registers == 32 else 4), key=cycles)
        self.height, self.width = height(self.vectors), self.vectors * f.lanes
        self.count = -(-columns // self.width)

    def _places(self, offset: Symbol | int, panel: Symbol | None) -> Iterator[tuple[Symbol | int, Symbol | None]]:
        """Where each vector of a row lies, and its mask if it may reach past the matrix's edge."""
        f = self._function
        for start in range(0, self.width, f.lanes):
            if panel is None:
                yield offset + start, None
            else:
                column, may_pass = panel * self.width + start, 0 < self._columns % self.width < start + f.lanes
                yield column + offset, f.first_lanes(self._columns - column, f.lanes) if may_pass else None

    def load(self, pointer: Symbol, offset: Symbol | int, panel: Symbol | None = None) -> list[Symbol]:
        """A packed row, or with `panel` that part of a matrix's row, filled up with zeros."""
        f = self._function
        return [f.load(pointer, place, f.element, f.lanes, mask) for place, mask in self._places(offset, panel)]

    def store(self, pointer: Symbol, offset: Symbol | int, row: Sequence[Symbol], panel: Symbol | None = None) -> None:
        for vector, (place, mask) in zip(row, self._places(offset, panel), strict=True):
            self._function.store(pointer, place, vector, mask)

    def zeros(self) -> list[Symbol]:
        return [self._function.constant(0, self._function.element, self._function.lanes)] * self.vectors


class Tile:
    """Rows of sums, in registers."""

    def __init__(self, f: KernelFunction, rows: Sequence[Sequence[Symbol]]) -> None:
        self._function, self._sums = f, [[Variable(vector) for vector in row] for row in rows]

    def add_outer(self, addresses: Sequence[Symbol], vectors: Sequence[Symbol]) -> None:
        """Add to each row the vectors, times the number at that row's address."""
        f = self._function
        for address, sums in zip(addresses, self._sums, strict=True):
            factor = f.load(address, 0, f.element)
            for total, vector in zip(sums, vectors, strict=True):
                total.value = f.intrinsic("fmuladd", factor, vector, total.value)

    @property
    def rows(self) -> list[list[Symbol]]:
        return [[total.value for total in sums] for sums in self._sums]
