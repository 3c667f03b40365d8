"""The frame that every generated kernel is written in."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dtrain.backends.cpu.assembler import INTEGER, POINTER, Function, Symbol
from dtrain.backends.cpu.native import element_type, vector_lanes

# Each thread has this much memory of its own, which a kernel may use as it likes.
SCRATCH_BYTES = 4 << 20


class KernelFunction(Function):
    """Does part `part` of `parts` of the work on `rows` rows from `first` on. Threads run the parts side by side."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        super().__init__(POINTER, INTEGER, INTEGER, INTEGER, INTEGER, POINTER)
        self._addresses, self.first, self.rows, self.part, self.parts, self.scratch = self.arguments
        self.element, self.lanes = element_type(dtype), vector_lanes(dtype)

    def operand(self, number: int) -> Symbol:
        return self.load(self._addresses, number, "ptr")

    def share(self, length: Symbol | int, unit: int = 1) -> tuple[Symbol, Symbol]:
        """Where this part's share of a range begins and ends. Shares are cut at multiples of `unit`."""
        units = (self.integer(length) + (unit - 1)) // unit
        begin, end = (self.minimum(units * part // self.parts * unit, length) for part in (self.part, self.part + 1))
        return begin, end


@dataclass(frozen=True)
class Generated:
    """A kernel's code, and about how many cycles a row takes, or 0 if threads cannot share the work."""

    function: KernelFunction
    cycles_per_row: float
