"""The values of `action`. Each is a module of this package with `run(block, context)`, imported when it is used.

A module's `check(block, rehearsal)` reads all that its `run` does, through the same functions, but writes nothing.
An action that writes only models and dumps needs none, since a rehearsal keeps those off the disk.
"""

import importlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dtrain.actions.context import Context
from dtrain.config import Block

if TYPE_CHECKING:
    from dtrain.actions.rehearsal import Rehearsal


@dataclass(frozen=True)
class Action:
    """`reads` and `writes` are the keys that name its files, for the check at the start of a job."""

    module: str
    on_all_ranks: bool = False  # otherwise on rank 0, while the others wait
    computes: bool = False  # it runs a network over the data of a `reader`
    trains: bool = False
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()

    def run(self, block: Block, context: Context) -> None:
        importlib.import_module(f"{__package__}.{self.module}").run(block, context)

    def check(self, block: Block, rehearsal: "Rehearsal") -> None:
        module = importlib.import_module(f"{__package__}.{self.module}")
        if hasattr(module, "check"):
            module.check(block, rehearsal)
        else:
            rehearsal.attempt(block, lambda: module.run(block, rehearsal.context))


_TRAIN = Action("train", on_all_ranks=True, computes=True, trains=True)
_TEST = Action("test", on_all_ranks=True, computes=True, reads=("modelPath",))
_DUMP = Action("dumpnode", reads=("modelPath",), writes=("outputFile", "modelPath"))
_STATISTICS = Action(
    "pbn", on_all_ranks=True, computes=True, reads=("modelPath",), writes=("modelPath", "newModelPath")
)

ACTIONS: Mapping[str, Action] = {
    "train": _TRAIN,
    "trainRNN": _TRAIN,
    "adapt": Action("adapt", on_all_ranks=True, computes=True, trains=True, reads=("origModelFileName",)),
    "test": _TEST,
    "eval": _TEST,
    "cv": Action("cv", on_all_ranks=True, computes=True),
    "write": Action("write", computes=True, reads=("modelPath",), writes=("outputPath",)),
    "edit": Action("edit", reads=("editPath",), writes=("outputModelPath",)),
    "dumpnode": _DUMP,
    "dumpNodes": _DUMP,
    "plot": Action("plot", reads=("modelPath",)),
    "SVD": Action("svd", reads=("modelPath",), writes=("outputModelPath",)),
    "convertdbn": Action("convertdbn", reads=("dbnModelPath",), writes=("modelPath",)),
    "exportdbn": Action("exportdbn", reads=("modelPath",), writes=("dbnModelPath",)),
    "export": Action("export", reads=("modelPath",), writes=("outputFile",)),
    "pbn": _STATISTICS,
    "bnstat": _STATISTICS,
    "createLabelMap": Action("create_label_map"),
    "writeWordAndClass": Action(
        "word_classes",
        reads=("inputFile",),
        writes=("outputVocabFile", "outputWord2Cls", "outputCls2Index", "outputMappingFile"),
    ),
    "devtest": Action("devtest", on_all_ranks=True),
}


def command_actions(command: Block) -> list[tuple[str, Action]]:
    """Each with its name as the job spells it."""
    names = command.texts("action", None)
    if not names:
        return [("train", _TRAIN)]
    return list(zip(names, command.require("action").choices(ACTIONS), strict=True))
