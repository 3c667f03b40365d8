"""CNTKTextFormatReader: named dense or sparse streams in text, with or without sequences."""

from dtrain_readers.ctf.reader import CNTKTextFormatReader

__all__ = ["CNTKTextFormatReader"]
