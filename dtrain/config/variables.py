"""Replacing `$name$` with the value of a key."""

import re
from collections.abc import Callable
from dataclasses import replace

from dtrain.config.source import Source, Variable
from dtrain.errors import DtrainError, Location

MAX_LINE_LENGTH = 10_000_000

_VARIABLE = re.compile(r"""\$([A-Za-z_][^\s$,/<>?;':"\[\]{}\\|!@#%^&*()+=~`]*)\$""")

# Gives the substituted value of a name that is used at a location, or None to leave `$name$` standing.
LookUp = Callable[[str, Location], Source | None]


def substitute(source: Source, look_up: LookUp) -> Source:
    """The text with its variables replaced. Each line keeps its place, and records the variables that it took in."""
    if "$" not in source.text:
        return source
    return Source.join(_substitute_line(line, look_up) if "$" in line.text else line for line in source.split_lines())


def _substitute_line(line: Source, look_up: LookUp) -> Source:
    used: dict[Variable, None] = {}
    length = len(line.text)

    def value_of(match: re.Match[str]) -> str:
        nonlocal length
        value = look_up(match[1], line.location)
        if value is None:
            return match[0]
        if len(value.lines) > 1:
            raise DtrainError(f"{match[0]} spans several lines ({value.location}), so it cannot be used", line.location)
        length += len(value.text)
        if length > MAX_LINE_LENGTH:
            raise DtrainError(f"{match[0]} makes this line longer than {MAX_LINE_LENGTH} characters", line.location)
        used.update(dict.fromkeys([Variable(match[1], value.text, value.location), *value.lines[0].variables]))
        return value.text

    text = _VARIABLE.sub(value_of, line.text)
    return Source(text, (replace(line.lines[0], variables=tuple(used)),))
