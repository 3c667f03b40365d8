"""ArrowReader: columns of Parquet, Arrow IPC and CSV files."""

from dtrain_readers.arrow.reader import ArrowReader

__all__ = ["ArrowReader"]
