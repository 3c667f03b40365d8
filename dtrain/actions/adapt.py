"""The `adapt` action: training on from another model, perhaps held close to it."""

from dtrain.actions.context import Context
from dtrain.actions.train import run_training
from dtrain.backends import Backend
from dtrain.config import Block
from dtrain.errors import DtrainError
from dtrain.formats import load_model
from dtrain.network import Network
from dtrain.training.adaptation import Adaptation


def run(block: Block, context: Context) -> None:
    def load_original() -> Network:
        if context.supplied.network:
            return context.supplied.network(context.dtype)
        original = block.require("origModelFileName")
        return load_model(original.path(), original.location)

    def make_adaptation(weight: float, backend: Backend) -> Adaptation:
        name, frozen = block.require("refNodeName"), load_original()
        try:
            reference = frozen[name.text()]
        except DtrainError as error:
            raise name.error(error.message) from None
        return Adaptation(frozen, reference, weight, backend)

    run_training(block, context, load_original, make_adaptation)
