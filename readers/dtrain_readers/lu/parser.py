"""Parsing lines of words and a tag into sentences."""

import logging
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dtrain.data import ArrayStore, DtrainError, Integers, ranges
from dtrain_readers.sections import NamedFile
from dtrain_readers.tokens import Flags, Lexicon, Lines, Tokens, first_true, parse_blocks

log = logging.getLogger(__name__)


class Side:
    """The words or the tags: their ids, where those come from, and the token that ends a sentence."""

    def __init__(self, kind: str, ids: dict[str, int], origin: str, end: str) -> None:
        self.kind, self.ids, self.origin, self.end = kind, ids, origin, end
        self.lexicon = Lexicon(ids)


class _Block(NamedTuple):
    """For each line with tokens: its number, whether it is a sample, and whether it ends a sentence by a token."""

    line_numbers: Integers
    samples: Flags
    closing: Flags
    words: NDArray[np.int32]
    word_counts: Integers
    tags: NDArray[np.int32]


@dataclass(frozen=True)
class TaggedText:
    file: NamedFile
    words: Side
    tags: Side
    unknown: str

    def store(self, store: ArrayStore) -> None:
        """Stores each line's `tags`, its `words` and their `offsets`, and the line at which each sentence `starts`."""
        previous_line, ended = 0, True
        skipped = first_skipped = 0
        for block in parse_blocks(self.file.path, self.file.named_at, self._parse, words=len(self.words.ids)):
            if not len(block.line_numbers):
                continue
            after_empty_line = np.diff(block.line_numbers, prepend=previous_line) > 1
            sentences = np.cumsum(after_empty_line | np.append(ended, block.closing[:-1]))
            of_samples = np.append(0, sentences[block.samples])
            starts = store.count("tags") + np.flatnonzero(np.diff(of_samples))
            store.append("words", block.words)
            store.append_offsets("offsets", block.word_counts)
            store.append("tags", block.tags)
            store.append("starts", starts)
            previous_line, ended = block.line_numbers[-1], block.closing[-1] or sentences[-1] > of_samples[-1]
            short_lines = block.line_numbers[~block.samples]
            skipped += len(short_lines)
            first_skipped = first_skipped or int(short_lines[:1].sum())
        if not store.count("tags"):
            raise self.file.error("the file has no line with a word and a tag")
        store.append("starts", np.array([store.count("tags")]))
        if skipped:
            log.warning(f"{self.file.path}: skipping {skipped} lines with only one token, first line {first_skipped}.")

    def _parse(self, lines: Lines) -> _Block:
        tokens = Tokens(lines)
        samples = tokens.counts > 1
        firsts, word_counts = tokens.firsts[samples], tokens.counts[samples] - 1
        words, ends_by_word = self._look_up(tokens, ranges(firsts, word_counts), self.words)
        tags, ends_by_tag = self._look_up(tokens, firsts + word_counts, self.tags)
        closing = np.zeros(len(samples), np.bool_)
        closing[samples] = ends_by_word[np.cumsum(word_counts) - word_counts] | ends_by_tag
        if len(words) > len(tags):  # A word that a line has twice is still a single 1.
            owners, columns = np.divmod(np.unique(np.repeat(np.arange(len(tags)), word_counts) << 32 | words), 1 << 32)
            words, word_counts = columns.astype(np.int32), np.bincount(owners)
        return _Block(tokens.line_numbers, samples, closing, words, word_counts, tags)

    def _look_up(self, tokens: Tokens, wanted: Integers, side: Side) -> tuple[NDArray[np.int32], Flags]:
        """The ids of some tokens, and which of them are the end mark."""
        ids = tokens.look_up(wanted, side.lexicon, side.ids.get(self.unknown, -1))
        if (found := first_true(ids < 0)) is not None:
            raise DtrainError(
                f"the {side.kind} {tokens.quote(wanted[found])} is not in {side.origin}, and neither is "
                f"unk = {self.unknown}, which would stand in for it",
                tokens.location(wanted[found]),
            )
        return ids, tokens.equal(wanted, side.end)
