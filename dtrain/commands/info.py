"""`dtrain info MODEL`: a model's nodes, their shapes and its parameter counts."""

from collections.abc import Sequence
from pathlib import Path

from dtrain.commands.output import show, table
from dtrain.errors import DtrainError
from dtrain.formats import load_model
from dtrain.formats.dump import shape_with_samples
from dtrain.job import JobLog
from dtrain.monitoring.amounts import counted
from dtrain.network import Group, Network, Node, ancestors
from dtrain.parallel import Communicator

_HEADINGS = ("Node", "Operation", "Shape", "Parameters", "Groups", "Inputs")


def run(arguments: Sequence[str], communicator: Communicator, job_log: JobLog) -> None:
    if len(arguments) != 1:
        raise DtrainError("info takes one model, as in 'dtrain info model.dnn'")
    if communicator.rank == 0:
        network = load_model(Path(arguments[0]))
        rows = [_HEADINGS, *(_row(node, network) for node in ancestors(network))]
        show(f"{table(rows, right=[_HEADINGS.index('Parameters')])}\n\n{_totals(network)}")


def _row(node: Node, network: Network) -> list[str]:
    cells = (
        node.name,
        node.operation,
        shape_with_samples(node),
        f"{node.size:,}" if node.is_parameter else "",
        ", ".join(group for group in Group if node in network.groups[group]),
        ", ".join(operand.name for operand in node.operands),
    )
    return [cell if cell.isprintable() else ascii(cell) for cell in cells]


def _totals(network: Network) -> str:
    parameters = [node for node in network if node.is_parameter]
    total = counted(sum(node.size for node in parameters), "parameter")
    trained = sum(node.size for node in parameters if node.is_trained)
    return f"{counted(len(network), 'node')}; {total} in {counted(len(parameters), 'tensor')}; {trained:,} trainable."
