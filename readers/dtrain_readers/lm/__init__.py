"""LMSequenceReader: text for language models, with a sentence on each line."""

from dtrain_readers.lm.reader import LMSequenceReader

__all__ = ["LMSequenceReader"]
