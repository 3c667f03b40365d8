"""Writing the best tags of each sentence."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dtrain.data import Block, replacing
from dtrain_readers.lu.token_list import TokenList
from dtrain_readers.sections import output_section


class LUSequenceWriter:
    """Writes a file for each node, with a line for each sentence."""

    def __init__(self, block: Block, outputs: Mapping[str, int]) -> None:
        self._outputs = {name: _Output(output_section(block, name), size) for name, size in outputs.items()}

    def write(self, sequences: Iterator[Mapping[str, NDArray[Any]]]) -> None:
        with ExitStack() as stack:
            files = {name: stack.enter_context(replacing(output.path)) for name, output in self._outputs.items()}
            for sequence in sequences:
                for name, output in self._outputs.items():
                    files[name].write(output.line(sequence[name]).encode(errors="surrogateescape"))


class _Output:
    def __init__(self, section: Block, size: int) -> None:
        self.path = section.output_path("file")
        listing = TokenList.of(section)
        if len(listing.tokens) < size:
            raise listing.file.error(f"it has {len(listing.tokens)} tokens, but '{section.name}' has {size} elements")
        self._tokens = listing.tokens
        self._best = section.count("nbest", 1)
        if self._best < 1:
            raise section.require("nbest").error("this must be at least 1")

    def line(self, scores: NDArray[Any]) -> str:
        if self._best == 1:
            chosen = scores.argmax(axis=1)
        else:
            ranked = np.argsort(-scores, axis=1, kind="stable")[:, : self._best]
            chosen = ranked[np.take_along_axis(scores, ranked, axis=1) != 0]
        return "".join(f"{self._tokens[token]} " for token in chosen.tolist()) + "\n"
