"""From a record to a network: which nodes belong to it, their names and their groups."""

from collections import Counter, deque
from collections.abc import Iterable

from dtrain.builders.brainscript.graph import Graph
from dtrain.builders.brainscript.values import Record, Task, Thunk, flattened, mistyped
from dtrain.errors import DtrainError, suggestion
from dtrain.network import Group, Network, Node

_GROUP_MEMBERS = {
    "criterionNodes": Group.CRITERION,
    "evaluationNodes": Group.EVALUATION,
    "featureNodes": Group.FEATURE,
    "labelNodes": Group.LABEL,
    "outputNodes": Group.OUTPUT,
}
_MOST_UNDERSCORES = 16


def collect(record: Record, graph: Graph) -> Task[Network]:
    queue: deque[Node] = deque()
    for member, group in _GROUP_MEMBERS.items():
        if member in record.members:
            for node in (yield from _group(member, record.members[member])):
                graph.tags[node].append(group)
                queue.append(node)
    names: dict[Node, str] = {}
    for member in sorted(record.members.keys() - _GROUP_MEMBERS.keys()):
        value = yield record.members[member]
        if isinstance(value, Node):
            names[value] = member
            queue.append(value)
    reached: dict[Node, None] = {}
    while queue:
        node = queue.popleft()
        if node not in reached:
            reached[node] = None
            queue += yield from graph.inputs(node)
            if isinstance(axis := graph.axes.get(node), Node):
                queue.append(axis)
    for node, name in names.items():
        node.name = name
    return _assemble(reached, graph)


def _group(member: str, thunk: Thunk) -> Task[list[Node]]:
    nodes = yield from flattened((yield thunk))
    for node in nodes:
        if not isinstance(node, Node):
            raise DtrainError(mistyped(f"each of the {member}", "a node", node).message, thunk.expression.site)
    return nodes


def _assemble(nodes: Iterable[Node], graph: Graph) -> Network:
    network = Network()
    clashes: Counter[str] = Counter()
    for node in nodes:
        path = node.name
        while node.name in network and ("." in path or "[" in path):
            clashes[path] += 1
            count = clashes[path]
            node.name = f"{'_' * count}{path}" if count <= _MOST_UNDERSCORES else f"_{count}_{path}"
        network.add(node)
        for group in graph.tags.get(node, ()):
            network.tag(node, group)
    for node in network:
        if node in graph.axes:
            node.attributes["axis"] = _axis(network, node, graph.axes[node]).name
    return network


def _axis(network: Network, user: Node, axis: Node | str) -> Node:
    found = network.find(axis) if isinstance(axis, str) else axis
    if found is None or found.operation != "DynamicAxis":
        name = axis if isinstance(axis, str) else axis.name
        hint = suggestion(name, (node.name for node in network if node.operation == "DynamicAxis"))
        raise user.error(f"its dynamicAxis '{name}' is no DynamicAxis of the network.{hint}")
    return found
