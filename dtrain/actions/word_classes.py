"""The action writeWordAndClass: a vocabulary and word classes for a language model."""

import logging
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from dtrain.actions.context import Context
from dtrain.actions.rehearsal import Rehearsal
from dtrain.config import Block, Setting
from dtrain.errors import DtrainError, Location
from dtrain.files import replacing

log = logging.getLogger(__name__)

MAX_CLASSES = 10_000_000


@dataclass(frozen=True)
class _Settings:
    source: Setting
    begin: bytes
    end: bytes
    unknown: bytes
    size: int
    class_count: int
    cutoff: int
    vocabulary_path: Path
    mapping_path: Path | None
    class_paths: list[Path]
    make_mode: bool

    @classmethod
    def read(cls, block: Block) -> "_Settings":
        block.find("printValues")  # CNTK's jobs carry it, to no effect
        class_count, class_keys = block.count("nbrClass", 0), ("outputWord2Cls", "outputCls2Index")
        if class_count > MAX_CLASSES:
            raise block.require("nbrClass").error(f"there may be at most {MAX_CLASSES} classes")
        for key in class_keys:
            block.find(key)  # accepted without classes too
        return cls(
            source=block.require("inputFile"),
            begin=_encode(block.text("beginSequence")),
            end=_encode(block.text("endSequence")),
            unknown=_encode(block.text("unk", "<unk>")),
            size=block.count("vocabSize"),
            class_count=class_count,
            cutoff=block.count("cutoff", 1),
            vocabulary_path=block.output_path("outputVocabFile"),
            mapping_path=block.output_path("outputMappingFile", None),
            class_paths=[block.output_path(key) for key in class_keys] if class_count else [],
            make_mode=block.boolean("makeMode", True),
        )


def run(block: Block, context: Context) -> None:
    settings = _Settings.read(block)
    source, path, class_count = settings.source, settings.vocabulary_path, settings.class_count
    if settings.make_mode and _up_to_date([path, *settings.class_paths], source.path()):
        log.info(f"The vocabulary {path} is up to date. Set makeMode = false to write it anew.")
        return

    counts = Counter(chain.from_iterable(_sentences(source, settings.begin, settings.end)))
    size = min(settings.size, sum(count > settings.cutoff for count in counts.values()))
    if size == 0:
        raise block.error(f"no word is left of '{source.path()}' with this vocabSize and cutoff = {settings.cutoff}")
    entries = _most_frequent(counts, size, settings.unknown) if class_count else sorted(counts.items())
    classes = _assign_classes([count for _, count in entries], class_count) if class_count else [0] * len(entries)
    if settings.mapping_path:
        _write_lines(settings.mapping_path, (word for word, _ in entries))
    if class_count:
        _write_lines(settings.class_paths[0], (b"%d" % number for number in classes))
        _write_lines(settings.class_paths[1], (b"%d" % first for first in _first_words(classes, class_count)))
    lines = (
        b"     %d\t     %d\t%s\t%d" % (index, count, word, classes[index])
        for index, (word, count) in enumerate(entries)
    )
    _write_lines(path, lines)
    log.info(f"Wrote a vocabulary of {len(entries)} words in {class_count} classes to {path}")


def check(block: Block, rehearsal: Rehearsal) -> None:
    rehearsal.settings(block, lambda: _Settings.read(block))


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _up_to_date(outputs: list[Path], source: Path) -> bool:
    if not all(path.exists() for path in outputs):
        return False
    return not source.exists() or all(path.stat().st_mtime >= source.stat().st_mtime for path in outputs)


def _sentences(source: Setting, begin: bytes, end: bytes) -> Iterator[list[bytes]]:
    """The words of each line that are counted, with the marks that it lacks."""
    path = source.path()
    try:
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            for text in file:
                if "\0" in text:
                    raise DtrainError("this is not UTF-8 text; if it is UTF-16, save it as UTF-8", Location(str(path)))
                line = _encode(text).strip(b" \n")
                if begin + b" " not in line:
                    line = begin + b" " + line
                if b" " + end not in line:
                    line += b" " + end
                yield line.split()[begin == end :]
    except OSError as error:
        raise DtrainError(f"cannot read '{path}': {error.strerror}", source.location) from error


def _most_frequent(counts: Counter[bytes], size: int, unknown: bytes) -> list[tuple[bytes, int]]:
    """`size` words by falling count, with the unknown word for all the others."""

    def rank(entry: tuple[bytes, int]) -> tuple[int, bytes]:
        return -entry[1], entry[0]

    kept = sorted((entry for entry in counts.items() if entry[0] != unknown), key=rank)[: size - 1]
    return sorted([*kept, (unknown, counts.total() - sum(count for _, count in kept))], key=rank)


def _assign_classes(counts: list[int], class_count: int) -> list[int]:
    """Classes with about equal sums of the square roots of their words' frequencies."""
    total = sum(counts)
    roots = [math.sqrt(count / total) for count in counts]
    all_roots = sum(roots)
    classes = []
    covered, current = 0.0, 0
    for root in roots:
        covered = min(1.0, covered + root / all_roots)
        current += covered > (current + 1) / class_count
        classes.append(current)
    return classes


def _first_words(classes: list[int], class_count: int) -> list[int]:
    firsts = {number: index for index, number in reversed(list(enumerate(classes)))}
    if len(firsts) < class_count:
        log.warning(f"{class_count - len(firsts)} of the nbrClass = {class_count} classes are empty; use fewer.")
    return [firsts.get(number, 0) for number in range(class_count)]


def _write_lines(path: Path, lines: Iterable[bytes]) -> None:
    with replacing(path) as file:
        file.writelines(line + b"\n" for line in lines)
