"""Reading text as a number, a time, a boolean or a choice. A ValueError says what it should have been."""

import math
import re
from collections.abc import Mapping
from typing import TypeVar

from dtrain.errors import suggestion

T = TypeVar("T")

_NUMBER = r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"

_REAL = re.compile(rf"{_NUMBER}|[-+]?inf(?:inity)?", re.IGNORECASE)
_INFINITY = re.compile(rf"{_NUMBER}#INF.*", re.IGNORECASE)
_CLOCK_TIME = re.compile(r"(?:([0-9]{1,6})-)?([0-9]{1,9}):([0-5]?[0-9]):([0-5]?[0-9])")
_BOOLEANS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False, "": False}


def to_real(text: str) -> float:
    if _REAL.fullmatch(text):
        return float(text)
    if _INFINITY.fullmatch(text):
        return -math.inf if text.startswith("-") else math.inf
    raise ValueError("a number")


def to_integer(text: str) -> int:
    if re.fullmatch(r"[-+]?[0-9]{1,20}", text):
        return int(text)
    if _REAL.fullmatch(text) and float(text).is_integer() and abs(float(text)) < 2**64:
        return int(float(text))
    raise ValueError("a whole number")


def to_count(text: str) -> int:
    count = to_integer(text)
    if count < 0:
        raise ValueError("a whole number of 0 or more")
    return count


def to_seconds(text: str) -> int:
    """A time as schedulers write it. `4:00` is refused: it is four minutes to Slurm and four hours to LSF."""
    clock = _CLOCK_TIME.fullmatch(text)
    if not clock:
        raise ValueError("a time as H:MM:SS or D-H:MM:SS")
    days, hours, minutes, seconds = (int(part or 0) for part in clock.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def to_boolean(text: str) -> bool:
    if text.lower() not in _BOOLEANS:
        raise ValueError("true or false")
    return _BOOLEANS[text.lower()]


def to_choice(text: str, choices: Mapping[str, T]) -> T:
    """What a word selects, in any letter case."""
    for spelling, value in choices.items():
        if spelling.lower() == text.lower():
            return value
    raise ValueError(f"one of {', '.join(filter(None, choices))}.{suggestion(text[:200], choices)}")
