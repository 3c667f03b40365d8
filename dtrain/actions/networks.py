"""Getting the network that an action works on, and the nodes that its keys name."""

import logging
import re
from collections.abc import Sequence

from dtrain.actions.context import Context
from dtrain.builders import find_builder
from dtrain.config import Block
from dtrain.errors import DtrainError, Location, suggestion
from dtrain.formats import load_model
from dtrain.formats.drafts import model_exists
from dtrain.formats.dump import shape_with_samples
from dtrain.network import Network, Node, ancestors

log = logging.getLogger(__name__)


def saved_network(block: Block, context: Context) -> Network:
    """The model at `modelPath`, in the job's precision."""
    if context.supplied.network:
        return context.supplied.network(context.dtype)
    setting = block.require("modelPath")
    return load_model(setting.path(), setting.location, dtype=context.dtype)


def saved_or_built_network(block: Block, context: Context) -> Network:
    """BrainScript in scope always makes the network, since it can load a model. Other builders only stand in."""
    builder, path = find_builder(block), block.path("modelPath", None)
    if builder is None or context.supplied.network:
        return saved_network(block, context)
    if builder.is_brainscript:
        from dtrain.builders import brainscript

        return brainscript.build(builder.setting, expect_trained=True)
    if path is not None:
        if model_exists(path):
            return saved_network(block, context)
        log.warning("The model '%s' does not exist. Using the untrained network of %s.", path, builder.key)
    return builder.build()


def log_network(block: Block, network: Network) -> Network:
    """With `traceLevel` 1 or more, lists each node after its inputs. Returns the network."""
    if block.integer("traceLevel", 0) >= 1:
        log.info("The network has %d nodes:", len(network))
        for node in ancestors(network):
            inputs = ", ".join(operand.name for operand in node.operands)
            log.info("    %s %s = %s(%s)", node.name, shape_with_samples(node), node.operation, inputs)
    return network


def named_nodes(block: Block, key: str, network: Network, *, strict: bool = False) -> list[Node]:
    """The nodes that an array lists, without repeats. An unknown name draws a warning, or if `strict` an error."""
    nodes = []
    for name in block.texts(key, list[str]()):
        if node := network.find(name):
            nodes.append(node)
            continue
        hint = suggestion(name, (node.name for node in network))
        problem = block.require(key).error(f"the network has no node '{name}'.{hint}")
        if strict:
            raise problem
        log.warning("%s", problem)
    return list(dict.fromkeys(nodes))


def nodes_matching(expression: str, nodes: Sequence[Node], location: Location) -> list[Node]:
    """The nodes whose whole name, in its own letter case, matches a regular expression."""
    if named_class := re.search(r"\[:[a-z]+:\]", expression):  # Python would take its letters one by one
        raise DtrainError(f"'{expression}' uses {named_class[0]}; write a range, such as [a-z] or [0-9]", location)
    try:
        pattern = re.compile(expression)
    except (re.error, OverflowError, RecursionError) as error:
        raise DtrainError(f"'{expression}' is not a regular expression: {error}", location) from error
    return [node for node in nodes if pattern.fullmatch(node.name)]
