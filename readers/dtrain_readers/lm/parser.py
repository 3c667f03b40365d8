"""Parsing sentences into the ids of each word and the next."""

import logging
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dtrain.data import ArrayStore, DtrainError, Integers, ranges
from dtrain_readers.lm.vocabulary import Vocabulary
from dtrain_readers.sections import NamedFile
from dtrain_readers.tokens import Lexicon, Lines, Tokens, parse_blocks

log = logging.getLogger(__name__)

_FEWEST_TOKENS = 3


class Text:
    """A corpus and how to read it. A next word that is `end` but for letter case counts as `end`."""

    def __init__(self, file: NamedFile, inputs: Vocabulary, outputs: Vocabulary | None, unknown: str, end: str) -> None:
        self._file, self._inputs, self._outputs, self._unknown, self._end = file, inputs, outputs, unknown, end
        self._lexicons = {vocabulary: Lexicon(vocabulary.ids) for vocabulary in {inputs, outputs or inputs}}

    def store(self, store: ArrayStore) -> None:
        """Stores each sample's `words` and `labels`, and the sentences' `lengths`."""
        skipped = first_skipped = 0
        blocks = parse_blocks(self._file.path, self._file.named_at, self._parse, words=len(self._inputs.ids))
        for arrays, short_lines in blocks:
            for name, rows in arrays.items():
                store.append(name, rows)
            skipped += len(short_lines)
            first_skipped = first_skipped or int(short_lines[:1].sum())
        if not store.count("lengths"):
            raise self._file.error(f"the file has no sentence of {_FEWEST_TOKENS} tokens or more")
        if skipped:
            log.warning(
                f"{self._file.path}: skipping {skipped} lines with fewer than {_FEWEST_TOKENS} tokens, "
                f"first line {first_skipped}."
            )

    def _parse(self, lines: Lines) -> tuple[dict[str, NDArray[Any]], Integers]:
        tokens = Tokens(lines)
        kept = tokens.counts >= _FEWEST_TOKENS
        lengths = tokens.counts[kept] - (self._outputs is not None)
        samples = ranges(tokens.firsts[kept], lengths)
        ids = {
            vocabulary: tokens.look_up(np.arange(len(tokens)), lexicon, vocabulary.ids.get(self._unknown, -1))
            for vocabulary, lexicon in self._lexicons.items()
        }
        arrays = {"words": ids[self._inputs][samples]}
        self._refuse_unknown(tokens, samples[arrays["words"] < 0], self._inputs)
        if self._outputs:
            arrays["labels"] = labels = ids[self._outputs][samples + 1]
            if self._end in self._outputs.ids:
                labels[tokens.equal(samples + 1, self._end, any_case=True)] = self._outputs.ids[self._end]
            self._refuse_unknown(tokens, samples[labels < 0] + 1, self._outputs)
        return {**arrays, "lengths": lengths}, tokens.line_numbers[~kept]

    def _refuse_unknown(self, tokens: Tokens, unknown: Integers, vocabulary: Vocabulary) -> None:
        if len(unknown):
            raise DtrainError(
                f"the word {tokens.quote(unknown[0])} is not in the vocabulary '{vocabulary.file.path}', and "
                f"neither is unk = {self._unknown}, which would stand in for it",
                tokens.location(unknown[0]),
            )
