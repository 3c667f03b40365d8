"""`export`: a model as ONNX, or its parameters as arrays."""

import logging

from dtrain.actions.context import Context
from dtrain.actions.networks import named_nodes, saved_network
from dtrain.config import Block
from dtrain.formats.export import export

log = logging.getLogger(__name__)


def run(block: Block, context: Context) -> None:
    path, network = block.output_path("outputFile"), saved_network(block, context)
    outputs = named_nodes(block, "outputNodeNames", network, strict=True)
    export(network, path, outputs, block.path("modelPath", None))
    log.info("Exported to %s", path)
