"""The hidden layers of SimpleNetworkBuilder's recurrent types."""

import logging

from dtrain.builders.simple.assembler import Assembler
from dtrain.network import Node

log = logging.getLogger(__name__)

_GATES = {"I": "input", "F": "forget", "O": "output"}


class Stack:
    """Layers on top of each other. Layer i takes `top`, which has `width` elements, to the size `sizes[i + 1]`."""

    def __init__(self, assembler: Assembler, features: Node) -> None:
        self.assembler = assembler
        self.top = features
        self.width = assembler.sizes[0]
        self.layers: list[tuple[Node, int]] = []  # the output and the width of each

    @property
    def remaining(self) -> range:
        """The numbers of the hidden layers that are still to be added."""
        return range(len(self.layers), self.assembler.depth)

    @property
    def next_size(self) -> int:
        return self.assembler.sizes[len(self.layers) + 1]

    def push(self, output: Node, width: int | None = None) -> None:
        self.top, self.width = self.assembler.dropout(output), width or self.next_size
        self.layers.append((self.top, self.width))

    def project(self, name: str, rows: int | None = None) -> Node:
        """A new random matrix times the top layer."""
        weights = self.assembler.parameter(name, rows or self.next_size, self.width)
        return self.assembler.node("Times", weights, self.top)

    def add_embedding(self, name: str = "LookupTable") -> None:
        """Embeds each of `lookupTableOrder` stacked words, if that is not 0."""
        net, words = self.assembler, self.assembler.block.count("lookupTableOrder", 0)
        if not words:
            return
        if self.width % words or not self.remaining:
            raise net.block.require("lookupTableOrder").error(
                f"layerSizes must start with a multiple of this (it has {self.width}), and then the embedding's size"
            )
        table = net.parameter("E0", self.next_size, self.width // words)
        self.push(net.node("LookupTable", table, self.top, name=name), words * self.next_size)

    def add_dense(self, random_bias: bool = False) -> None:
        net, layer = self.assembler, len(self.layers)
        product = self.project(f"U{layer}")
        bias = net.parameter(f"B{layer}", self.next_size, 1, None if random_bias else 0.0)
        self.push(net.activate(net.total(product, bias), layer))

    def recur(self, drive: Node, weights: str, activation_of: int | None) -> Node:
        """h = f(drive + weights h(t-1)), where f is the activation of a layer, or none."""
        net, size = self.assembler, self.next_size
        previous = net.past(size)
        state = net.total(drive, net.node("Times", net.parameter(weights, size, size), previous))
        previous.inputs[0] = state = state if activation_of is None else net.activate(state, activation_of)
        return state

    def add_elman_layers(self, own_activations: bool = False, random_first_bias: bool = False) -> None:
        """The remaining layers: recurrent where `recurrentLayer`, counting from 1, lists them."""
        recurrent = self.assembler.block.counts("recurrentLayer", [])
        for layer in self.remaining:
            if layer + 1 in recurrent:
                self.push(self.recur(self.project(f"U{layer}"), f"W{layer}", layer if own_activations else 0))
            else:
                self.add_dense(random_bias=random_first_bias and layer == 0)

    def add_lstm_layers(self, all_recurrent: bool = False) -> None:
        """One LSTM, then for each remaining layer an LSTM if `recurrentLayer` names its input next."""
        block = self.assembler.block
        if not self.remaining:
            raise block.require("layerSizes").error("the size of an LSTM layer is missing before that of the output")
        unused, first = block.counts("recurrentLayer", []), len(self.layers)
        self._add_lstm(0)
        for layer in self.remaining:
            if all_recurrent or unused[:1] == [layer]:
                unused = unused[1:]
                self._add_lstm(layer)
            else:
                self.add_dense()
        if unused and not all_recurrent:
            log.warning(
                "%s: recurrentLayer %s has no effect. The layer from size number %d (counting from 0) is always an "
                "LSTM, and the entries name, in rising order, the inputs of further ones",
                *(block.require("recurrentLayer").location, ":".join(map(str, unused)), first),
            )

    def _add_lstm(self, suffix: int) -> None:
        net, size = self.assembler, self.next_size
        previous, previous_cell = net.past(size), net.past(size)

        def drive(letter: str, bias: float) -> list[Node]:
            return [
                net.total(
                    self.project(f"WX{letter}{suffix}"), net.parameter(f"b{letter.lower()}{suffix}", size, 1, bias)
                ),
                net.node("Times", net.parameter(f"WH{letter}{suffix}", size, size), previous),
            ]

        def gated(letter: str, cell: Node, value: Node) -> Node:
            terms = drive(letter, net.block.real(f"{_GATES[letter]}GateInitVal", -1.0))
            peephole = net.node("DiagTimes", net.parameter(f"WC{letter}{suffix}", size, 1), cell)
            if net.block.boolean(f"const{_GATES[letter].title()}GateValue", False):
                return value
            return net.node("ElementTimes", net.activate(net.total(*terms, peephole), 0), value)

        candidate = net.node("Tanh", net.total(*drive("C", 0.0)))
        cell = net.total(gated("F", previous_cell, previous_cell), gated("I", previous_cell, candidate))
        output = gated("O", cell, net.node("Tanh", cell))
        previous.inputs[0], previous_cell.inputs[0] = output, cell
        self.push(output)
