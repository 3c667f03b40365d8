"""`edit`: changing models with a MEL script, or saving the network that BrainScript describes."""

import logging

from dtrain.actions.context import Context
from dtrain.actions.rehearsal import Rehearsal
from dtrain.builders import BRAINSCRIPT_KEYS, find_builder
from dtrain.builders.mel import run_script
from dtrain.builders.mel.models import write_model
from dtrain.config import Block

log = logging.getLogger(__name__)


def run(block: Block, context: Context) -> None:
    builder = find_builder(block, BRAINSCRIPT_KEYS)
    if builder is None:
        run_script(block, context.dtype)
        return
    path = block.output_path("outputModelPath")
    if block.boolean("makeMode", True) and path.exists():
        log.info("%s exists, so there is nothing to do; makeMode=false builds it again.", path)
    else:
        write_model(builder.build(), path, context.dtype)


def check(block: Block, rehearsal: Rehearsal) -> None:
    unfinished = len(rehearsal.unfinished)
    rehearsal.attempt(block, lambda: run(block, rehearsal.context))
    if len(rehearsal.unfinished) > unfinished:
        rehearsal.promise_anything()
