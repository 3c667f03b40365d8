"""From files and config blocks to statements and macros: variables, sections and `ndlMacros`."""

from collections.abc import Iterable
from pathlib import Path

from dtrain.builders.ndl.reserved import is_reserved
from dtrain.builders.ndl.syntax import Macro, Statement, parse
from dtrain.config import Block, Setting, Source, input_path, parse_sections
from dtrain.errors import DtrainError, Location, suggestion

Macros = dict[str, Macro]  # by lower-case name


def read_source(path: Path, named_at: Location, block: Block) -> Source:
    """A file without its comments, and with the variables that `block` sees."""
    return block.substitute(Source.read(path, named_at))


def section(sections: Block, name: str, named_at: Location) -> list[Statement]:
    found = sections.find(name)
    if found is None:
        place = "the config" if sections.parent else f"'{sections.location.file}'"
        raise DtrainError(f"{place} has no section '{name}'.{suggestion(name, sections.own_keys())}", named_at)
    return parse(found.contents)


def named_sections(sections: Block, choices: Iterable[Setting | None]) -> list[Statement]:
    """The statements of the sections that keys such as `load` and `run` name."""
    names = [(name, choice.location) for choice in choices if choice for name in choice.texts()]
    return [statement for name, location in names for statement in section(sections, name, location)]


def script_statements(source: Source, overrides: Block | None = None) -> list[Statement]:
    """The sections that `load` and `run` choose, or else the whole text."""
    sections = parse_sections(source)
    choices = [(overrides and _given(overrides, key)) or sections.find(key) for key in ("load", "run")]
    return named_sections(sections, choices) if any(choices) else parse(source)


def description_statements(builder: Block) -> list[Statement]:
    """The script of an NDLNetworkBuilder block, from its file or from the config."""
    description = _given(builder, "networkDescription")
    if description is None:
        if _given(builder, "run") is None:
            raise builder.error("give 'networkDescription', an NDL file, or 'run', the name of a block that holds NDL")
        return named_sections(builder, [builder.find("load"), builder.find("run")])
    if "+" in description.text() and not description.path().exists():
        raise description.error("this must be one file; files of macros go into 'ndlMacros'")
    return script_statements(read_source(description.path(), description.location, builder), builder)


def read_macro_files(block: Block) -> Macros:
    macros: Macros = {}
    if setting := block.find("ndlMacros"):
        for name in filter(None, setting.text().split("+")):
            path = input_path(name.strip(), setting.location, setting.variables)
            define_macros(script_statements(read_source(path, setting.location, block)), macros)
    return macros


def define_macros(statements: Iterable[Statement], macros: Macros) -> None:
    """Adds the definitions among the statements, at any depth, since all macros are global."""
    for macro in statements:
        if not isinstance(macro, Macro):
            continue
        if is_reserved(macro.name):
            raise DtrainError(f"the macro '{macro.name}' has the name of a function", macro.location)
        if earlier := macros.get(macro.name.lower()):
            raise DtrainError(f"the macro '{macro.name}' is already defined at {earlier.location}", macro.location)
        macros[macro.name.lower()] = macro
        define_macros(macro.body, macros)


def _given(block: Block, key: str) -> Setting | None:
    setting = block.find(key)
    return setting if setting and setting.text() else None
