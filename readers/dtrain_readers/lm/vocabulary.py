"""Vocabularies: from the file that writeWordAndClass makes, or from a list of words."""

import math
from dataclasses import dataclass

from dtrain.data import Block, DtrainError
from dtrain_readers.classes import check_class
from dtrain_readers.sections import NamedFile, fields, number_words


@dataclass(frozen=True)
class WordClasses:
    """The columns of a `wordclass` file, by id."""

    file: NamedFile
    words: list[str]
    counts: list[float]
    classes: list[int]

    @classmethod
    def read(cls, file: NamedFile) -> "WordClasses":
        table = cls(file, [], [], [])
        for line, location in file.lines():
            try:
                number, count, word, word_class = fields(line)
                if not 0 <= float(count) < math.inf:
                    raise ValueError
            except ValueError:
                raise DtrainError("a line of a vocabulary must be: id count word class", location) from None
            if number != str(len(table.words)):
                raise DtrainError(f"ids must count up from 0, so this must be {len(table.words)}", location)
            table.words.append(word)
            table.counts.append(float(count))
            table.classes.append(check_class(word_class, table.classes, location))
        return table


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """The ids of a label section's words. `size` may exceed their number."""

    file: NamedFile
    ids: dict[str, int]
    size: int

    @classmethod
    def of(cls, section: Block, word_classes: WordClasses | None) -> "Vocabulary":
        size = section.count("labelDim", 0)
        mapping = NamedFile.optional(section, "labelMappingFile")
        if mapping and mapping.path.exists():
            words = [word for word, _ in mapping.lines()]
            return cls(mapping, number_words(words, mapping), max(size, len(words)))
        if word_classes is None:
            missing = (
                f"the labelMappingFile '{mapping.path}' does not exist" if mapping else "it has no labelMappingFile"
            )
            raise section.error(f"there is no vocabulary: {missing}, and 'wordclass' is not set")
        words, file = word_classes.words, word_classes.file
        if size not in (0, len(words)):
            raise section.require("labelDim").error(f"the vocabulary '{file.path}' has {len(words)} words")
        return cls(file, number_words(words, file), len(words))
