"""A real-valued stream: utterances in feature files, and the context that is stacked around each frame."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dtrain.data import ArrayStore, Block, DtrainError, HostMemory, Integers, Stream, share_arrays
from dtrain_readers.htk.archive import Archive, Header, read_header
from dtrain_readers.htk.script import Entry, read_script
from dtrain_readers.sections import NamedFile, dimension

# Files of this size are read in place. Smaller ones are copied into one that the host's ranks share: a shuffled
# minibatch touches hundreds of them, and a process cannot keep that many open.
IN_PLACE_BYTES = 16 << 20
MAX_CONTEXT = 10_001

_OPEN_ARCHIVES = 256
_COPIED = -1


@dataclass(frozen=True)
class Script:
    file: NamedFile
    prefix: str

    def keys(self) -> list[str]:
        return [entry.key for entry in read_script(self.file, self.prefix)]


class Features:
    """`lengths` has the frames of each line of the SCP file."""

    def __init__(self, section: Block, memory: HostMemory) -> None:
        section.choice("type", {"real": None}, None)
        self.script = Script(NamedFile.of(section, "scpFile"), section.text("prefixPathInSCP", ""))
        self.expands = section.boolean("expandToUtterance", False)
        arrays, (self.width, headers) = share_arrays(memory, self._index)
        self._copied = arrays.get("frames")
        self._sources, self._firsts, self.lengths = arrays["utterances"].T
        self._archive = lru_cache(_OPEN_ARCHIVES)(lambda number: Archive(Header(*headers[number])))
        self._context = _context(section, self.width, self.script.file)
        if self.expands and len(self._context) > 1:
            raise section.error("a stream with expandToUtterance cannot have a context window")
        note = f"a context of {len(self._context)} frames of {self.width}" if len(self._context) > 1 else ""
        self.stream = Stream(section.name, self.width * len(self._context), note=note)

    def read(self, utterances: Integers, times: Integers) -> NDArray[np.float32]:
        frames = np.clip(times[:, None] + self._context, 0, self.lengths[utterances, None] - 1)
        frames += self._firsts[utterances, None]
        sources = self._sources[utterances]
        if len(sources) and (sources == sources[0]).all():
            return self._take(int(sources[0]), frames).reshape(len(frames), -1)
        values = np.empty((*frames.shape, self.width), np.float32)
        for source in np.unique(sources).tolist():
            rows = np.flatnonzero(sources == source)
            values[rows] = self._take(source, frames[rows])
        return values.reshape(len(frames), self.stream.dimension)

    def _take(self, source: int, frames: Integers) -> NDArray[np.float32]:
        if source != _COPIED:
            return self._archive(source).take(frames)
        assert self._copied is not None
        return self._copied.take(frames, axis=0)

    def _index(self, store: ArrayStore) -> Any:
        """Stores each utterance's source, first frame and length. Returns the frame's size and the sources."""
        in_place: list[Header] = []
        files: dict[Path, tuple[Header, int, int]] = {}
        utterances: list[int] = []
        model = None
        for entry in read_script(self.script.file, self.script.prefix):
            if entry.path not in files:
                header = read_header(entry.path, entry.location)
                model = model or header
                if (header.dimension, header.kind, header.period) != (model.dimension, model.kind, model.period):
                    message = f"the files of a stream must agree, but {header.describe()}, and {model.describe()}"
                    raise DtrainError(message, entry.location)
                if header.size >= IN_PLACE_BYTES:
                    files[entry.path] = header, len(in_place), 0
                    in_place.append(header)
                else:
                    files[entry.path] = header, _COPIED, store.count("frames")
                    store.append("frames", Archive(header).take(np.arange(header.frames)))
            header, source, offset = files[entry.path]
            utterances += source, offset + entry.first, self._length(entry, header)
        if model is None:
            raise self.script.file.error("the list has no utterances")
        store.append("utterances", np.array(utterances, np.int64).reshape(-1, 3))
        return model.dimension, in_place

    def _length(self, entry: Entry, header: Header) -> int:
        last = header.frames - 1 if entry.last is None else entry.last
        if last >= header.frames:
            problem = f"ends at frame {last}, but '{header.path}' has only {header.frames} frames, counted from 0"
        elif last < entry.first:
            problem = f"has no frames in '{header.path}'"
        elif self.expands and last > entry.first:
            problem = f"has {last + 1 - entry.first} frames, but expandToUtterance needs exactly one"
        else:
            return last + 1 - entry.first
        raise DtrainError(f"the utterance '{entry.key}' {problem}", entry.location)


def _context(section: Block, width: int, script: NamedFile) -> Integers:
    """The offsets of the frames that make up a sample."""
    size, window = dimension(section), section.counts("contextWindow", [1])
    found = f"the files of '{script.path}' have dimension {width}"
    if window == [1]:
        frames, rest = divmod(size, width)
        if rest or frames % 2 == 0:
            raise section.error(f"dim = {size} must be an odd multiple of the size of a frame, but {found}")
        left = right = frames // 2
    elif size != width:
        raise section.error(f"with a contextWindow, dim = {size} must be the size of one frame, but {found}")
    elif len(window) == 2:
        left, right = window
    elif len(window) == 1 and window[0] % 2:
        left = right = window[0] // 2
    else:
        raise section.require("contextWindow").error("this must be an odd number of frames, or left:right")
    if left + 1 + right > MAX_CONTEXT:
        raise section.error(f"a context may have at most {MAX_CONTEXT} frames, not {left + 1 + right}")
    return np.arange(-left, right + 1)
