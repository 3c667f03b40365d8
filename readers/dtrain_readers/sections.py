"""What the readers' blocks have in common: sections, the files that they name, and lists of words."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from dtrain.data import Block, DtrainError, Location, read_text

log = logging.getLogger(__name__)

MAX_DIMENSION = 2**31 - 1
MAX_LANES = 1_000_000

_CACHE_BLOCKS = ("mapping", "category", "sequence")


@dataclass(frozen=True)
class NamedFile:
    """An input file, and where the job names it."""

    path: Path
    named_at: Location

    @classmethod
    def of(cls, block: Block, key: str) -> "NamedFile":
        setting = block.require(key)
        return cls(setting.path(), setting.location)

    @classmethod
    def optional(cls, block: Block, key: str) -> "NamedFile | None":
        return cls.of(block, key) if block.text(key, "") else None

    def lines(self) -> Iterator[tuple[str, Location]]:
        """The lines that are not empty, without the blanks around them."""
        name = str(self.path)
        for number, line in enumerate(read_text(self.path, self.named_at).split("\n"), 1):
            if line := line.strip(" \t"):
                yield line, Location(name, number)

    def error(self, message: str) -> DtrainError:
        return DtrainError(message, Location(str(self.path)))


def fields(line: str) -> list[str]:
    """A line split at spaces and tabs only; `str.split` would also cut words at other blanks of Unicode."""
    return [field for field in line.replace("\t", " ").split(" ") if field]


def holds(section: Block, *keys: str) -> bool:
    """Whether a section itself sets any of the keys."""
    return any(section.find(key, inherit=False) for key in keys)


def dimension(section: Block, key: str = "dim") -> int:
    size = section.count(key)
    if not 0 < size <= MAX_DIMENSION:
        raise section.require(key).error(f"a dimension must be from 1 to {MAX_DIMENSION}")
    return size


def split_sections(block: Block) -> tuple[list[Block], list[Block]]:
    """The feature sections and the label sections of a UCI, LM or LU reader, in alphabetical order."""
    features, labels = [], []
    for section in block.own_blocks():
        kind = section.find("sectionType", inherit=False)
        if holds(section, "labelMappingFile", "labelDim", "labelType") or (kind and kind.text().lower() == "labels"):
            labels.append(section)
        elif holds(section, "dim") and (section.name.lower() not in _CACHE_BLOCKS or holds(section, "start")):
            features.append(section)
    return features, labels


def number_words(words: list[str], file: NamedFile) -> dict[str, int]:
    """Each word's place in a list. Of repeated words the last counts."""
    ids = {word: number for number, word in enumerate(words)}
    if not ids:
        raise file.error("the list is empty")
    if len(ids) < len(words):
        repeated = next(word for number, word in enumerate(words) if ids[word] != number)
        log.warning(f"{file.path} lists '{repeated}' more than once; its last place gives its id.")
    return ids


def count_lanes(block: Block, least: int) -> int:
    lanes = block.count("nbruttsineachrecurrentiter", 1)
    if not least <= lanes <= MAX_LANES:
        raise block.require("nbruttsineachrecurrentiter").error(f"this must be from {least} to {MAX_LANES}")
    return lanes


def output_section(block: Block, node: str) -> Block:
    """The section of a writer's block for an output node."""
    section = block.find(node, inherit=False)
    if section is None:
        raise block.error(f"the writer needs a section for each output node, but has none named '{node}'")
    return section.block()


def word_sections(block: Block) -> tuple[Block, Block, Block]:
    """The feature section of an LM or LU reader, and its label sections for the input and for the output."""
    features, labels = split_sections(block)
    names = [block.text(key, "") for key in ("inputLabel", "outputLabel")]
    if all(names):
        labels = [block.block(name) for name in names]
        features = [section for section in features if section.name.lower() not in map(str.lower, names)]
    elif any(names):
        raise block.error("give both inputLabel and outputLabel, or neither")
    if not features:
        raise block.error("the reader needs a section named after the input node, such as features = [ dim = 0 ]")
    if len(labels) != 2:
        found = ", ".join(section.name for section in labels) or "none"
        raise block.error(
            "the reader needs exactly two sections with a labelType, for the input and for the output, such as "
            f"labelIn and labels; it has: {found}"
        )
    for section in labels:
        for unused in ("dim", "labelDim", "labelMappingFile", "beginSequence", "endSequence"):
            section.find(unused)
    return features[0], labels[0], labels[1]


def separators(block: Block) -> tuple[bytes, bytes]:
    """The custom delimiter of a table in text, if it has one, and its decimal point."""
    delimiter, decimal_point = _character(block, "customDelimiter"), _character(block, "customDecimalPoint") or b"."
    if delimiter == decimal_point:
        raise block.require("customDelimiter").error("it must differ from the decimal point")
    return delimiter, decimal_point


def _character(block: Block, key: str) -> bytes:
    text = block.text(key, "")
    character = "\t" if text == "\\t" else text[:1]
    if not character.isascii() or character.isdigit():
        raise block.require(key).error("this must be an ASCII character other than a digit")
    return character.encode()
