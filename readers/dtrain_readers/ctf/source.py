"""The file and streams that a CNTKTextFormatReader block describes."""

from dataclasses import dataclass

from dtrain.data import Block
from dtrain_readers.sections import NamedFile, dimension


@dataclass(frozen=True)
class Input:
    name: str
    alias: str
    dimension: int
    sparse: bool


@dataclass(frozen=True)
class Source:
    file: NamedFile
    inputs: list[Input]
    skip_ids: bool
    max_errors: int

    @classmethod
    def of(cls, block: Block) -> "Source":
        inputs: list[Input] = []
        for section in block.block("input").own_blocks():
            alias = section.text("alias", "") or section.name
            if alias.startswith("#") or "|" in alias or len(alias.split()) != 1:
                raise section.error(f"'{alias}' cannot name a stream in the file: it has a blank, a | or a leading #")
            if other := next((other for other in inputs if other.alias == alias), None):
                raise section.error(f"'{other.name}' has the same name in the file, '{alias}'")
            sparse = section.choice("format", {"dense": False, "sparse": True})
            inputs.append(Input(section.name, alias, dimension(section), sparse))
        if not inputs:
            raise block.error("'input' declares no stream, such as features = [ dim = 784; format = dense ]")
        for unused in ("frameMode", "truncated", "chunkSizeInBytes", "keepDataInMemory", "numChunksToCache"):
            block.find(unused)
        file = NamedFile.of(block, "file")
        return cls(file, inputs, block.boolean("skipSequenceIds", False), block.count("maxErrors", 0))
