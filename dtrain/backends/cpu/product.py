"""A matrix product for the shapes of training, where one side is only a minibatch tall.

BLAS copies all of the weights into panels before it multiplies, and the processor waits for memory meanwhile. Here
each panel is packed into the first-level cache just before its use, while the next is on its way from memory. In a
loop the panels are packed once for all steps.

Sizes and strides are arguments, so the kernel is compiled once for each precision.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from dtrain.backends.cpu.assembler import Symbol, Variable
from dtrain.backends.cpu.kernel_function import Generated, KernelFunction
from dtrain.backends.cpu.native import processor_features, vector_lanes
from dtrain.program.kernels import Product

# A tile of the result: with an operand from the left and three from the right it fills the 16 registers of AVX2.
_TILE_ROWS, _TILE_VECTORS = 4, 3
# A panel of the right operand stays in the first-level cache, and a block of the left one in the second.
_DEPTH = 256
_BLOCK_BYTES = 256 << 10
_UNROLL = 4
_CACHE_LINE = 64


def generate_product(kernel: Product, dtype: np.dtype[Any]) -> Generated | None:
    """None on processors where the kernel has not been measured against BLAS."""
    features = processor_features()
    if not {"avx2", "fma"} <= features or "avx512f" in features:
        return None
    (m, k, n), (m_per_row, k_per_row, _) = kernel.extents(0), np.subtract(kernel.extents(1), kernel.extents(0))
    strides = (*kernel.left_strides, *kernel.right_strides, kernel.result_stride)
    lanes = vector_lanes(dtype)
    return Generated(
        _function(dtype),
        cycles_per_row=kernel.m * kernel.k * kernel.n / (2 * lanes),
        constants=(m, m_per_row, k, k_per_row, n, *strides, *kernel.row_strides),
        kept_elements=k * (n + lanes) if kernel.rows_in == "m" else 0,
    )


@cache
def _function(dtype: np.dtype[Any]) -> KernelFunction:
    return _Generator(dtype).generate()


class _Panel(NamedTuple):
    """`depth` rows of `width` columns of the right operand, and their packed copy, `vectors` registers wide."""

    source: Symbol
    packed: Symbol
    vectors: int
    width: Symbol
    depth: Symbol


class _Generator:
    def __init__(self, dtype: np.dtype[Any]) -> None:
        self._function = f = KernelFunction(dtype)
        self._line = _CACHE_LINE // dtype.itemsize
        self._block_rows = _BLOCK_BYTES // (_DEPTH * dtype.itemsize)
        m, m_per_row, k, k_per_row, self._n, *strides = (f.setting(number) for number in range(13))
        self._m, self._k = m + m_per_row * f.rows, k + k_per_row * f.rows
        self._left_down, self._left_across, self._right_down, self._right_across, self._result_down = strides[:5]
        self._left, self._right, self._result = (
            f.at(f.operand(number), f.first * stride) for number, stride in enumerate(strides[5:])
        )
        self._scratch_panel = f.scratch
        self._block = f.at(f.scratch, _DEPTH * _TILE_VECTORS * f.lanes)

    def generate(self) -> KernelFunction:
        f = self._function
        # Threads share the longer side, and each packs the other operand for itself.
        by_rows = self._m > self._n
        rows, columns = f.share(self._m, _TILE_ROWS), f.share(self._n, self._line)
        top, bottom = f.select(by_rows, rows[0], 0), f.select(by_rows, rows[1], self._m)
        first, last = f.select(by_rows, 0, columns[0]), f.select(by_rows, self._n, columns[1])
        # One pass is made even without depth, to write the zeros.
        with self._even_blocks(f.integer(0), f.maximum(self._k, 1), _DEPTH) as (start, depth):
            depth = f.minimum(depth, self._k)
            with self._even_blocks(top, bottom, self._block_rows) as (row, height):
                self._pack_left(f.at(self._left, row * self._left_down + start * self._left_across), height, depth)
                self._panels(row, height, start, depth, first, last)
        return f

    @contextmanager
    def _even_blocks(self, begin: Symbol, end: Symbol, longest: int) -> Iterator[tuple[Symbol, Symbol]]:
        """The start and length of each of the fewest blocks of about equal length, a multiple of 4."""
        f = self._function
        blocks = f.maximum((end - begin + (longest - 1)) // longest, 1)
        length = (end - begin + blocks * 4 - 1) // (blocks * 4) * 4
        with f.loop(begin, end, length) as start:
            yield start, f.minimum(length, end - start)

    def _tile_stride(self, depth: Symbol) -> Symbol:
        return depth * _TILE_ROWS + self._line  # the extra line keeps tiles out of each other's cache sets

    def _pack_left(self, source: Symbol, height: Symbol, depth: Symbol) -> None:
        """Each tile's rows interleaved, so that the inner loop reads them in one stream."""
        f, stride = self._function, self._tile_stride(depth)
        along_rows = self._left_across.equals(1)
        with f.when(along_rows), f.loop(0, height, _TILE_ROWS) as row:
            target = f.at(self._block, row // _TILE_ROWS * stride)
            lines = f.at(source, row * self._left_down), self._left_down, height - row
            self._interleave(*lines, _TILE_ROWS, depth, target, _TILE_ROWS)
        with f.when(~along_rows), f.loop(0, depth) as step:
            line, target = f.at(source, step * self._left_across), f.at(self._block, step * _TILE_ROWS)
            whole = height // _TILE_ROWS
            with f.loop(0, height, self._line) as row:
                f.prefetch(line, self._left_across * 4 + row, f.element)
            with f.loop(0, whole) as tile:
                f.store(target, tile * stride, f.load(line, tile * _TILE_ROWS, f.element, _TILE_ROWS))
            with f.when(height % _TILE_ROWS > 0):
                mask = f.first_lanes(height % _TILE_ROWS, _TILE_ROWS)
                f.store(target, whole * stride, f.load(line, whole * _TILE_ROWS, f.element, _TILE_ROWS, mask))

    def _interleave(
        self, source: Symbol, stride: Symbol, present: Symbol, lanes: int, depth: Symbol, target: Symbol, step: int
    ) -> None:
        """Transpose `lanes` lines of the source. The last of those present stands in for any that are missing."""
        f = self._function
        lines = [f.at(source, f.minimum(present - 1, lane) * stride) for lane in range(lanes)]
        whole = depth - depth % 4
        with f.loop(0, whole, 4) as k:
            if lanes == _TILE_ROWS:  # the lines that come next, each in turn
                f.prefetch(source, (k // 4 % lanes + 2 * lanes) * stride + k, f.element)
            quads = [f.load(line, k, f.element, 4) for line in lines]
            if lanes == 8:
                quads = [f.shuffle(low, high, range(8)) for low, high in zip(quads[:4], quads[4:], strict=True)]
            for offset, vector in enumerate(self._transposed_quads(quads)):
                f.store(target, (k + offset) * step, vector)
        with f.loop(whole, depth) as k:
            for lane, line in enumerate(lines):
                f.store(target, k * step + lane, f.load(line, k, f.element))

    def _transposed_quads(self, vectors: list[Symbol]) -> list[Symbol]:
        """Four vectors, with each group of four lanes transposed."""
        lanes = vectors[0].type.lanes

        def mixed(a: Symbol, b: Symbol, *pattern: int) -> Symbol:
            picks = [group + pick % 4 + pick // 4 * lanes for group in range(0, lanes, 4) for pick in pattern]
            return self._function.shuffle(a, b, picks)

        a, b, c, d = vectors
        halves = [(mixed(a, b, *pattern), mixed(c, d, *pattern)) for pattern in ((0, 4, 1, 5), (2, 6, 3, 7))]
        return [mixed(*pair, *pattern) for pair in halves for pattern in ((0, 1, 4, 5), (2, 3, 6, 7))]

    def _panels(self, row: Symbol, height: Symbol, start: Symbol, depth: Symbol, first: Symbol, last: Symbol) -> None:
        f, next_column = self._function, Variable(first)
        with f.forever() as done:
            column = next_column.value
            f.leave_unless(column < last, done)
            left_over = (last - column + (f.lanes - 1)) // f.lanes
            # A tile one vector wide runs at half speed, so four are taken as two and two.
            vectors = f.select(left_over.equals(4), 2, f.minimum(left_over, _TILE_VECTORS))
            width = f.minimum(vectors * f.lanes, last - column)
            source = f.at(self._right, start * self._right_down + column * self._right_across)
            kept = f.at(f.kept, start * (self._n + f.lanes) + column * depth)
            panel = f.select(f.is_keeping, kept, self._scratch_panel)
            target = f.at(self._result, row * self._result_down + column)
            for count in range(1, _TILE_VECTORS + 1):
                with f.when(vectors.equals(count)):
                    self._tiles(_Panel(source, panel, count, width, depth), target, height, start > 0)
            next_column.value = column + width

    def _tiles(self, panel: _Panel, target: Symbol, height: Symbol, adds: Symbol) -> None:
        f = self._function

        def tile(number: Symbol, packs: bool) -> None:
            corner = f.at(target, number * _TILE_ROWS * self._result_down)
            sums = self._multiply(number, panel, corner, packs)
            self._write(sums, corner, height - number * _TILE_ROWS, panel.width, adds)

        # Where packing is a plain copy, the first tile does it on the way, in the shadow of its arithmetic.
        on_the_way = ~f.is_repeat & ~self._right_down.equals(1) & (panel.width % f.lanes).equals(0)
        with f.when(on_the_way):
            tile(f.integer(0), packs=True)
        with f.when(~on_the_way & ~f.is_repeat):
            self._pack_right(panel)
        with f.loop(on_the_way.converted("i64"), (height + (_TILE_ROWS - 1)) // _TILE_ROWS) as number:
            tile(number, packs=False)

    def _pack_right(self, panel: _Panel) -> None:
        f, step = self._function, panel.vectors * self._function.lanes
        along_columns = self._right_down.equals(1)
        with f.when(along_columns), f.loop(0, step, f.lanes) as place:
            lines = f.at(panel.source, place * self._right_across), self._right_across, panel.width - place
            self._interleave(*lines, f.lanes, panel.depth, f.at(panel.packed, place), step)
        with f.when(~along_columns), f.loop(0, panel.depth) as k:
            for column in range(0, step, f.lanes):
                mask = f.first_lanes(panel.width - column, f.lanes) if column + f.lanes == step else None
                vector = f.load(panel.source, k * self._right_down + column, f.element, f.lanes, mask)
                f.store(panel.packed, k * step + column, vector)

    def _next_panel_share(self, tile: Symbol, panel: _Panel) -> tuple[Symbol, Symbol]:
        """Where this tile starts to prefetch the next panel, and how far it moves in each round of its loop."""
        f, rounds, full = self._function, panel.depth // _UNROLL, _TILE_VECTORS * self._function.lanes
        following, along_columns = f.at(panel.source, panel.width * self._right_across), self._right_down.equals(1)
        # A row of a panel lies in two cache lines that the one before it has not brought in.
        of_rows = tile // 2 * rounds * self._right_down + (full - 1) - tile % 2 * self._line
        start = f.at(following, f.select(along_columns, tile * self._right_across, of_rows))
        stride = f.select(along_columns, f.integer(_UNROLL), self._right_down)
        tiles = f.select(along_columns, f.integer(full), 2 * _UNROLL)
        when_packed = f.at(panel.packed, panel.width * panel.depth + tile * rounds * self._line)
        start, stride = f.select(f.is_repeat, when_packed, start), f.select(f.is_repeat, f.integer(self._line), stride)
        is_needed = tile < f.select(f.is_repeat, f.integer(full * _UNROLL // self._line), tiles)
        return f.select(is_needed, start, panel.source), f.select(is_needed, stride, 0)

    def _multiply(self, tile: Symbol, panel: _Panel, corner: Symbol, packs: bool) -> list[list[Symbol]]:
        f, columns = self._function, range(0, panel.vectors * self._function.lanes, self._function.lanes)
        sums = [[Variable(f.constant(0, f.element, f.lanes)) for _ in columns] for _ in range(_TILE_ROWS)]
        left, right = Variable(f.at(self._block, tile * self._tile_stride(panel.depth))), Variable(panel.packed)
        ahead, stride = self._next_panel_share(tile, panel)
        source, prefetched = Variable(panel.source), Variable(ahead)
        for row in range(_TILE_ROWS, 2 * _TILE_ROWS):  # the next tile of the result
            for column in (0, columns.stop - 1):
                f.prefetch(corner, self._result_down * row + column, f.element)

        def step() -> None:
            a, b = left.value, right.value
            across = [f.load(source.value if packs else b, column, f.element, f.lanes) for column in columns]
            if packs:
                source.value = f.at(source.value, self._right_down)
                for column, vector in zip(columns, across, strict=True):
                    f.store(b, column, vector)
            for row, row_sums in enumerate(sums):
                factor = f.stretched(f.load(a, row, f.element), f.lanes)
                for total, vector in zip(row_sums, across, strict=True):
                    total.value = f.intrinsic("fma", factor, vector, total.value)
            left.value, right.value = f.at(a, _TILE_ROWS), f.at(b, columns.stop)

        with f.loop(0, panel.depth // _UNROLL):
            f.prefetch(prefetched.value, 0, f.element, level=2)
            prefetched.value = f.at(prefetched.value, stride)
            for _ in range(_UNROLL):
                step()
        with f.loop(0, panel.depth % _UNROLL):
            step()
        return [[total.value for total in row_sums] for row_sums in sums]

    def _write(self, sums: list[list[Symbol]], target: Symbol, height: Symbol, width: Symbol, adds: Symbol) -> None:
        f = self._function

        def write_row(row: int, last_mask: Symbol | None, add: bool) -> None:
            for vector, total in enumerate(sums[row]):
                place, mask = self._result_down * row + vector * f.lanes, last_mask if total is sums[row][-1] else None
                f.store(target, place, total + f.load(target, place, f.element, f.lanes, mask) if add else total, mask)

        is_whole = (height >= _TILE_ROWS) & (width % f.lanes).equals(0)
        edge = f.first_lanes(width - (len(sums[0]) - 1) * f.lanes, f.lanes)
        for add in (False, True):
            with f.when(adds.equals(add)):
                with f.when(is_whole):
                    for row in range(_TILE_ROWS):
                        write_row(row, None, add)
                for row in range(_TILE_ROWS):
                    with f.when(~is_whole & (height > row)):
                        write_row(row, edge, add)
