"""Text that remembers the file and line of each of its lines, and the removal of comments."""

import re
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from dtrain.errors import DtrainError, Location
from dtrain.files import read_text

# What to tidy in a line. Plain strings are matched only so that nothing inside them is.
_UNTIDY = re.compile(
    r"""(?<=[=(,:]) (?P<lead>\s*) ["“”] (?P<quoted>[^"“”]*) ["“”] (?=\s*(?:$|[;,:*)\]}\#]|\w+\s*=))
      | "[^"]*"
      | (?P<comment>(?<![^\s"”)\]}])\#.*)
      | (?P<blank>\xa0)""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Variable:
    """A `$name$` that was substituted, and where its value was set."""

    name: str
    value: str
    location: Location


@dataclass(frozen=True)
class Line:
    """Where one line came from, and what has been done to it."""

    location: Location
    commented: bool = False
    variables: tuple[Variable, ...] = ()


@dataclass(frozen=True)
class Source:
    """Text without comments, and one `Line` for each of its lines."""

    text: str
    lines: tuple[Line, ...]

    @staticmethod
    def read(path: Path, named_at: Location | None = None) -> "Source":
        return Source.from_text(read_text(path, named_at), Location(str(path), 1))

    @staticmethod
    def from_text(text: str, start: Location) -> "Source":
        """Tidies `text`, whose first line is at `start`. If `start` has no line number, no line gets one."""
        texts, lines = [], []
        for index, line in enumerate(text.replace("\r\n", "\n").split("\n")):
            tidy, commented = _tidy(line.removeprefix("\ufeff"))
            texts.append(tidy)
            lines.append(Line(start if start.line is None else Location(start.file, start.line + index), commented))
        return Source("\n".join(texts), tuple(lines))

    @staticmethod
    def join(parts: Iterable["Source"]) -> "Source":
        """The parts, each starting on a new line."""
        parts = list(parts)
        return Source("\n".join(part.text for part in parts), tuple(line for part in parts for line in part.lines))

    @property
    def location(self) -> Location:
        return self.lines[0].location

    def split_lines(self) -> list["Source"]:
        return [Source(text, (line,)) for text, line in zip(self.text.split("\n"), self.lines, strict=True)]

    def line_at(self, offset: int) -> Line:
        return self.lines[self._line_index(offset)]

    def location_at(self, offset: int) -> Location:
        return self.line_at(offset).location

    def error(self, message: str, offset: int = 0) -> DtrainError:
        return DtrainError(message, self.location_at(offset))

    def slice(self, start: int, end: int) -> "Source":
        return Source(self.text[start:end], self.lines[self._line_index(start) : self._line_index(end) + 1])

    def strip(self) -> "Source":
        end = len(self.text.rstrip())
        return self.slice(min(end, len(self.text) - len(self.text.lstrip())), end)

    def _line_index(self, offset: int) -> int:
        return bisect_right(self._line_starts, offset)

    @cached_property
    def _line_starts(self) -> list[int]:
        return [match.end() for match in re.finditer("\n", self.text)]


def _tidy(line: str) -> tuple[str, bool]:
    """The line without its comment and with a web page's quotes and blanks made plain; and whether it had a comment."""
    commented = False

    def replace(match: re.Match[str]) -> str:
        nonlocal commented
        match match.lastgroup:
            case "quoted":
                return f'{" " * len(match["lead"])}"{match["quoted"]}"'
            case "blank":
                return " "
            case "comment":
                commented = True
                return ""
        return match[0]

    tidy = _UNTIDY.sub(replace, line)
    return tidy, commented
