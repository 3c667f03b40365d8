"""The reader itself: it pairs the streams' utterances and chooses a planner."""

import logging
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from dtrain.data import (
    Block,
    Epoch,
    Integers,
    Minibatch,
    Planner,
    Purpose,
    Reader,
    ReaderContext,
    StreamData,
    plan_minibatches,
    running_total,
)
from dtrain_readers.htk.features import Features
from dtrain_readers.htk.labels import MISSING, Labels
from dtrain_readers.htk.planners import plan_full_frames, plan_single_utterances
from dtrain_readers.lanes import plan_pieces, plan_utterances
from dtrain_readers.sections import count_lanes, holds

log = logging.getLogger(__name__)

_KEYS_SHOWN = 5


class HTKMLFReader(Reader):
    """Under `write` no utterance is ever left out, since outputs are paired with the SCP file by line."""

    file_keys = ("scpFile",)
    label_file_keys = ("mlfFile", "mlfFileList")

    def __init__(self, block: Block, context: ReaderContext) -> None:
        writing = context.purpose is Purpose.WRITE
        planner, frame_mode = _choose_planner(block, context.purpose)
        features, labels = _open_sections(block, context)
        self._memory = context.memory
        self._first = features[0]
        sources: list[Features | Labels] = [*features, *labels]
        self._sources = {source.stream.name: source for source in sources}
        usable = np.ones(len(self._first.lengths), np.bool_)
        for source in [] if writing else sources:
            for faulty, reason in self._mismatches(source):
                if (faulty := faulty & usable).any():
                    usable &= ~faulty
                    self._leave_out(faulty, reason, usable)
        self._unchecked = set(self._sources) if writing else set()
        self._utterances = np.flatnonzero(usable)
        lengths = self._first.lengths[self._utterances]
        self._starts = running_total(lengths)
        super().__init__(
            block,
            context,
            [source.stream for source in sources],
            int(self._starts[-1]) if frame_mode else lengths,
            planner=planner,
            sample_bytes=sum(4 * source.width for source in features),
            fixed_lanes=not frame_mode,
        )

    def minibatches(self, epoch: Epoch, streams: Sequence[str]) -> Iterator[Minibatch]:
        for name in sorted(self._unchecked.intersection(streams)):
            source = self._sources[name]
            for faulty, reason in self._mismatches(source):
                if isinstance(source, Features):
                    faulty &= source.lengths != 1
                if faulty.any():
                    raise self._first.script.file.error(self._describe(faulty, reason))
            self._unchecked.remove(name)
        return super().minibatches(epoch, streams)

    def read(self, stream: str, rows: Integers) -> StreamData:
        places = self._starts.searchsorted(rows, "right") - 1
        return self._sources[stream].read(self._utterances[places], rows - self._starts[places])

    def _mismatches(self, source: Features | Labels) -> list[tuple[NDArray[np.bool_], str]]:
        """The utterances in which a stream does not fit the first, and why. Labels are loaded for this."""
        if isinstance(source, Features):
            differing = (source.lengths != self._first.lengths) & (not source.expands)
            return [(differing, f"have another length in '{source.script.file.path}'")]
        source.load(self._first, self._memory)
        missing = source.lengths == MISSING
        example = f"whose first key is '{source.first_key}'" if source.first_key else "which has no entries"
        return [
            (missing, f"have no labels in '{source.file.path}', {example}"),
            (
                ~missing & (source.lengths != self._first.lengths),
                f"have labels of another length in '{source.file.path}'",
            ),
        ]

    def _leave_out(self, faulty: NDArray[np.bool_], reason: str, usable: NDArray[np.bool_]) -> None:
        message = self._describe(faulty, reason)
        if 2 * np.count_nonzero(usable) < len(usable):
            raise self._first.script.file.error(f"{message}. That leaves out more than half of the utterances.")
        log.warning(f"{self._first.script.file.path}: {message}. They are left out.")

    def _describe(self, faulty: NDArray[np.bool_], reason: str) -> str:
        lines = np.flatnonzero(faulty)
        keys = self._first.script.keys()
        shown = ", ".join(f"'{keys[line]}'" for line in lines[:_KEYS_SHOWN]) + ", ..." * (len(lines) > _KEYS_SHOWN)
        return f"{len(lines)} of {len(faulty)} utterances ({shown}) {reason}"


def _open_sections(block: Block, context: ReaderContext) -> tuple[list[Features], list[Labels]]:
    sections = block.own_blocks()
    if holds(block, "unigram") or any(holds(section, "phoneFile", "denLatTocFile") for section in sections):
        raise block.error("lattice training (unigram, phoneFile, denLatTocFile) is not supported")
    features = [Features(section, context.memory) for section in sections if holds(section, "scpFile")]
    if not features:
        raise block.error("the reader has no section such as features = [ dim = 39; scpFile = train.scp ]")
    first = features[0]
    if first.expands:
        raise block.error(
            f"'{first.stream.name}' is the first stream in alphabetical order, so it cannot expandToUtterance"
        )
    for other in features:
        if len(other.lengths) != len(first.lengths):
            raise other.script.file.error(
                f"the list has {len(other.lengths)} utterances, but '{first.script.file.path}', with which it is "
                f"paired line by line, has {len(first.lengths)}"
            )
    return features, [Labels(section) for section in sections if holds(section, "mlfFile", "mlfFileList")]


def _choose_planner(block: Block, purpose: Purpose) -> tuple[Planner, bool]:
    """The planner, and whether it plans single frames."""
    for unused in ("pageFilePath", "useMersenneTwisterRand", "minimizeReaderMemoryFootprint"):
        block.find(unused)
    block.choice("readMethod", {"blockRandomize": None, "rollingWindow": None, "none": None}, None)
    frame_mode, truncated = block.boolean("frameMode", True), block.boolean("truncated", False)
    full = block.text("miniBatchMode", "partial").lower() != "partial"
    if purpose is Purpose.WRITE:
        return plan_single_utterances, False
    lanes = count_lanes(block, least=1)
    if not frame_mode:
        pieces = partial(plan_pieces, lanes, trim=purpose is Purpose.TEST)
        return pieces if truncated else partial(plan_utterances, lanes), False
    if truncated:
        raise block.require("truncated").error("truncated training needs utterances: set frameMode = false")
    if lanes != 1:
        raise block.require("nbruttsineachrecurrentiter").error("parallel utterances need frameMode = false")
    return plan_full_frames if full else plan_minibatches, True
