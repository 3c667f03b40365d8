"""LUSequenceReader and LUSequenceWriter: sentences for tagging, with a word and its tag on each line."""

from dtrain_readers.lu.reader import LUSequenceReader
from dtrain_readers.lu.writer import LUSequenceWriter

__all__ = ["LUSequenceReader", "LUSequenceWriter"]
