"""A stream of labels: a state for each frame, from master label files."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dtrain.data import (
    ArrayStore,
    Block,
    Categories,
    DtrainError,
    HostMemory,
    Integers,
    Stream,
    StreamData,
    input_path,
    share_arrays,
)
from dtrain_readers.htk.features import Features
from dtrain_readers.sections import NamedFile, dimension, fields, holds

MISSING = -1


class Labels:
    """Once loaded, `lengths` has the labelled frames for each line of the SCP file, or MISSING."""

    def __init__(self, section: Block) -> None:
        section.choice("labelType" if "labelType" in section else "type", {"category": None}, None)
        self._section = section
        section.find("dim")
        self._count = dimension(section, "labelDim" if "labelDim" in section or "dim" not in section else "dim")
        self.file = NamedFile.of(section, "mlfFile" if holds(section, "mlfFile") else "mlfFileList")
        self._state_list = NamedFile.optional(section, "labelMappingFile")
        self._target_file = NamedFile.optional(section, "labelToTargetMappingFile")
        self.stream = Stream(section.name, dimension(section, "targetDim") if self._target_file else self._count)
        self.lengths: Integers = np.zeros(0, np.int64)
        self.first_key = ""

    def load(self, features: Features, memory: HostMemory) -> None:
        """Finds the labels for the utterances of `features`."""
        ids = _read_states(self._state_list) if self._state_list else {}
        self._targets = self._read_targets(self._target_file, list(ids)) if self._target_file else None
        arrays, self.first_key = share_arrays(memory, lambda store: self._store(features, ids, store))
        self._ids = arrays["ids"]
        self._firsts, self.lengths = arrays["utterances"].T

    def read(self, utterances: Integers, times: Integers) -> StreamData:
        ids = self._ids[self._firsts[utterances] + times]
        return Categories(ids) if self._targets is None else self._targets.take(ids, axis=0)

    def _store(self, features: Features, ids: dict[str, int], store: ArrayStore) -> str:
        from dtrain_readers.htk.mlf import States, read_entries
        from dtrain_readers.tokens import Lexicon

        states = States(self._count, self._state_list, Lexicon(ids))
        keys = features.script.keys()
        wanted = set(zip(keys, features.lengths.tolist(), strict=True))
        found: dict[str, tuple[int, int]] = {}
        store.append("ids", np.zeros(0, np.int32))
        for file in self._files():
            for entry in read_entries(file, states):
                if entry.key in found:
                    raise DtrainError(f"the utterance '{entry.key}' already has labels", entry.location)
                found[entry.key] = store.count("ids"), entry.frames
                if (entry.key, entry.frames) in wanted:
                    if self._targets is not None and entry.ids.max() >= len(self._targets):
                        raise DtrainError(f"the id {entry.ids.max()} has no target vector", entry.location)
                    store.append("ids", np.repeat(entry.ids, entry.durations))
        store.append("utterances", np.array([found.get(key, (0, MISSING)) for key in keys], np.int64))
        return next(iter(found), "")

    def _files(self) -> list[NamedFile]:
        if holds(self._section, "mlfFile"):
            return [self.file]
        return [NamedFile(input_path(line, location), location) for line, location in self.file.lines()]

    def _read_targets(self, file: NamedFile, states: list[str]) -> NDArray[Any]:
        targets: list[bytes] = []
        for line, location in file.lines():
            name, *parts = fields(line)
            digits = "".join(parts)
            if len(digits) != self.stream.dimension or digits.strip("01"):
                raise DtrainError(f"expected a state and targetDim = {self.stream.dimension} digits 0 or 1", location)
            if states and states[len(targets) : len(targets) + 1] != [name]:
                raise DtrainError(f"'{name}' is not entry {len(targets) + 1} of the state list", location)
            targets.append(digits.encode())
        return np.frombuffer(b"".join(targets), np.uint8).reshape(-1, self.stream.dimension) - np.uint8(ord("0"))


def _read_states(file: NamedFile) -> dict[str, int]:
    ids: dict[str, int] = {}
    for name, location in file.lines():
        if name in ids:
            raise DtrainError(f"the state '{name}' is listed twice", location)
        ids[name] = len(ids)
    return ids
