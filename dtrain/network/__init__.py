"""The named graph, and the definitions of its nodes."""

from dtrain.network import nodes
from dtrain.network.definition import Definition, create_node, definition_of, definitions, find_definition
from dtrain.network.network import Group, Network, ancestors
from dtrain.network.node import Node, Shape, format_shape

__all__ = [
    "Definition",
    "Group",
    "Network",
    "Node",
    "Shape",
    "ancestors",
    "create_node",
    "definition_of",
    "definitions",
    "find_definition",
    "format_shape",
    "nodes",
]
