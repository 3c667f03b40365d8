"""`convertdbn`: a model from a DBN file, with the nodes that SimpleNetworkBuilder would give it."""

import logging

import numpy as np

from dtrain.actions.context import Context
from dtrain.builders.simple.assembler import Assembler
from dtrain.builders.simple.outputs import add_criteria
from dtrain.config import Block
from dtrain.formats import save_model
from dtrain.formats.dbn import OUTPUT_LAYER, Dbn, read_dbn
from dtrain.network import Group, Network, Node

log = logging.getLogger(__name__)

_CRITERIA = {"trainingCriterion": "CrossEntropyWithSoftmax", "evalCriterion": "ErrorPrediction"}


def run(block: Block, context: Context) -> None:
    target, dbn = block.output_path("modelPath"), read_dbn(block.path("dbnModelPath"))
    network = _network(dbn, block)
    network.validate()
    network.convert_values(context.dtype)
    save_model(network, target)
    log.info("Converted %d layers to %s", len(dbn.layers), target)


def _network(dbn: Dbn, block: Block) -> Network:
    """A stack that does not end in an output layer has only been pre-trained, and gets a new one."""
    is_complete = dbn.layers[-1].kind == OUTPUT_LAYER
    sizes = [dbn.layers[0].weights.shape[1], *(len(layer.bias) for layer in dbn.layers)]
    if not is_complete:
        sizes.append(block.count("outputLayerSize", 0) or sizes[-1])
    criteria = {key: block.text(key, "") or default for key, default in _CRITERIA.items()}
    net = Assembler(block.overridden(layerSizes=":".join(map(str, sizes)), applyMeanVarNorm=True, **criteria))

    x = net.features(named=True)
    frames = sizes[0] // dbn.mean.size
    with np.errstate(divide="ignore"):
        x.operands[1].value, x.operands[2].value = np.tile(dbn.mean, frames), np.tile(1 / dbn.deviation, frames)
    for number, layer in enumerate(dbn.layers):
        x = _affine(net, number, x)
        net.network[f"W{number}"].value, net.network[f"B{number}"].value = layer.weights.T, layer.bias
        if not layer.is_linear:
            x = net.activate(x, number, f"H{number + 1}")
    if not is_complete:
        x = _affine(net, len(dbn.layers), x)
    net.network.rename(x, "HLast")

    labels = add_criteria(net, x)
    if dbn.priors is not None if is_complete else block.boolean("needPrior", False):
        prior = net.node("Mean", labels, name="Prior")
        prior.value = dbn.priors if is_complete else None
        x = net.node("Minus", x, net.node("Log", prior, name="LogOfPrior"), name="ScaledLogLikelihood")
    net.tag(x, Group.OUTPUT)
    return net.network


def _affine(net: Assembler, number: int, x: Node) -> Node:
    inputs, outputs = net.sizes[number : number + 2]
    product = net.node("Times", net.parameter(f"W{number}", outputs, inputs), x, name=f"W{number}*H{number}")
    return net.node("Plus", product, net.parameter(f"B{number}", outputs, 1, 0.0), name=f"{product.name}+B{number}")
