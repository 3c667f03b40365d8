"""Saving and stopping in mid-epoch on purpose: signals, the time limit, and the exception that ends the job."""

import math
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from dtrain.config import Block, Setting
from dtrain.config.ranges import read_non_negative
from dtrain.config.scalars import to_seconds
from dtrain.parallel import Request

_LONGEST_MARGIN = 60.0  # seconds


class Stopped(Exception):
    """Raised on all ranks at once, when the work so far is saved and the same command will go on from there."""

    status = 75  # EX_TEMPFAIL, which schedulers can be told to requeue


class Abandoned(Stopped):
    """A stop while there is nothing to save. The other ranks may be busy for long, so they must be ended."""


class _Interruption(BaseException):
    """Like KeyboardInterrupt it can arise anywhere, so it must get past `except Exception`."""


class Alarms:
    """Knows when this rank wants a checkpoint or a stop.

    `period` is the seconds between checkpoints, and `limit` those that the job may take from `started`, a
    `time.time()`. The stop comes early by a margin, and by twice the longest time that saving has taken.
    """

    def __init__(self, period: float = math.inf, limit: float = math.inf, started: float | None = None) -> None:
        elapsed = 0.0 if started is None else time.time() - started
        self._period = period
        self._deadline = time.monotonic() - elapsed + limit - min(_LONGEST_MARGIN, limit / 10)
        self._stop_at = self._deadline
        self._save_at = time.monotonic() + period
        self._signal: signal.Signals | None = None
        self._has_saved = False
        self._interrupts = False

    @classmethod
    def read(cls, block: Block, started: float) -> "Alarms":
        period = read_non_negative(block, "checkpointEverySeconds", 600) or math.inf
        setting = block.find("maxWallTime")
        limit = _read_duration(setting) if setting and setting.text() else _scheduler_limit(started)
        return cls(period, limit, started)

    def request(self) -> Request:
        now = time.monotonic()
        if self._signal is not None or now >= self._stop_at:
            return Request.STOP
        return Request.CHECKPOINT if now >= self._save_at else Request.NONE

    def request_in_trial(self) -> Request:
        """A search starts over after a stop, so the time limit ends one only in a run that has got somewhere."""
        stops = self._signal is not None or (self._has_saved and self.request() is Request.STOP)
        return Request.STOP if stops else Request.NONE

    def reason(self) -> str | None:
        """Why this rank wants to stop, if it does."""
        if self._signal is not None:
            return f"on {self._signal.name}"
        return "before the time limit" if self.request() is Request.STOP else None

    @contextmanager
    def saving(self) -> Iterator[None]:
        began = time.monotonic()
        yield
        now = time.monotonic()
        self._has_saved, self._save_at = True, now + self._period
        self._stop_at = min(self._stop_at, self._deadline - 2 * (now - began))

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        """Take SIGUSR1 and SIGTERM as requests to stop. Python lets only the main thread do that."""
        caught = [signal.SIGUSR1, signal.SIGTERM] if threading.current_thread() is threading.main_thread() else []
        handlers = {number: signal.signal(number, self._note_signal) for number in caught}
        try:
            yield
        finally:
            for number, handler in handlers.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """Around long work that cannot be saved: a signal then raises Abandoned at once."""
        try:
            try:
                self._interrupts = True
                if self._signal is not None:
                    raise _Interruption
                yield
            finally:
                self._interrupts = False
        except _Interruption:
            raise Abandoned(
                f"Stopped {self.reason()}, with nothing new to save; run the job again, with makeMode on, to go on."
            ) from None

    def _note_signal(self, number: int, frame: FrameType | None) -> None:
        self._signal = signal.Signals(number)
        if self._interrupts:
            self._interrupts = False
            raise _Interruption


def _read_duration(setting: Setting) -> float:
    try:
        seconds = to_seconds(setting.text()) if ":" in setting.text() else setting.real()
    except ValueError:
        raise setting.error("write the time limit in seconds, as HH:MM:SS or as DAYS-HH:MM:SS") from None
    if not seconds >= 0:
        raise setting.error("a time limit cannot be negative")
    return seconds or math.inf


def _scheduler_limit(started: float) -> float:
    end = os.environ.get("SLURM_JOB_END_TIME", "")
    return int(end) - started if end.isdecimal() and int(end) > started else math.inf
