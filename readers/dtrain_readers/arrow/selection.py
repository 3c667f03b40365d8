"""The files and columns that an ArrowReader block selects."""

import glob
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from dtrain.data import Block, DtrainError, Location
from dtrain_readers.sections import NamedFile, dimension, holds, separators

_TEXT_SUFFIXES = {".csv", ".tsv", ".txt"}
_SUFFIXES = {".parquet", ".pq", ".arrow", ".arrows", ".feather", ".ipc", ".csv", ".tsv"}
_BACKUP_SUFFIXES = {".bak", ".backup", ".old", ".orig", ".save", ".tmp"}
_NAMES_SHOWN = 20


@dataclass(frozen=True)
class Choice:
    """A section: its columns by name or pattern. `size` and `sequence` are None if the data is to decide."""

    section: Block
    patterns: list[str]
    category: bool
    mapping: NamedFile | None
    size: int | None
    sequence: bool | None

    @classmethod
    def of(cls, section: Block) -> "Choice":
        labelled = holds(section, "labelDim", "labelMappingFile")
        category = section.choice("labelType", {"category": True, "regression": False}, labelled)
        mapping = NamedFile.optional(section, "labelMappingFile") if category else None
        size = dimension(section) if holds(section, "dim") else None
        if category:
            size = None if mapping else dimension(section, "labelDim")
        patterns = section.texts("column", [section.name])
        return cls(section, patterns, category, mapping, size, section.boolean("sequence", None))

    @property
    def name(self) -> str:
        return self.section.name

    def match(self, names: Sequence[str], path: Path) -> list[str]:
        """The chosen columns among a file's. A pattern gives its columns in the file's order."""
        columns: list[str] = []
        for pattern in self.patterns:
            found = (
                [name for name in names if name == pattern]
                or [name for name in names if name.strip().lower() == pattern.lower()]
                or [name for name in names if fnmatchcase(name.strip().lower(), pattern.lower())]
            )
            if not found:
                shown = [f"'{name}'" for name in names[:_NAMES_SHOWN]] + ["..."] * (len(names) > _NAMES_SHOWN)
                problem = f"there is no column '{pattern}' for '{self.name}'; the columns are {', '.join(shown)}"
                advice = ". If the header is not the first line, set skipLines." if is_text(path) else ""
                raise DtrainError(problem + advice, Location(str(path)))
            if len({name.strip().lower() for name in found}) < len(found):
                raise DtrainError(f"several columns for '{pattern}' have the same name", Location(str(path)))
            columns += found
        if self.category and len(columns) > 1:
            raise self.section.error(f"labels come from one column, not {len(columns)}")
        return columns


@dataclass(frozen=True)
class Selection:
    source: NamedFile
    choices: list[Choice]
    delimiter: str
    decimal_point: str
    skipped_lines: int

    @classmethod
    def of(cls, block: Block) -> "Selection":
        choices = [Choice.of(section) for section in block.own_blocks()]
        if not choices:
            raise block.error("the reader has no section such as features = [ column = pixels ]")
        delimiter, decimal_point = separators(block)
        source = NamedFile.of(block, "file")
        return cls(source, choices, delimiter.decode(), decimal_point.decode(), block.count("skipLines", 0))

    def files(self) -> list[Path]:
        """The file, the data files in and below the folder, or those that match the pattern, in order of name."""
        path = self.source.path
        matches = [path] if path.exists() else [Path(name) for name in sorted(glob.glob(str(path), recursive=True))]
        files = [file for match in matches for file in (_data_files(match) if match.is_dir() else [match])]
        if not files:
            problem = "holds no Parquet, Arrow or CSV file" if matches else "does not exist, and matches no file"
            raise DtrainError(f"'{path}' {problem}", self.source.named_at)
        return list(dict.fromkeys(files))


def is_text(path: Path) -> bool:
    return bool(_TEXT_SUFFIXES.intersection(suffix.lower() for suffix in path.suffixes[-2:]))


def _is_data(path: Path) -> bool:
    """a.csv.gz and the shard a.csv.001 are, but a.csv.bak is not."""
    suffixes = {suffix.lower() for suffix in path.suffixes}
    return not _SUFFIXES.isdisjoint(suffixes) and path.suffix.lower() not in _BACKUP_SUFFIXES


def _data_files(folder: Path) -> list[Path]:
    """Tools keep their own notes and unfinished work under names that start with _ or a dot."""
    return [
        path
        for path in sorted(folder.rglob("*"))
        if _is_data(path)
        and not any(part.startswith(("_", ".")) for part in path.relative_to(folder).parts)
        and path.is_file()
    ]
