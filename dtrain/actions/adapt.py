"""The `adapt` action: training on from another model, perhaps held close to it."""

from functools import partial

from dtrain.actions.context import Context
from dtrain.actions.rehearsal import Rehearsal
from dtrain.actions.train import check_training, run_training
from dtrain.backends import Backend
from dtrain.config import Block
from dtrain.errors import DtrainError
from dtrain.formats import load_model
from dtrain.network import Network
from dtrain.training.adaptation import Adaptation


def run(block: Block, context: Context) -> None:
    block.require("origModelFileName")
    run_training(block, context, partial(_load_original, block), partial(_make_adaptation, block))


def check(block: Block, rehearsal: Rehearsal) -> None:
    block.find("refNodeName")  # accepted without KL regularisation too
    check_training(block, rehearsal, partial(_load_original, block), partial(_make_adaptation, block))


def _load_original(block: Block) -> Network:
    original = block.require("origModelFileName")
    return load_model(original.path(), original.location)


def _make_adaptation(block: Block, weight: float, backend: Backend) -> Adaptation:
    name, frozen = block.require("refNodeName"), _load_original(block)
    try:
        reference = frozen[name.text()]
    except DtrainError as error:
        raise name.error(error.message) from None
    return Adaptation(frozen, reference, weight, backend)
