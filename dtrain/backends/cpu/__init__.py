"""The tuned CPU backend: kernels generated through LLVM, replayed by one native call on a team of threads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from dtrain.backends.backend import Array, HostBackend, Launch
from dtrain.backends.cpu.fused import generate_fused
from dtrain.backends.cpu.kernel_function import Generated
from dtrain.backends.cpu.native import address_of
from dtrain.backends.cpu.quantizer import CpuQuantizer
from dtrain.backends.cpu.team import Team
from dtrain.backends.quantizer import Code, Quantizer
from dtrain.backends.reference.kernels import KERNELS
from dtrain.program.kernels import Fused, Kernel

# A generator returns None for a kernel that NumPy and its BLAS do better.
GENERATORS: dict[type, Callable[[Any, np.dtype[Any]], Generated | None]] = {Fused: generate_fused}
# Less work than this is not worth handing to another thread.
_CYCLES_PER_PART = 8000


@dataclass(frozen=True)
class _Native:
    address: int
    cycles_per_row: float
    operands: Sequence[Array]

    @cached_property
    def addresses(self) -> NDArray[np.int64]:
        return np.array([operand.ctypes.data for operand in self.operands], np.int64)

    @cached_property
    def addresses_at(self) -> int:
        return int(self.addresses.ctypes.data)


@cache
def _compiled(kernel: Kernel, dtype: np.dtype[Any]) -> tuple[int, float] | None:
    generated = GENERATORS[type(kernel)](kernel, dtype) if type(kernel) in GENERATORS else None
    return None if generated is None else (address_of(generated.function), generated.cycles_per_row)


class CpuBackend(HostBackend):
    def __init__(self, dtype: DTypeLike, threads: int) -> None:
        super().__init__(dtype)
        self._team = Team(threads)

    def bind(self, kernel: Kernel, operands: Sequence[Array]) -> _Native | Callable[[int, int], None]:
        compiled = _compiled(kernel, self.dtype)
        if compiled is None:
            return partial(KERNELS[type(kernel)], kernel, operands)
        return _Native(*compiled, operands)

    def quantizer(self, code: Code) -> Quantizer:
        return CpuQuantizer(code, self.dtype, self._team)

    def record(self, launches: Sequence[Launch]) -> Callable[[], None]:
        return _Recording(self._team, launches)


class _Recording:
    """Each run of native launches becomes one table, and so one call from Python."""

    def __init__(self, team: Team, launches: Sequence[Launch]) -> None:
        self._alive: list[object] = [team, launches]
        self._calls: list[Callable[[], None]] = []
        for is_native, run in groupby(launches, lambda launch: isinstance(launch.bound, _Native)):
            if is_native:
                table = np.array([_row(launch, team.threads) for launch in run], np.int64)
                self._alive.append(table)
                self._calls.append(team.runner(table))
            else:
                self._calls += [partial(*launch) for launch in run]

    def __call__(self) -> None:
        for call in self._calls:
            call()


def _row(launch: Launch, threads: int) -> tuple[int, ...]:
    native, first, rows = launch
    parts = max(1, min(threads, int(native.cycles_per_row * rows / _CYCLES_PER_PART)))
    return native.address, native.addresses_at, first, rows, parts
