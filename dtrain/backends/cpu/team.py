"""Running a table of launches in native code, on a team of threads.

The calling thread walks the table. For a launch with several parts it posts the row in each helper's mailbox, does
the first part itself and waits. A helper polls its mailbox for a while, and then sleeps on a pipe.
"""

import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dtrain.backends.cpu.assembler import INTEGER, POINTER, VOID, Function, Symbol, Type, Variable
from dtrain.backends.cpu.kernel_function import SCRATCH_BYTES
from dtrain.backends.cpu.native import callable_of, processor_features

# A row of a table: the kernel's address, that of its operands' addresses, the first row, the rows, and the parts.
LAUNCH_FIELDS = 5
_PARTS = 4
# A mailbox: the launch to do (0 when idle), whether its helper sleeps, the ends of its pipe, and its scratch memory.
_WORK, _ASLEEP, _READ_END, _WRITE_END, _SCRATCH = range(5)
_MAILBOX_FIELDS = 16  # two cache lines, so that no mailbox is fetched along with another
_QUIT = -1
_BUSY_POLLS, _POLLS_BEFORE_SLEEP = 2000, 4000
_INT = Type("i32")


class Team:
    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._scratch = np.empty(threads * SCRATCH_BYTES + 4096, np.uint8)
        self._mailboxes = np.zeros((threads, _MAILBOX_FIELDS), np.int64)
        self._mailboxes[:, _SCRATCH] = -(-self._scratch.ctypes.data // 4096) * 4096 + np.arange(threads) * SCRATCH_BYTES
        helpers = []
        for part, mailbox in enumerate(self._mailboxes[1:], 1):
            mailbox[[_READ_END, _WRITE_END]] = os.pipe()
            helpers.append(threading.Thread(target=_helper(), args=(mailbox.ctypes.data, part), daemon=True))
            helpers[-1].start()
        weakref.finalize(self, _dismiss, self._mailboxes, helpers)

    def runner(self, table: NDArray[np.int64]) -> Callable[[], None]:
        """A function that runs the table. The caller keeps the team, the table and all it points to alive."""
        return partial(_leader(), table.ctypes.data, len(table), self._mailboxes.ctypes.data)


def _dismiss(mailboxes: NDArray[Any], helpers: list[threading.Thread]) -> None:
    for mailbox, helper in zip(mailboxes[1:], helpers, strict=True):
        mailbox[_WORK] = _QUIT
        os.write(mailbox[_WRITE_END], b"\0")
        helper.join()
        os.close(mailbox[_READ_END])
        os.close(mailbox[_WRITE_END])


def _read(function: Function, mailbox: Symbol, field: int) -> Symbol:
    return function.emit(INTEGER, f"load atomic i64, {function.address(mailbox, field, 'i64')} seq_cst, align 8")


def _swap(function: Function, mailbox: Symbol, field: int, new: Symbol | int) -> Symbol:
    return function.emit(
        INTEGER, f"atomicrmw xchg {function.address(mailbox, field, 'i64')}, {function.integer(new)} seq_cst"
    )


def _through_pipe(function: Function, verb: str, mailbox: Symbol, end: int) -> None:
    descriptor = function.load(mailbox, end, "i64").converted("i32")
    function.call(verb, INTEGER, descriptor, function.allocate(Type("i8")), function.integer(1))


def _launch(function: Function, launch: Symbol, part: Symbol | int, mailbox: Symbol) -> None:
    kernel, operands = (function.load(launch, field, "ptr") for field in range(2))
    first, rows, parts = (function.load(launch, field, "i64") for field in range(2, LAUNCH_FIELDS))
    arguments = operands, first, rows, function.integer(part), parts, function.load(mailbox, _SCRATCH, "ptr")
    function.emit(VOID, f"call void {kernel.text}({', '.join(map(str, arguments))})")


def _pause(function: Function, polls: Variable) -> None:
    """After a short while, let any thread that shares this core run."""
    polls.value += 1
    if "sse2" in processor_features():
        function.call("llvm.x86.sse2.pause", VOID)
    with function.when(polls.value > _BUSY_POLLS):
        function.call("sched_yield", _INT)


@contextmanager
def _denormals_flushed(function: Function) -> Iterator[None]:
    """Decaying momentum is full of denormal numbers, which x86 processors are very slow to compute with."""
    if "sse2" not in processor_features():
        yield
        return
    before, during = function.allocate(_INT), function.allocate(_INT)
    function.call("llvm.x86.sse.stmxcsr", VOID, before)
    function.store(during, 0, function.load(before, 0, "i32") | 0x8040)
    function.call("llvm.x86.sse.ldmxcsr", VOID, during)
    yield
    function.call("llvm.x86.sse.ldmxcsr", VOID, before)


@cache
def _leader() -> Callable[..., None]:
    function = Function(POINTER, INTEGER, POINTER)
    table, length, mailboxes = function.arguments
    with _denormals_flushed(function), function.loop(0, length) as number:
        launch = function.address(table, number * LAUNCH_FIELDS, "i64")
        parts = function.load(launch, _PARTS, "i64")
        with function.loop(1, parts) as part:
            mailbox = function.address(mailboxes, part * _MAILBOX_FIELDS, "i64")
            _swap(function, mailbox, _WORK, function.emit(INTEGER, f"ptrtoint {launch} to i64"))
            with function.when(_swap(function, mailbox, _ASLEEP, 0) > 0):
                _through_pipe(function, "write", mailbox, _WRITE_END)
        _launch(function, launch, 0, mailboxes)
        with function.loop(1, parts) as part:
            mailbox, polls = function.address(mailboxes, part * _MAILBOX_FIELDS, "i64"), Variable(function.integer(0))
            with function.forever() as done:
                function.leave_unless(_read(function, mailbox, _WORK) > 0, done)
                _pause(function, polls)
    return callable_of(function)


@cache
def _helper() -> Callable[..., None]:
    function = Function(POINTER, INTEGER)
    mailbox, part = function.arguments
    polls = Variable(function.integer(0))
    with _denormals_flushed(function), function.forever() as dismissed:
        work = _read(function, mailbox, _WORK)
        function.leave_unless(work > _QUIT, dismissed)
        with function.when(work > 0):
            _launch(function, function.emit(POINTER, f"inttoptr {work} to ptr"), part, mailbox)
            _swap(function, mailbox, _WORK, 0)
            polls.value = function.integer(0)
        _pause(function, polls)
        with function.when(polls.value > _POLLS_BEFORE_SLEEP):
            _swap(function, mailbox, _ASLEEP, 1)
            # Work posted before the flag was up sends no byte. A byte that comes all the same is a harmless wake-up.
            with function.when(_read(function, mailbox, _WORK).equals(0)):
                _through_pipe(function, "read", mailbox, _READ_END)
            polls.value = function.integer(0)
    return callable_of(function)
