"""HTKMLFReader and HTKMLFWriter: speech features in HTK's format, and labels in master label files."""

from dtrain_readers.htk.reader import HTKMLFReader
from dtrain_readers.htk.writer import HTKMLFWriter

__all__ = ["HTKMLFReader", "HTKMLFWriter"]
