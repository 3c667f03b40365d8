"""The macros that an edit script may call: its own, and those that earlier commands of the job load."""

import itertools
from contextlib import suppress

from dtrain.builders.ndl.loading import (
    Macros,
    define_macros,
    description_statements,
    named_sections,
    read_macro_files,
    read_source,
)
from dtrain.config import Block, Source, parse_sections
from dtrain.errors import DtrainError


def script_source(block: Block) -> Source:
    setting = block.require("editPath")
    return read_source(setting.path(), setting.location, block)


def script_macros(block: Block, source: Source) -> Macros:
    macros, sections = read_macro_files(block), parse_sections(source)
    define_macros(named_sections(sections, [sections.find("load")]), macros)
    return macros


def earlier_macros(block: Block) -> Macros:
    """These are read again from the job, so they are the same whether an earlier command ran or was skipped."""
    macros: Macros = {}
    if block.parent is None:
        return macros
    commands = block.parent.texts("command", [])
    for name in itertools.takewhile(lambda name: name.lower() != block.name.lower(), commands):
        command = block.parent.block(name)
        with suppress(DtrainError):  # a command that resumes from a model needs none of its files
            macros |= script_macros(command, script_source(command)) if "editPath" in command else {}
        with suppress(DtrainError):
            if builder := command.optional_block("NDLNetworkBuilder"):
                macros |= read_macro_files(builder)
                described: Macros = {}
                define_macros(description_statements(builder), described)
                macros |= described
    return macros
