"""A node as programs see it."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dtrain import network as graph

if TYPE_CHECKING:
    from dtrain.api.network import Network


class Node:
    """One node of a Network, which makes them. `@`, `+`, `-` and `*` add Times, Plus, Minus and ElementTimes nodes."""

    # Makes NumPy leave `array * node` to this class, which refuses it, in place of making a node for each element.
    __array_ufunc__ = None

    def __init__(self, network: Network, node: graph.Node) -> None:
        self._network, self._node = network, node

    @property
    def name(self) -> str:
        return self._node.name

    @name.setter
    def name(self, name: str) -> None:
        self._network._changed().rename(self._node, name)

    @property
    def operation(self) -> str:
        """The kind of node, such as "Times" or "LearnableParameter"."""
        return self._node.operation

    @property
    def settings(self) -> dict[str, Any]:
        """A copy of what the node was made with, besides its inputs."""
        return copy.deepcopy(self._node.attributes)

    @property
    def inputs(self) -> tuple[Node, ...]:
        return tuple(map(self._network._public, self._node.operands))

    @inputs.setter
    def inputs(self, inputs: Sequence[Node]) -> None:
        self._node.inputs = [self._network._operand(source) for source in inputs]
        self._network._changed()

    @property
    def shape(self) -> tuple[int, ...]:
        """The dimensions of one sample, or of a parameter, in CNTK's order."""
        self._network._validated()
        return self._node.shape

    @property
    def has_value(self) -> bool:
        """True for parameters, and for statistics that have been computed."""
        return self._node.value is not None or self._node.initializer is not None

    @property
    def value(self) -> NDArray[np.floating[Any]]:
        """The stored value as rows and columns. Changing this array changes the node."""
        self._network._validated()
        if self._node.value is None:
            raise self._node.error("it stores no value; Network.evaluate computes one")
        if not (self._node.value.flags.writeable and self._node.value.flags.c_contiguous):
            self._node.value = np.array(self._node.value, order="C")
        return self._node.as_matrix(self._node.value)

    @value.setter
    def value(self, value: ArrayLike) -> None:
        self._network._validated()
        if not graph.definition_of(self._node).stored:
            raise self._node.error("only parameters and statistics have a value to set")
        matrix = fitted(self._node, value, self._node.matrix_shape)
        if self._node.value is None:
            self._node.value = np.zeros(self._node.shape[::-1], self._network._dtype)
        self.value[...] = matrix

    def __matmul__(self, other: Node) -> Node:
        return self._network.add("Times", self, other)

    def __add__(self, other: Node | float) -> Node:
        return self._network.add("Plus", self, other)

    def __radd__(self, other: float) -> Node:
        return self._network.add("Plus", other, self)

    def __sub__(self, other: Node | float) -> Node:
        return self._network.add("Minus", self, other)

    def __rsub__(self, other: float) -> Node:
        return self._network.add("Minus", other, self)

    def __mul__(self, other: Node | float) -> Node:
        return self._network.add("ElementTimes", self, other)

    def __rmul__(self, other: float) -> Node:
        return self._network.add("ElementTimes", other, self)

    def __neg__(self) -> Node:
        return self._network.add("Negate", self)

    def __repr__(self) -> str:
        return f"<{self.operation} '{self.name}'>"


def fitted(node: graph.Node, value: ArrayLike, shape: tuple[int, int]) -> NDArray[Any]:
    """`value` as a matrix of this shape. A number fills it, and a vector may stand for a single row or column."""
    array = np.asarray(value)
    if array.dtype.kind not in "fiub":
        raise node.error(f"its value must be real numbers, not {array.dtype}")
    if array.ndim == 1 and 1 in shape and array.size == max(shape):
        array = array.reshape(shape)
    if array.shape not in ((), shape):
        raise node.error(f"its value has {shape[0]} rows and {shape[1]} columns, so not the shape {array.shape}")
    return np.broadcast_to(array, shape)
