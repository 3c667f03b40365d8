"""Models that exist only in memory, so that a job can be followed through without writing anything."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

# What a model file would hold: its arrays, and its document as JSON.
Draft = tuple[dict[str, NDArray[Any]], str]


class Drafts:
    """The models that have been saved, by their real paths."""

    def __init__(self) -> None:
        self._models: dict[str, Draft] = {}
        self._epochs: dict[str, int] = {}

    def keep(self, path: Path, draft: Draft) -> None:
        self._models[os.path.realpath(path)] = draft

    def number(self, path: Path, epochs: int) -> None:
        """Lets a model also stand for the numbered ones that a training of so many epochs leaves."""
        self._epochs[os.path.realpath(path)] = epochs

    def newest_epoch(self, path: Path) -> int | None:
        """The highest N for which a model was saved as `path`.N, as edits do for a training to start from."""
        suffixes = (name.removeprefix(f"{os.path.realpath(path)}.") for name in self._models)
        return max((int(suffix) for suffix in suffixes if suffix.isdecimal()), default=None)

    def find(self, path: Path) -> Draft | None:
        name = os.path.realpath(path)
        stem, _, epoch = name.rpartition(".")
        is_numbered = epoch.isdecimal() and int(epoch) < self._epochs.get(stem, 0)
        return self._models.get(name) or (self._models.get(stem) if is_numbered else None)


# Scripts load and save models from deep within MEL and BrainScript, so this is not passed down as an argument.
_open_drafts: ContextVar[Drafts | None] = ContextVar("drafts", default=None)


@contextmanager
def drafting() -> Iterator[Drafts]:
    """Within this, models are saved to memory and sought there first, and dumps are not written."""
    token = _open_drafts.set(drafts := Drafts())
    try:
        yield drafts
    finally:
        _open_drafts.reset(token)


def open_drafts() -> Drafts | None:
    return _open_drafts.get()


def find_draft(path: Path) -> Draft | None:
    drafts = open_drafts()
    return drafts.find(path) if drafts else None


def model_exists(path: Path) -> bool:
    return find_draft(path) is not None or path.exists()
