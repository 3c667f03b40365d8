"""What all of SimpleNetworkBuilder's types share: its common keys, and adding nodes to the network."""

import itertools
from typing import Any

from dtrain.builders import initializers
from dtrain.config import Block
from dtrain.network import Group, Network, Node, create_node

MAX_LAYERS = 1000

_ACTIVATIONS = {"Sigmoid": "Sigmoid", "Tanh": "Tanh", "RectifiedLinear": "RectifiedLinear", "None": None}


class Assembler:
    """A network in the making. `sizes[0]` is the input, and `sizes[1 : depth + 1]` are the hidden layers."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self.network = Network()
        self.sizes = block.counts("layerSizes")
        if not 2 <= len(self.sizes) <= MAX_LAYERS or 0 in self.sizes:
            raise block.require("layerSizes").error(
                f"give 2 to {MAX_LAYERS} sizes above 0, joined by ':': the input, any hidden layers and the output"
            )
        self.depth = len(self.sizes) - 2
        layer_types = block.find("layerTypes")
        self._activations = (layer_types and layer_types.choices(_ACTIVATIONS)) or ["Sigmoid"]
        self._distribution = "uniform" if block.boolean("uniformInit", True) else "gaussian"
        self._scale = block.real("initValueScale", 1.0)
        self._seeds = initializers.Seeds()
        self._numbers = itertools.count(1)

    def node(self, operation: str, *inputs: Node | None, name: str | None = None, **attributes: Any) -> Node:
        name = name or f"AutoName{next(self._numbers)}"
        return self.network.add(create_node(operation, name, inputs, self.block.location, **attributes))

    def tag(self, node: Node, group: Group) -> Node:
        self.network.tag(node, group)
        return node

    def parameter(self, name: str, rows: int, columns: int, value: float | None = None) -> Node:
        """A matrix that is filled with `value`, or else at random."""
        node = self.node("LearnableParameter", name=name, shape=[rows, columns])
        if value is None:
            node.initializer = initializers.random(self._distribution, self._scale, self._seeds.take())
        else:
            node.initializer = initializers.constant(value)
        return node

    def input(self, name: str, size: int, group: Group, sparse: bool = False) -> Node:
        return self.tag(self.node("SparseInputValue" if sparse else "InputValue", name=name, shape=[size]), group)

    def features(self, sparse: bool = False, named: bool = False) -> Node:
        """The input, normalised if the job asks for that. Only the feed-forward type names those nodes."""
        features = self.input("features", self.sizes[0], Group.FEATURE, sparse)
        if not self.block.boolean("applyMeanVarNorm", False):
            return features
        names = ("MeanOfFeatures", "InvStdOfFeatures", "MVNormalizedFeatures") if named else (None, None, None)
        mean, scale = self.node("Mean", features, name=names[0]), self.node("InvStdDev", features, name=names[1])
        return self.node("PerDimMeanVarNormalization", features, mean, scale, name=names[2])

    def activation(self, layer: int) -> str | None:
        return self._activations[min(layer, len(self._activations) - 1)]

    def activate(self, x: Node, layer: int, name: str | None = None) -> Node:
        """The activation of a hidden layer, counted from 0. Where it is linear, `x` itself takes the name."""
        if operation := self.activation(layer):
            return self.node(operation, x, name=name)
        if name:
            self.network.rename(x, name)
        return x

    def dropout(self, x: Node, name: str | None = None) -> Node:
        return self.node("Dropout", x, name=name) if self.block.boolean("addDropoutNodes", False) else x

    def total(self, *terms: Node) -> Node:
        total = terms[0]
        for term in terms[1:]:
            total = self.node("Plus", total, term)
        return total

    def past(self, size: int, x: Node | None = None, steps: int = 1, name: str | None = None) -> Node:
        """An earlier value of `x`. In a loop, `x` is connected once it exists."""
        initial = self.block.real("defaultHiddenActivity", 0.1)
        return self.node("PastValue", x, name=name, shape=[size], time_step=steps, initial=initial)
