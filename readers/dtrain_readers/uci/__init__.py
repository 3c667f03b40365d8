"""UCIFastReader: a table in text, with a row for each sample."""

from dtrain_readers.uci.reader import UCIFastReader

__all__ = ["UCIFastReader"]
