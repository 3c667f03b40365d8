"""The table that a UCIFastReader block describes."""

from dataclasses import dataclass

from dtrain.data import Block
from dtrain_readers.sections import NamedFile, dimension, separators, split_sections


@dataclass(frozen=True)
class Columns:
    """The columns of one stream: numbers, or one column of labels if there is a `mapping` file."""

    section: Block
    start: int
    count: int
    mapping: NamedFile | None = None


@dataclass(frozen=True)
class Table:
    file: NamedFile
    streams: list[Columns]
    delimiter: bytes
    decimal_point: bytes

    @classmethod
    def of(cls, block: Block) -> "Table":
        features, labels = split_sections(block)
        streams = [Columns(section, section.count("start", 0), dimension(section)) for section in features]
        streams += filter(None, map(_label_columns, labels))
        if not streams:
            raise block.error("the reader has no section such as features = [ start = 0; dim = 784 ]")
        file = NamedFile.of(streams[0].section, "file")
        for stream in streams:
            if stream.section.path("file").resolve() != file.path.resolve():
                raise stream.section.require("file").error(f"all sections must read the same file, '{file.path}'")
        return cls(file, streams, *separators(block))

    @property
    def width(self) -> int:
        """How many columns a row needs."""
        return max(stream.start + stream.count for stream in self.streams)


def _label_columns(section: Block) -> Columns | None:
    kind = section.choice("labelType", {name: name for name in ("category", "regression", "none")}, "category")
    start, count = section.count("start", 0), section.count("dim", 0)
    if kind == "category":
        if count > 1:
            raise section.require("dim").error("a category label is one column; labelDim is the number of labels")
        return Columns(section, start, 1, NamedFile.of(section, "labelMappingFile"))
    for unused in ("labelDim", "labelMappingFile"):
        section.find(unused)
    return Columns(section, start, dimension(section)) if kind == "regression" else None
