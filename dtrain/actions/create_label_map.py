"""The action createLabelMap: lists the labels of a data set."""

from collections.abc import Callable

from dtrain.actions.context import Context
from dtrain.actions.rehearsal import Rehearsal
from dtrain.config import Block
from dtrain.data.plugins import find_reader


def run(block: Block, context: Context) -> None:
    reader, create_label_maps = _find_reader(block)
    create_label_maps(reader)


def check(block: Block, rehearsal: Rehearsal) -> None:
    def promise_label_maps() -> None:
        reader, _ = _find_reader(block)
        rehearsal.unfinished.append(reader)
        for section in reader.own_blocks():
            if path := section.output_path("labelMappingFile", None):
                rehearsal.promise(path)

    rehearsal.attempt(block, promise_label_maps)


def _find_reader(block: Block) -> tuple[Block, Callable[[Block], None]]:
    """The reader's block, and the function of its plugin that writes the label maps."""
    block.find("minibatchSize")  # accepted, with no effect on the result
    section = block.require("section")
    command = block.optional_block(section.text())
    if command is None:
        raise section.error("the job has no block of this name")
    reader = command.block("reader")
    create_label_maps = getattr(find_reader(reader), "create_label_maps", None)
    if create_label_maps is None:
        raise reader.error("createLabelMap is for UCIFastReader and ArrowReader; this reader cannot list its labels")
    return reader, create_label_maps
