"""A network as programs see it: to make, inspect, change, compute and save."""

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from numbers import Real
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from dtrain import network as graph
from dtrain.api.computation import Computation, Names, find_nodes, has_sequences
from dtrain.api.node import Node, fitted
from dtrain.api.scopes import find_scope
from dtrain.api.streams import Data, by_input
from dtrain.backends import create_backend
from dtrain.builders import initializers
from dtrain.config.scalars import to_choice
from dtrain.engine import Engine
from dtrain.errors import DtrainError
from dtrain.formats import load_model, save_model
from dtrain.formats.export import export
from dtrain.network import Group

_DISTRIBUTIONS = {kind: kind for kind in initializers.DISTRIBUTIONS}


class Network:
    """Named nodes, and the groups that tell a job which to use. `Network()` is an empty one.

    Wherever a node is named, letter case does not matter.
    """

    def __init__(self) -> None:
        self._graph = graph.Network()
        self._dtype: np.dtype[Any] = np.dtype(np.float32)
        self._nodes: dict[graph.Node, Node] = {}
        self._is_valid = False
        self._prefix = ""
        self._seeds = initializers.Seeds()
        self._engine: Engine | None = None
        self._computations: dict[tuple[object, ...], Computation] = {}

    def __getitem__(self, name: str) -> Node:
        return self._public(self._graph[name])

    def __contains__(self, item: str | Node) -> bool:
        return item._network is self if isinstance(item, Node) else self._graph.find(item) is not None

    def __iter__(self) -> Iterator[Node]:
        return iter([self._public(node) for node in self._graph])

    def __len__(self) -> int:
        return len(self._graph)

    def __repr__(self) -> str:
        return f"<Network of {len(self)} nodes>"

    def matching(self, pattern: str) -> list[Node]:
        """The nodes whose names fit a pattern with one `*`, in name order."""
        if pattern.count("*") > 1:
            raise DtrainError(f"a pattern may have only one '*', so not '{pattern}'")
        return [self._public(node) for node in self._graph.matching(pattern)]

    def group(self, name: str) -> list[Node]:
        """The nodes tagged "feature", "label", "criterion", "evaluation" or "output"."""
        return [self._public(node) for node in self._graph.groups[_group(name)]]

    def nodes_and_names(self, scope: str = "", *, name_prefix: str | None = None) -> Iterator[tuple[str, Node]]:
        """Each node of a macro's scope, or of the network, with its dotted name.

        A node comes before those whose names extend its own. With `name_prefix`, the names start with that in
        place of the scope.
        """
        nodes = find_scope(self._graph, scope).nodes(members_first=False)
        depth = scope.count(".") + 1 if scope else 0

        def named(node: graph.Node) -> str:
            parts = [name_prefix, *node.name.split(".")[depth:]]
            return node.name if name_prefix is None else ".".join(filter(None, parts))

        return ((named(node), self._public(node)) for node in nodes)

    def apply(self, fn: Callable[[Node], object], scope: str = "") -> Self:
        """Calls `fn` once on each node of a macro's scope, or of the network, and returns the network.

        A node comes after those whose names extend its own.
        """
        for node in find_scope(self._graph, scope).nodes(members_first=True):
            fn(self._public(node))
        return self

    def add(
        self, operation: str, *inputs: Node | float, name: str | None = None, tag: str | None = None, **settings: Any
    ) -> Node:
        """A new node of any operation. A number among the inputs becomes a constant."""
        operands = [self._operand(source) for source in inputs]
        group = None if tag is None else _group(tag)
        node = graph.create_node(operation, self._new_name(operation, name), operands, None, **settings)
        if node.is_parameter:
            node.initializer = initializers.constant(0)
        self._changed().add(node)
        if group:
            self._graph.tag(node, group)
        return self._public(node)

    def input(self, name: str, shape: int | Sequence[int], *, tag: str = "feature", sparse: bool = False) -> Node:
        """A new input, which the stream or the array of this name feeds."""
        return self.add("SparseInputValue" if sparse else "InputValue", name=name, tag=tag, shape=shape)

    def parameter(
        self,
        name: str | None,
        shape: int | Sequence[int],
        init: str | ArrayLike = "glorotUniform",
        *,
        scale: float = 1.0,
        multiplier: float = 1.0,
    ) -> Node:
        """A new parameter, in whose shape a 0 is inferred.

        `init` is its value, or a distribution whose spread `scale` multiplies. `multiplier` scales its learning rate.
        """
        try:
            kind = to_choice(init, _DISTRIBUTIONS) if isinstance(init, str) else None
        except ValueError as wanted:
            raise DtrainError(f"init={init!r} is not {wanted}") from None
        public = self.add("LearnableParameter", name=name, shape=shape, multiplier=multiplier)
        node = public._node
        if kind:
            node.initializer = initializers.random(kind, scale, self._seeds.take())
        else:
            value = np.array(init)
            node.initializer = lambda shape: np.array(
                fitted(node, value, (shape[0], math.prod(shape[1:]))).T, order="C"
            )
        return public

    def tag(self, node: Node, group: str) -> None:
        """Adds a node to one of the groups."""
        self._graph.tag(self._operand(node), _group(group))

    @contextmanager
    def scope(self, name: str) -> Iterator[None]:
        """Nodes made in the block get names that start with `name.`, as those of a macro do."""
        outer, self._prefix = self._prefix, f"{self._prefix}{name}."
        try:
            yield
        finally:
            self._prefix = outer

    def evaluate(self, inputs: Mapping[str, Data] | None = None, nodes: Names | None = None) -> dict[str, Any]:
        """The values of any nodes, by default the outputs, in inference mode. See `Evaluator.evaluate` for the forms.

        No state is kept: for a recurrent network, an array is one whole sequence.
        """
        network = self._validated()
        return self._compute(
            by_input(inputs), network.groups[Group.OUTPUT] if nodes is None else find_nodes(network, nodes)
        )

    def gradients(
        self,
        inputs: Mapping[str, Data] | None = None,
        nodes: Names | None = None,
        *,
        criterion: str | Node | None = None,
    ) -> dict[str, Any]:
        """The gradient of a criterion, summed over the samples, with respect to any nodes, in inference mode.

        The defaults are all trained parameters and the first criterion. Each gradient has the form of the value.
        """
        network = self._validated()
        if criterion is None and not network.groups[Group.CRITERION]:
            raise DtrainError("the network has no criterion node, so name one with criterion=")
        root = network.groups[Group.CRITERION][0] if criterion is None else find_nodes(network, criterion)[0]
        trained = [node for node in graph.ancestors([root]) if node.is_trained]
        return self._compute(by_input(inputs), trained if nodes is None else find_nodes(network, nodes), root)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a model file."""
        save_model(self._validated(), Path(path))

    def export(self, path: str | os.PathLike[str], outputs: Names = ()) -> None:
        """Writes a file .onnx, .npz or .safetensors, as `dtrain export` does."""
        export(self._validated(), Path(path), find_nodes(self._graph, outputs))

    def _public(self, node: graph.Node) -> Node:
        if node not in self._nodes:
            self._nodes[node] = Node(self, node)
        return self._nodes[node]

    def _operand(self, source: object) -> graph.Node:
        if isinstance(source, Real):
            return self.parameter(None, 1, float(source), multiplier=0.0)._node
        if not isinstance(source, Node):
            raise TypeError(f"the input of a node is a Node or a number, not {type(source).__name__}")
        if source._network is not self:
            raise DtrainError(f"the node '{source.name}' belongs to another network")
        return source._node

    def _new_name(self, operation: str, name: str | None) -> str:
        if name:
            return self._prefix + name
        number = len(self)
        while f"{self._prefix}{operation}{number}" in self._graph:
            number += 1
        return f"{self._prefix}{operation}{number}"

    def _changed(self) -> graph.Network:
        self._is_valid, self._engine = False, None
        self._computations.clear()
        return self._graph

    def _validated(self) -> graph.Network:
        if not self._is_valid:
            try:
                self._graph.validate()
            except (ArithmeticError, LookupError, TypeError, ValueError) as error:
                raise DtrainError(f"a node has a setting of the wrong length or range ({error})") from error
            self._graph.convert_values(self._dtype)
            self._is_valid = True
        return self._graph

    def _compute(
        self, inputs: Mapping[str, Data], nodes: Sequence[graph.Node], criterion: graph.Node | None = None
    ) -> dict[str, Any]:
        self._engine = self._engine or Engine(self._graph, create_backend("cpu", self._dtype))
        self._engine.load()  # the program may have changed any value in place
        key = (criterion, *nodes)
        if key not in self._computations:
            self._computations[key] = Computation(self._engine, list(nodes), criterion)
        computation = self._computations[key]
        return computation.for_sequences(inputs) if has_sequences(inputs) else computation.for_samples(inputs)[0]

    def _copy(self, dtype: DTypeLike) -> graph.Network:
        network = self._validated().copied()
        network.convert_values(dtype)
        return network


def load(path: str | os.PathLike[str]) -> Network:
    """The network in a model file of dtrain's or CNTK's. Its values keep their precision."""
    network = Network()
    network._graph = load_model(Path(path))
    network._dtype = np.result_type(
        np.float32, *{node.value.dtype for node in network._graph if node.value is not None}
    )
    network._seeds = initializers.Seeds(used=len(network))
    return network


def _group(name: str) -> Group:
    try:
        return Group(name.lower())
    except ValueError:
        raise DtrainError(f"there is no group '{name}'; the groups are {', '.join(Group)}") from None
