"""A job's settings as a program gives them: files, text and dicts, each overriding those before it."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from dtrain.config import Block, Source, load_arguments
from dtrain.errors import DtrainError, Location

Settings = str | os.PathLike[str] | Mapping[str, Any]

_KEY = re.compile(r"[^\W\d][\w.]*")
# These act only as arguments of their own.
_SPECIAL_KEYS = ("currentdirectory", "configfile")


def is_path(settings: object) -> bool:
    """Text always holds a `=`. So may the name of a file, as in `lr=0.1/model.dnn`."""
    if isinstance(settings, str):
        return "=" not in settings or os.path.isfile(settings)
    return isinstance(settings, os.PathLike)


def load_settings(settings: Sequence[Settings]) -> Block:
    """The top level. `currentDirectory` changes the working directory, which the caller has to restore."""
    return load_arguments(
        [argument for number, item in enumerate(settings, 1) for argument in _arguments(item, number)]
    )


def _arguments(item: Settings, number: int) -> Iterator[str | Path | Source]:
    if isinstance(item, Mapping):
        special = {key: value for key, value in item.items() if str(key).lower() in _SPECIAL_KEYS}
        yield from (f"{key}={value}" for key, value in special.items())
        pairs = _pairs({key: value for key, value in item.items() if key not in special})
        yield Source.from_text(pairs, Location(f"argument {number}"))
    elif is_path(item):
        yield Path(item)
    elif isinstance(item, str):
        yield Source.from_text(item, Location(f"argument {number}", 1)) if "\n" in item else item
    else:
        raise TypeError(f"settings are a path, text or a dict, not {type(item).__name__}")


def _pairs(block: Mapping[str, Any]) -> str:
    for key in block:
        if not (isinstance(key, str) and _KEY.fullmatch(key)):
            raise DtrainError(f"{key!r} cannot be the key of a setting")
    return "\n".join(f"{key} = {_value(key, value)}" for key, value in block.items())


def _value(key: str, value: object) -> str:
    if isinstance(value, Mapping):
        return f"[\n{_pairs(value)}\n]"
    if isinstance(value, list | tuple | range) or (isinstance(value, np.ndarray) and value.ndim == 1):
        return ":".join(_element(key, element) for element in value) or '""'
    if isinstance(value, str) and value.lstrip().startswith(("[", "{", "(")):
        return value.strip()  # a block in one of the job's languages
    return "default" if value is None else _element(key, value)


def _element(key: str, value: object) -> str:
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, Real):
        return str(value)
    if not isinstance(value, str | os.PathLike):
        raise DtrainError(f"the setting '{key}' cannot be a value of type {type(value).__name__}")
    if re.search('["“”\n]', text := os.fspath(value)):
        raise DtrainError(f"the setting '{key}' holds a double quote or a line break, which only a block in [ ] may")
    return f'"{text}"'
