"""`dumpnode`: a model's nodes and parameters as text."""

import logging
from pathlib import Path

from dtrain.actions.context import Context
from dtrain.actions.networks import nodes_matching, saved_network
from dtrain.config import Block
from dtrain.formats.dump import write_dump
from dtrain.monitoring.amounts import counted
from dtrain.network import Network, Node

log = logging.getLogger(__name__)

_ALL_NODES = "__AllNodes__"


def run(block: Block, context: Context) -> None:
    values, metadata = block.boolean("printValues", True), block.boolean("printMetadata", True)
    if not (values or metadata):
        raise block.error("printValues and printMetadata are both false, which leaves nothing to write")
    name = block.text("nodeName", "") or _ALL_NODES
    path = block.output_path("outputFile", None) or Path(f"{block.path('modelPath')}.{name}.txt")
    nodes = _chosen_nodes(block, name, saved_network(block, context))
    write_dump(nodes, path, values=values, metadata=metadata)
    log.info("Dumped %s to %s", counted(len(nodes), "node"), path)


def _chosen_nodes(block: Block, name: str, network: Network) -> list[Node]:
    if expression := block.text("nodeNameRegex", ""):
        return nodes_matching(expression, list(network), block.require("nodeNameRegex").location)
    if node := network.find(name):
        return [node]
    if name.lower() != _ALL_NODES.lower():
        log.warning("The model has no node '%s', so all nodes are dumped.", name)
    return list(network)
