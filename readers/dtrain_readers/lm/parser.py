"""Parsing sentences into the ids of each word and the next."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dtrain.data import ArrayStore, DtrainError, Integers, ranges
from dtrain_readers.lm.vocabulary import Vocabulary
from dtrain_readers.sections import NamedFile
from dtrain_readers.tokens import Lines, Tokens, first_true, parse_blocks

logger = logging.getLogger(__name__)

_FEWEST_TOKENS = 3


@dataclass(frozen=True)
class Text:
    """A corpus and how to read it. A next word that is `end` but for letter case counts as `end`."""

    file: NamedFile
    inputs: Vocabulary
    outputs: Vocabulary | None
    unknown: str
    end: str

    def store(self, store: ArrayStore) -> None:
        """Stores each sample's `words` and `labels`, and the sentences' `lengths`."""
        skipped = first_skipped = 0
        for arrays, short_lines in parse_blocks(self.file.path, self.file.named_at, self._parse):
            for name, rows in arrays.items():
                store.append(name, rows)
            skipped += len(short_lines)
            first_skipped = first_skipped or int(short_lines[:1].sum())
        if not store.count("lengths"):
            raise self.file.error(f"the file has no sentence of {_FEWEST_TOKENS} tokens or more")
        if skipped:
            logger.warning(
                f"{self.file.path}: skipping {skipped} lines with fewer than {_FEWEST_TOKENS} tokens, "
                f"first line {first_skipped}."
            )

    def _parse(self, lines: Lines) -> tuple[dict[str, NDArray[Any]], Integers]:
        tokens = Tokens(lines)
        kept = tokens.counts >= _FEWEST_TOKENS
        lengths = tokens.counts[kept] - (self.outputs is not None)
        samples = ranges(tokens.firsts[kept], lengths)
        words, which = tokens.distinct(np.arange(len(tokens)))
        arrays = {"words": self._look_up(tokens, samples, self.inputs, words, which)}
        if self.outputs:
            end = self.end.lower()
            words = [self.end if word.lower() == end else word for word in words]
            arrays["labels"] = self._look_up(tokens, samples + 1, self.outputs, words, which)
        return arrays | {"lengths": lengths}, tokens.line_numbers[~kept]

    def _look_up(
        self, tokens: Tokens, wanted: Integers, vocabulary: Vocabulary, words: list[str], which: NDArray[np.int32]
    ) -> NDArray[Any]:
        unknown = vocabulary.ids.get(self.unknown, -1)
        ids = np.array([vocabulary.ids.get(word, unknown) for word in words], np.int32)[which[wanted]]
        if (found := first_true(ids < 0)) is not None:
            raise DtrainError(
                f"the word {tokens.quote(wanted[found])} is not in the vocabulary '{vocabulary.file.path}', and "
                f"neither is unk = {self.unknown}, which would stand in for it",
                tokens.location(wanted[found]),
            )
        return ids
