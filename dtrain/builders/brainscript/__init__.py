"""The BrainScriptNetworkBuilder: a network from a program in CNTK's lazy functional language."""

import logging

from dtrain.builders.brainscript import syntax
from dtrain.builders.brainscript.evaluator import Evaluator
from dtrain.builders.brainscript.graph import Graph
from dtrain.builders.brainscript.library import library_scope
from dtrain.builders.brainscript.parser import parse_expression, parse_records
from dtrain.builders.brainscript.sites import explained
from dtrain.builders.brainscript.tokens import scan, with_includes
from dtrain.builders.brainscript.values import Record, Thunk, describe
from dtrain.config import Block, Setting
from dtrain.errors import DtrainError
from dtrain.network import Network

log = logging.getLogger(__name__)


def build(setting: Setting, *, expect_trained: bool = False) -> Network:
    """With `expect_trained`, as for a command that only evaluates, random weights draw a warning."""
    graph = Graph()
    try:
        network = Evaluator(graph).force(Thunk(_program(setting), _job_scope(setting.owner), ""))
        if not isinstance(network, Network):
            wanted = "'new ComputationNetwork { ... }' or 'BS.Network.Load (...)'"
            raise setting.error(f"this must give a network, as {wanted} does, but it gives {describe(network)}")
        network.validate()
    except DtrainError as error:
        raise explained(error) from None
    if expect_trained and (untrained := [node.name for node in network if node in graph.random]):
        log.warning(
            "%s: %s uses the network of %s, not a model file, and its random weights (such as '%s') are "
            "untrained. Move the builder into the training command, or load a model with BS.Network.Load.",
            setting.location,
            f"command '{setting.owner.name}'" if setting.owner.parent else "the evaluator",
            setting.key,
            untrained[0],
        )
    return network


def _program(setting: Setting) -> syntax.Expression:
    source = setting.raw
    tokens = with_includes(scan(source.text, [line.location for line in source.lines]), setting.owner.config_files)
    if not tokens:
        raise setting.error("the network description is empty")
    if source.text.startswith("("):
        return parse_expression(tokens)
    return syntax.New(tokens[0].site, "ComputationNetwork", parse_records(tokens))


def _job_scope(block: Block) -> Record:
    """The library, and the three values of the job that a program sees."""
    device = block.text("deviceId", "auto")
    values = {
        "deviceId": float(device) if device.isdecimal() else -1.0,
        "precision": "double" if block.text("precision", "float").lower() == "double" else "float",
        "traceLevel": float(block.integer("traceLevel", 0)),
    }
    return Record({name: Thunk.of(value) for name, value in values.items()}, library_scope())
