"""The action createLabelMap: lists the labels of a data set."""

from dtrain.actions.context import Context
from dtrain.config import Block
from dtrain.data.plugins import find_reader


def run(block: Block, context: Context) -> None:
    block.find("minibatchSize")  # accepted, with no effect on the result
    section = block.require("section")
    command = block.optional_block(section.text())
    if command is None:
        raise section.error("the job has no block of this name")
    reader = command.block("reader")
    create_label_maps = getattr(find_reader(reader), "create_label_maps", None)
    if create_label_maps is None:
        raise reader.error("createLabelMap is for UCIFastReader and ArrowReader; this reader cannot list its labels")
    create_label_maps(reader)
