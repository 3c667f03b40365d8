"""The job's log: where it goes, what each rank writes there, and how its lines look."""

import logging
import os
import sys
import time
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Self, TextIO

from dtrain.config import Block
from dtrain.monitoring.terminal import StatusLine

_LOGGERS = ("dtrain", "dtrain_readers")


class JobLog(logging.Handler):
    """While entered, this takes all that dtrain logs. Lines are held back until the job has said where they go.

    Only rank 0 speaks, except that a rank with a log file of its own puts its warnings there.
    """

    def __init__(self) -> None:
        super().__init__()
        self.rank = 0
        self.trace_level = 0
        self.timestamping = False
        self.status_line = StatusLine()
        self._console: TextIO = sys.stderr
        self._file: TextIO | None = None
        self._held: list[logging.LogRecord] | None = []
        self._before: list[tuple[logging.Logger, int, bool]] = []

    def __enter__(self) -> Self:
        for logger in map(logging.getLogger, _LOGGERS):
            self._before.append((logger, logger.level, logger.propagate))
            logger.addHandler(self)
            logger.setLevel(logging.INFO)
            logger.propagate = False
        return self

    def __exit__(self, *exception: object) -> None:
        self._release()
        while self._before:
            logger, level, propagate = self._before.pop()
            logger.propagate = propagate
            logger.setLevel(level)
            logger.removeHandler(self)
        if self._file:
            with suppress(OSError):
                self._file.close()
        self.close()

    def read_settings(self, top: Block) -> str:
        """Reads the top-level keys of the log, and gives the value of `stderr`."""
        self.trace_level = top.integer("traceLevel", 0)
        self.timestamping = top.boolean("timestamping", False)
        return top.text("stderr", "")

    def configure(self, top: Block, commands: Sequence[str], *, parallel: bool) -> None:
        """Reads the settings, and opens the log's file without yet touching what is in it."""
        target = self.read_settings(top)
        if target == "-":
            self._console = sys.stdout
        elif target:
            stem = str(top.output_path("stderr")) + ("/" if target.endswith(("/", "\\")) else "")
            try:
                self._file = self._open(stem, commands, parallel)
            except OSError as error:
                raise top.require("stderr").error(f"cannot write the log: {error.strerror}") from error

    def start(self, *, resumes: bool) -> None:
        """Empties the log file, unless the job goes on from an earlier run, and lets the lines through."""
        if self._file and os.fstat(self._file.fileno()).st_size:
            if resumes:
                self._write(f"\n===== Restarted at {time.strftime('%Y/%m/%d %H:%M:%S')} =====\n", self._file)
            else:
                self._file.truncate(0)
        self._release()

    def show_failure(self, text: str) -> None:
        """Writes to the log, whichever rank this is, and to the console too if the log is a file."""
        self._release()
        for stream in filter(None, (self._file, self._console)):
            self._write(text, stream)

    def emit(self, record: logging.LogRecord) -> None:
        is_warning = record.levelno >= logging.WARNING
        if self._held is not None:
            self._held.append(record)
        elif self.rank == 0 or (self._file and is_warning):
            self._write(("WARNING: " if is_warning else "") + record.getMessage(), self._file or self._console)

    def _release(self) -> None:
        held, self._held = self._held, None
        for record in held or ():
            self.emit(record)

    def _write(self, text: str, stream: TextIO) -> None:
        stamp = time.strftime("%m/%d/%Y %H:%M:%S: ") if self.timestamping else ""
        lines = "".join(f"{stamp}{line}\n" if line else "\n" for line in text.split("\n"))
        encoding = stream.encoding or "utf-8"
        making_room = self.status_line.lifted() if stream is self._console else nullcontext()
        with making_room, suppress(OSError):  # a full disk or a closed terminal must not cost the model
            stream.write(lines.encode(encoding, "backslashreplace").decode(encoding))
            stream.flush()

    def _open(self, stem: str, commands: Sequence[str], parallel: bool) -> TextIO:
        """CNTK 1.1 put the commands into the name. That name is used where it must be, and is otherwise a link."""
        long_name = Path(f"{stem}_{'_'.join(commands)}.log" + (f"rank{self.rank}" if parallel else ""))
        long_name.parent.mkdir(parents=True, exist_ok=True)
        if self.timestamping or os.path.isdir(stem):
            if long_name.is_symlink():
                long_name.unlink()
            return long_name.open("a", encoding="utf-8")
        if os.path.exists(stem) and not os.path.isfile(stem):  # such as /dev/null, which all ranks can share
            return Path(stem).open("a", encoding="utf-8")
        path = Path(f"{stem}.rank{self.rank}" if self.rank else stem)
        with suppress(OSError):  # not every file system has links
            long_name.unlink(missing_ok=True)
            long_name.symlink_to(path.name)
        return path.open("a", encoding="utf-8")
