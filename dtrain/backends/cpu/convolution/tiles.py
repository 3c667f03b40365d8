"""Tiles of sums in registers, as tall and as wide as suits a convolution's number of maps."""

from collections.abc import Iterator, Sequence

from dtrain.backends.cpu.assembler import Symbol, Variable
from dtrain.backends.cpu.kernel_function import KernelFunction


class Panels:
    """A product's columns in panels of a few vectors. A tile, up to `height` rows of one, fills the registers."""

    def __init__(self, f: KernelFunction, columns: int) -> None:
        self._function, self._columns = f, columns
        registers = 32 if f.lanes * f.bits == 512 else 16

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
