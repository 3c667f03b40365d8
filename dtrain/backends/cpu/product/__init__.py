"""A matrix product for the shapes of training, where one side is only a minibatch tall.

The left operand is packed a block at a time, into the second-level cache. A block is then multiplied in `tiles`, or in
`rows` if many of its elements are 0. Both add the same terms in the same order, so the choice changes no bit
of a finite result.

Sizes and strides are arguments, so the kernel is compiled once for each precision.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from dtrain.backends.cpu.assembler import Symbol
from dtrain.backends.cpu.kernel_function import Generated, KernelFunction
from dtrain.backends.cpu.native import processor_features, vector_lanes
from dtrain.backends.cpu.product.block import BLOCK_BYTES, DEPTH, TILE_ROWS, Block, Matrix
from dtrain.backends.cpu.product.packing import pack_left
from dtrain.backends.cpu.product.rows import multiply_in_rows, suits_rows
from dtrain.backends.cpu.product.tiles import multiply_in_tiles
from dtrain.program.kernels import Product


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
    f = KernelFunction(dtype)
    m, m_per_row, k, k_per_row, n, *strides = map(f.setting, range(13))
    m, k = m + m_per_row * f.rows, k + k_per_row * f.rows
    starts = [f.at(f.operand(number), f.first * stride) for number, stride in enumerate(strides[5:])]
    left, right, result = map(Matrix, starts, strides[0:5:2], [*strides[1:4:2], f.integer(1)])

    # Threads share the longer side, and each packs the other operand for itself.
    by_rows, rows, columns = m > n, f.share(m, TILE_ROWS), f.share(n, f.line)
    top, bottom = f.select(by_rows, rows[0], 0), f.select(by_rows, rows[1], m)
    first, last = f.select(by_rows, 0, columns[0]), f.select(by_rows, n, columns[1])
    # One pass is made even without depth, to write the zeros.
    with (
        _even_blocks(f, f.integer(0), f.maximum(k, 1), DEPTH) as (step, depth),
        _even_blocks(f, top, bottom, BLOCK_BYTES // (DEPTH * dtype.itemsize)) as (row, height),
    ):
        depth = f.minimum(depth, k)
        kept = f.at(f.kept, step * (n + f.lanes) + first * depth)
        operands = left.moved(f, row, step), right.moved(f, step, first), result.moved(f, row, first)
        block = Block(f, *operands, height, depth, last - first, adds=step > 0, kept=kept)
        pack_left(block)
        in_rows = suits_rows(block)
        with f.when(in_rows):
            multiply_in_rows(block)
        with f.when(~in_rows):
            multiply_in_tiles(block)
    return f


@contextmanager
def _even_blocks(f: KernelFunction, begin: Symbol, end: Symbol, longest: int) -> Iterator[tuple[Symbol, Symbol]]:
    """The start and length of each of the fewest blocks of about equal length, a multiple of 4."""
    blocks = f.maximum((end - begin + (longest - 1)) // longest, 1)
    length = (end - begin + blocks * 4 - 1) // (blocks * 4) * 4
    with f.loop(begin, end, length) as start:
        yield start, f.minimum(length, end - start)
