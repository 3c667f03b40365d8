"""The commands that open, save and dump models."""

import logging
from contextlib import suppress
from pathlib import Path

from numpy.typing import DTypeLike

from dtrain.builders.mel.command import Command
from dtrain.builders.ndl.loading import read_source, script_statements, section
from dtrain.builders.ndl.script import Script
from dtrain.builders.ndl.syntax import Macro
from dtrain.config import parse_sections
from dtrain.config.scalars import to_boolean
from dtrain.errors import DtrainError
from dtrain.formats import load_model, save_model
from dtrain.formats.dump import write_dump
from dtrain.network import Group, Network, Node
from dtrain.network.nodes.leaves import INPUTS
from dtrain.network.validation import validate

log = logging.getLogger(__name__)

_UNNAMED = "default"
_FLAT_FORMAT = "cntk_legacy_no_tensorlib"


def create(command: Command) -> None:
    name = command.arguments[0] if command.arguments else command.assigned or _UNNAMED
    command.session.open(name, Network(), command.location)


def load(command: Command) -> None:
    name = command.arguments[0] if len(command.arguments) > 1 else command.assigned or _UNNAMED
    flat = _format(command, "cntk", _FLAT_FORMAT) == _FLAT_FORMAT
    network = load_model(command.input_path(-1), command.location, dtype=command.session.dtype)
    for feature in network.groups[Group.FEATURE]:
        if flat and feature.operation in INPUTS:
            feature.attributes["shape"] = [feature.size]
    command.session.open(name, network, command.location)


def load_snippet(command: Command) -> None:
    source = read_source(command.input_path(1), command.location, command.session.block)
    if "section" in command.options:
        sections, name = parse_sections(source), command.options["section"]
        loaded = (other for other in sections.texts("load", []) if other.lower() != name.lower())
        shared = (statement for other in loaded for statement in section(sections, other, command.location))
        statements = [
            *(macro for macro in shared if isinstance(macro, Macro)),
            *section(sections, name, command.location),
        ]
    else:
        statements = script_statements(source)
    command.session.open(command.arguments[0], Network(), command.location, statements)


def save(command: Command) -> None:
    _format(command, "cntk")
    model = command.model(0) if len(command.arguments) > 1 else command.session.default_model(command.location)
    path = command.output_path(-1)
    try:
        model.validate()
    except DtrainError as error:
        raise command.error(f"the model cannot be saved as it is: {error}") from error
    write_model(model.network, path, command.session.dtype)


def write_model(network: Network, path: Path, dtype: DTypeLike) -> None:
    network.convert_values(dtype)
    save_model(network, path)
    log.info("Saved the model to %s", path)


def set_default(command: Command) -> None:
    command.session.set_default(command.arguments[0], command.location)


def unload(command: Command) -> None:
    for name in command.arguments:
        command.session.close(name, command.location)


def dump_model(command: Command) -> None:
    model = command.model(0)
    _dump(command, model, list(model.network), command.output_path(1))


def dump_nodes(command: Command) -> None:
    pattern = command.pattern(0)
    _dump(command, pattern.model, pattern.nodes(), command.output_path(1))


def _dump(command: Command, model: Script, nodes: list[Node], path: Path) -> None:
    """A broken model may be dumped, which is how a user finds what is wrong with it."""
    model.finish()
    try:
        model.validate()
    except DtrainError:
        for node in nodes:
            with suppress(DtrainError):
                validate([] if node.inputs else [node])
    model.network.convert_values(command.session.dtype)
    write_dump(nodes, path, values=command.convert(command.options.get("includeData", ""), to_boolean), metadata=True)


def _format(command: Command, *known: str) -> str:
    name = command.options.get("format", known[0])
    if name.lower() not in known:
        raise command.error(f"the format '{name}' is not {' or '.join(known)}")
    return name.lower()
