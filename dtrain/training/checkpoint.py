"""What a checkpoint holds, how the ranks' parts come together, and its file."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from dtrain.data import map_file, scratch_file
from dtrain.errors import DtrainError, Location
from dtrain.formats.tensors import read_tensors, write_tensors
from dtrain.parallel import Communicator
from dtrain.parallel.strategy import SavedState, State
from dtrain.training.progress import Progress

_FORMAT = "dtrain checkpoint"
_VERSION = 1
_CHANNEL = 99


@dataclass
class RankState:
    """One rank's part: groups of arrays, and plain JSON data. Ranks above 0 leave out what equals rank 0's."""

    groups: dict[str, State] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)

    def __or__(self, other: "RankState") -> "RankState":
        return RankState(self.groups | other.groups, self.facts | other.facts)

    def only(self, groups: Collection[str], facts: Collection[str]) -> "RankState":
        return RankState(
            {name: arrays for name, arrays in self.groups.items() if name in groups},
            {name: fact for name, fact in self.facts.items() if name in facts},
        )

    def group(self, name: str) -> State:
        return self.groups.get(name, {})

    def flat(self) -> State:
        return {f"{group}/{name}": array for group, arrays in self.groups.items() for name, array in arrays.items()}

    @classmethod
    def from_flat(cls, arrays: SavedState, facts: Mapping[str, Any]) -> "RankState":
        state = cls({}, dict(facts))
        for key, array in arrays.items():
            group, _, name = key.partition("/")
            state.groups.setdefault(group, {})[name] = array
        return state


@dataclass(frozen=True)
class Checkpoint:
    """One from mid-epoch goes on from a model file, and lists in `continues` the fingerprints that this may have."""

    progress: Progress
    ranks: list[RankState]
    continues: list[int] = field(default_factory=list)

    @property
    def is_mid_epoch(self) -> bool:
        return bool(self.continues)


def gather_states(communicator: Communicator, own: RankState) -> list[RankState]:
    """The states of all ranks on rank 0, and none on the others."""
    arrays = {name: np.asarray(array, order="C") for name, array in own.flat().items()}
    contents = [[name, array.dtype.str, array.shape] for name, array in arrays.items()]
    described = communicator.gather_all([own.facts, contents])
    if communicator.rank:
        for array in arrays.values():
            communicator.start_exchange({0: array.reshape(-1)}, {}, _CHANNEL).wait()
        return []
    return [own, *_receive_states(communicator, described[1:])] if communicator.size > 1 else [own]


def _receive_states(communicator: Communicator, described: list[Any]) -> Iterator[RankState]:
    """The arrays wait in a scratch file, since those of many ranks together may not fit in memory."""
    places = {}
    with scratch_file() as file:
        for rank, (_, contents) in enumerate(described, 1):
            for name, dtype, shape in contents:
                array, places[rank, name] = np.empty(math.prod(shape), dtype), file.tell()
                communicator.start_exchange({}, {rank: array}, _CHANNEL).wait()
                file.write(array.data)
        memory = map_file(file)
    for rank, (facts, contents) in enumerate(described, 1):
        arrays = {name: np.ndarray(shape, dtype, memory, places[rank, name]) for name, dtype, shape in contents}
        yield RankState.from_flat(arrays, facts)


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    arrays = {
        f"{rank}/{name}": array for rank, state in enumerate(checkpoint.ranks) for name, array in state.flat().items()
    }
    document = {
        "format": _FORMAT,
        "version": _VERSION,
        "progress": asdict(checkpoint.progress),
        "continues": checkpoint.continues,
        "ranks": [state.facts for state in checkpoint.ranks],
    }
    write_tensors(path, arrays, document)


def read_checkpoint(path: Path) -> Checkpoint:
    arrays, document = read_tensors(path, mapped=True)
    if not isinstance(document, dict) or document.get("format") != _FORMAT:
        raise DtrainError("this is not a checkpoint", Location(str(path)))
    if document["version"] > _VERSION:
        raise DtrainError(f"a checkpoint of version {document['version']} needs a newer dtrain", Location(str(path)))
    by_rank: list[State] = [{} for _ in document["ranks"]]
    for key, array in arrays.items():
        rank, _, name = key.partition("/")
        by_rank[int(rank)][name] = array
    ranks = [RankState.from_flat(*parts) for parts in zip(by_rank, document["ranks"], strict=True)]
    return Checkpoint(Progress(**document["progress"]), ranks, document["continues"])
