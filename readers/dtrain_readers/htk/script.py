"""SCP files: lists of utterances, and where their frames are."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from dtrain.data import DtrainError, Location, input_path
from dtrain_readers.sections import NamedFile

_RANGE = re.compile(r"\[ *([0-9]{1,18}) *, *([0-9]{1,18}) *\]$")
_EXTENSION = re.compile(r"\.[^./\\]*$")


class Entry(NamedTuple):
    """An utterance: the frames from `first` to `last` of a file, both included; all if `last` is None."""

    key: str
    path: Path
    first: int
    last: int | None
    location: Location


def utterance_key(name: str) -> str:
    return _EXTENSION.sub("", name)


def read_script(file: NamedFile, prefix: str) -> Iterator[Entry]:
    written, path = "", Path()
    for line, location in file.lines():
        if not prefix:
            line = line.replace("...", str(file.path.parent), 1)
        first, last = 0, None
        if frames := _RANGE.search(line):
            line, first, last = line[: frames.start()], int(frames[1]), int(frames[2])
        name, equals, physical = line.partition("=")
        physical = physical.strip() if equals else name
        if not physical or physical.endswith("]") or (last is not None and last < first):
            raise DtrainError("expected path, name=path or name=path[first,last], with first up to last", location)
        if physical != written:
            written, path = physical, input_path(f"{prefix}/{physical}" if prefix else physical, location)
        yield Entry(utterance_key(name.strip()), path, first, last, location)
