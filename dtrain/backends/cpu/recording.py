"""Generated kernels tied to their memory, and lists of launches turned into tables for a team."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import groupby

from dtrain.backends.backend import Array, Launch
from dtrain.backends.cpu.kernel_function import Arguments, Generated
from dtrain.backends.cpu.team import Row, Team

# Less work than this is not worth handing to another thread.
_CYCLES_PER_PART = 8000


class Native:
    """Machine code with its memory."""

    def __init__(self, generated: Generated, operands: Sequence[Array], zeros: Callable[[int], Array]) -> None:
        self.generated, self._operands, self._zeros = generated, operands, zeros

    @cached_property
    def alone(self) -> Arguments:
        return Arguments(self._operands, self.generated.constants)

    @cached_property
    def in_loop(self) -> tuple[Arguments, Arguments]:
        """For the first step of a loop, and for the others."""
        if not self.generated.kept_elements:
            return self.alone, self.alone
        arguments = partial(
            Arguments, self._operands, self.generated.constants, self._zeros(self.generated.kept_elements)
        )
        return arguments(is_repeat=False), arguments(is_repeat=True)


class Recording:
    """Each run of native launches becomes one table, and so one call from Python."""

    def __init__(self, team: Team, launches: Sequence[Launch]) -> None:
        self._team, self._launches = team, launches
        self._uses, self._started = Counter(launch.bound for launch in launches), set[Native]()
        # Shares must not move within a loop, whose steps use what the first one packed.
        self._calls: list[Callable[[], None]] = [team.balance] if team.threads > 1 else []
        for is_native, run in groupby(launches, lambda launch: isinstance(launch.bound, Native)):
            if is_native:
                self._calls.append(team.runner([self._row(*launch) for launch in run]))
            else:
                self._calls += [partial(bound, first, rows) for bound, first, rows in run]

    def __call__(self) -> None:
        for call in self._calls:
            call()

    def _row(self, native: Native, first: int, rows: int) -> Row:
        arguments = native.alone if self._uses[native] == 1 else native.in_loop[native in self._started]
        self._started.add(native)
        generated = native.generated
        parts = max(1, min(self._team.threads, int(generated.cycles_per_row * rows / _CYCLES_PER_PART)))
        return Row(generated.function.machine_code, arguments.address, first, rows, parts, generated.needs_even_shares)
