"""`devtest`: CNTK's self-test, which old jobs still hold."""

import logging

from dtrain.actions.context import Context
from dtrain.config import Block

log = logging.getLogger(__name__)


def run(block: Block, context: Context) -> None:
    log.info("There is nothing to do: devtest was CNTK's own self-test.")
