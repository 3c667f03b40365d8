"""The last line of the user's terminal, and finding out whether there is one behind a launcher's pipes."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import dropwhile, takewhile
from pathlib import Path

_ERASE = "\r\x1b[K"
_USUAL_WIDTH = 80
_LAUNCHERS = ("hydra_pmi_proxy", "mpiexec", "mpirun", "orterun", "prterun")
# Parts of the options by which a launcher labels the ranks' output or sends it to files.
_REWRITING_OPTIONS = ("prepend", "errfile", "output", "merge-stderr", "xml")


class StatusLine:
    """A line on standard error that is drawn over and over. It never hides the cursor, which a kill would leave so."""

    def __init__(self) -> None:
        self.stream = sys.stderr
        self._text = ""

    def is_watched(self) -> bool:
        """Whether the stream ends on a terminal that can redraw a line."""
        return os.environ.get("TERM") != "dumb" and self._columns() is not None

    def width(self) -> int:
        return self._columns() or _USUAL_WIDTH

    def show(self, text: str) -> None:
        """The text must fit the width. An empty one removes the line."""
        if text or self._text:
            self._text = text
            self._write(_ERASE + text)

    @contextmanager
    def lifted(self) -> Iterator[None]:
        """Whole lines that are written within this block come to stand above the status."""
        text = self._text
        self.show("")
        yield
        self.show(text)

    def _write(self, text: str) -> None:
        with suppress(OSError):  # a closed terminal must not cost the model
            self.stream.write(text)
            self.stream.flush()

    def _columns(self) -> int | None:
        with suppress(OSError, ValueError):
            if self.stream.isatty():
                return os.get_terminal_size(self.stream.fileno()).columns
            if self._relayed_to:
                descriptor = os.open(self._relayed_to, os.O_WRONLY | os.O_NOCTTY | os.O_NONBLOCK)
                try:
                    return os.get_terminal_size(descriptor).columns
                finally:
                    os.close(descriptor)
        return None

    @cached_property
    def _relayed_to(self) -> Path | None:
        """The terminal to which a launcher on this host copies the stream unchanged, as far as /proc tells.

        A rank's own streams say nothing: they are pipes at a terminal, and Open MPI makes standard output a
        pseudo-terminal in a batch job. The line still goes through the launcher, to keep its order with the log.
        """
        pipe = os.fstat(self.stream.fileno())
        launchers = list(takewhile(_is_launcher, dropwhile(lambda process: not _is_launcher(process), _ancestors())))
        if not launchers or not _has_open(launchers[0], f"pipe:[{pipe.st_ino}]") or _rewrites_output(launchers[-1]):
            return None
        target = (launchers[-1] / "fd/2").readlink()
        return target if str(target).startswith(("/dev/pts/", "/dev/tty")) else None


def _ancestors() -> Iterator[Path]:
    number = os.getppid()
    while number:
        yield (process := Path(f"/proc/{number}"))
        number = int((process / "stat").read_bytes().rpartition(b")")[2].split()[1])


def _is_launcher(process: Path) -> bool:
    return (process / "comm").read_text(errors="replace").startswith(_LAUNCHERS)


def _has_open(process: Path, target: str) -> bool:
    for link in (process / "fd").iterdir():
        with suppress(FileNotFoundError):
            if os.readlink(link) == target:
                return True
    return False


def _rewrites_output(launcher: Path) -> bool:
    options = [word for word in (launcher / "cmdline").read_text(errors="replace").split("\0") if word.startswith("-")]
    return "-l" in options or any(part in option for option in options for part in _REWRITING_OPTIONS)
