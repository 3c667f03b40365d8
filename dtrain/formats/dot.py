"""A network as Graphviz source."""

from collections.abc import Iterator, Sequence

from dtrain.formats.dump import shape_with_samples
from dtrain.network import Group, Network, Node

_PARAMETER = 'shape = box , color = gray , style = "filled, rounded"'
_FEATURE = "shape = ellipse , color = red , fillcolor = white"
_LABEL = "shape = diamond, color = brown, style = bold"
_CRITERION = "shape = doublecircle , color = red , fillcolor = white"
_STATISTIC = 'shape = box , color = black, style = "dashed, filled", fillcolor= limegreen'
_OTHER = "shape = ellipse, color = blue, fillcolor = white, style = solid"
_DELAYS = {
    "PastValue": 'shape = box3d , color = lightgray, style = "filled"',
    "FutureValue": 'shape = box3d , color = red, style = "filled"',
}


def dot_source(network: Network) -> str:
    groups = network.groups
    sinks = [*groups[Group.CRITERION], *groups[Group.OUTPUT], *groups[Group.EVALUATION]]
    lines = [
        "strict digraph {",
        "rankdir = BT ;",
        "// special nodes",
        *_styles(network),
        "",
        "// add labels and operation name",
        *map(_label, network.in_name_order()),
        *("subgraph {", f"    rank=source ; {_names(groups[Group.FEATURE])}", "}"),
        *("subgraph {", f"    rank=sink ; {_names(sinks)}", "}"),
        *_edges([*groups[Group.CRITERION], *groups[Group.EVALUATION], *groups[Group.OUTPUT]]),
        "}",
    ]
    return "\n".join(lines) + "\n"


def _styles(network: Network) -> Iterator[str]:
    def having(*operations: str) -> list[Node]:
        return [node for node in network.in_name_order() if node.operation in operations]

    styled = [
        (_PARAMETER, having("LearnableParameter")),
        (_FEATURE, network.groups[Group.FEATURE]),
        (_LABEL, network.groups[Group.LABEL]),
        (_CRITERION, network.groups[Group.CRITERION]),
        (_STATISTIC, having("Mean", "InvStdDev")),
    ]
    yield from (f"node [ {style} ]; {_names(nodes)} ;" for style, nodes in styled if nodes)
    for operation, style in _DELAYS.items():
        if nodes := having(operation):  # CNTK's files have no semicolon after these two styles
            yield f"node [ {style} , fillcolor = white ] {_names(nodes)} ;"
    yield f"node [ {_OTHER} ];"


def _label(node: Node) -> str:
    name = _escaped(node.name)
    return f'"{name}" [ label = "{name} {shape_with_samples(node)}\\n{node.operation}" ] ;'


def _edges(roots: Sequence[Node]) -> Iterator[str]:
    """An edge out of a delay starts at a stand-in, so that loops do not tangle the drawing."""
    handled = set()
    pending = list(reversed(roots))
    while pending:
        node = pending.pop()
        if node in handled:
            continue
        handled.add(node)
        for operand in node.operands:
            start = name = _escaped(operand.name)
            if style := _DELAYS.get(operand.operation):
                start = f"{name}.dummy"
                yield f'node [ {style} , label = "{name}\\n({operand.operation})" ] ; "{start}"'
            yield f'"{start}" -> "{_escaped(node.name)}" ;'
        pending += node.operands


def _names(nodes: Sequence[Node]) -> str:
    return " ".join(f'"{_escaped(node.name)}"' for node in nodes)


def _escaped(name: str) -> str:
    return name.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
