"""The tuned CPU backend: kernels generated through LLVM, replayed by one native call on a team of threads."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dtrain.backends.backend import Array, HostBackend, Launch
from dtrain.backends.cpu.convolution import generate_convolution
from dtrain.backends.cpu.fused import generate_fused
from dtrain.backends.cpu.kernel_function import Arguments, Generated
from dtrain.backends.cpu.pooling import generate_pooling
from dtrain.backends.cpu.product import generate_product
from dtrain.backends.cpu.quantizer import CpuQuantizer
from dtrain.backends.cpu.team import Team
from dtrain.backends.quantizer import Code, Quantizer
from dtrain.backends.reference import interpreted
from dtrain.program.kernels import Fused, Kernel, Product
from dtrain.program.windows import Convolution, Pooling

# A generator returns None for a kernel that NumPy and its BLAS do better.
GENERATORS: dict[type, Callable[[Any, np.dtype[Any]], Generated | None]] = {
    Fused: generate_fused,
    Product: generate_product,
    Convolution: generate_convolution,
    Pooling: generate_pooling,
}
# Less work than this is not worth handing to another thread.
_CYCLES_PER_PART = 8000


class CpuBackend(HostBackend):
    def __init__(self, dtype: DTypeLike, threads: int) -> None:
        super().__init__(dtype)
        self._team = Team(threads)

    def bind(self, kernel: Kernel, operands: Sequence[Array]) -> "_Native | Callable[[int, int], None]":
        generated = _generated(kernel, self.dtype)
        if generated is None:
            return interpreted(kernel, operands)
        return _Native(generated, operands, self)

    def quantizer(self, code: Code) -> Quantizer:
        return CpuQuantizer(code, self.dtype, self._team)

    def record(self, launches: Sequence[Launch]) -> Callable[[], None]:
        return _Recording(self._team, launches)


@cache
def _generated(kernel: Kernel, dtype: np.dtype[Any]) -> Generated | None:
    return GENERATORS[type(kernel)](kernel, dtype) if type(kernel) in GENERATORS else None


class _Native:
    """Machine code with its memory."""

    def __init__(self, generated: Generated, operands: Sequence[Array], backend: CpuBackend) -> None:
        self.generated, self._operands, self._backend = generated, operands, backend

    @cached_property
    def alone(self) -> Arguments:
        return Arguments(self._operands, self.generated.constants)

    @cached_property
    def in_loop(self) -> tuple[Arguments, Arguments]:
        """For the first step of a loop, and for the others."""
        if not self.generated.kept_elements:
            return self.alone, self.alone
        kept = self._backend.zeros(self.generated.kept_elements)
        return Arguments(self._operands, self.generated.constants, kept), Arguments(
            self._operands, self.generated.constants, kept, is_repeat=True
        )


class _Recording:
    """Each run of native launches becomes one table, and so one call from Python."""

    def __init__(self, team: Team, launches: Sequence[Launch]) -> None:
        self._team, self._launches = team, launches
        self._uses, self._started = Counter(launch.bound for launch in launches), set[_Native]()
        self._tables = []
        self._calls: list[Callable[[], None]] = []
        for is_native, run in groupby(launches, lambda launch: isinstance(launch.bound, _Native)):
            if is_native:
                self._tables.append(np.array([self._row(*launch) for launch in run], np.int64))
                self._calls.append(team.runner(self._tables[-1]))
            else:
                self._calls += [partial(bound, first, rows) for bound, first, rows in run]

    def __call__(self) -> None:
        for call in self._calls:
            call()

    def _row(self, native: _Native, first: int, rows: int) -> tuple[int, ...]:
        arguments = native.alone if self._uses[native] == 1 else native.in_loop[native in self._started]
        self._started.add(native)
        parts = max(1, min(self._team.threads, int(native.generated.cycles_per_row * rows / _CYCLES_PER_PART)))
        return native.generated.function.machine_code, arguments.address, first, rows, parts
