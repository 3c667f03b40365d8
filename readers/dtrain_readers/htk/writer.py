"""Writing a feature file for each utterance."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from dtrain.data import Block, output_path, replacing
from dtrain_readers.htk.archive import MAX_DIMENSION, write_features
from dtrain_readers.sections import NamedFile, dimension, holds, output_section


class HTKMLFWriter:
    """Each node's section names a list with an output path for each utterance."""

    def __init__(self, block: Block, outputs: Mapping[str, int]) -> None:
        self._lists: dict[str, tuple[NamedFile, list[Path]]] = {}
        for name, size in outputs.items():
            section = output_section(block, name)
            section.choice("type", {"real": None}, None)
            if dimension(section) != size:
                raise section.require("dim").error(f"the node '{name}' has {size} elements a sample")
            if size > MAX_DIMENSION:
                raise section.error(f"an HTK file holds at most {MAX_DIMENSION} values a frame, not {size}")
            file = NamedFile.of(section, "file" if holds(section, "file") else "scpFile")
            self._lists[name] = file, [output_path(line, location) for line, location in file.lines()]

    def write(self, sequences: Iterator[Mapping[str, NDArray[Any]]]) -> None:
        for number, sequence in enumerate(sequences):
            for name, (listing, paths) in self._lists.items():
                if number == len(paths):
                    raise listing.error(f"the list has {len(paths)} output paths, but the reader has more utterances")
                with replacing(paths[number]) as file:
                    write_features(file, sequence[name])
