"""Finding at the start the missing files that a later command would stumble over.

The check errs on the side of running: a file that might not be needed, or might yet be written, is let through.
"""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from dtrain.actions.context import Supplied
from dtrain.builders import find_builder
from dtrain.config import Block, Setting
from dtrain.data.plugins import find_reader
from dtrain.errors import DtrainError
from dtrain.job.tasks import Task

_MODEL_KEYS = ("modelPath", "origModelFileName")
_NOT_ONE_FILE = re.compile(r"[*?\[:,]|^-$")  # a pattern, a list, an address or standard input


class Written:
    """What the tasks so far will have written: each of some paths, and those paths with any suffix."""

    def __init__(self) -> None:
        self._stems: list[str] = []
        self.any_model = False  # only an edit script knows where it saves

    def add_outputs(self, task: Task) -> None:
        self._stems += map(os.path.realpath, output_paths(task))
        self.any_model |= task.action.module == "edit"

    def includes(self, path: Path) -> bool:
        name = os.path.realpath(path)
        return any(name == stem or name.startswith(f"{stem}.") for stem in self._stems)

    def includes_epoch_of(self, model: Path) -> bool:
        return self.any_model or any(stem.startswith(os.path.realpath(model)) for stem in self._stems)


def check_inputs(tasks: Sequence[Task], supplied: Supplied) -> None:
    """Raises one error that names every missing file."""
    written = Written()
    written.any_model = supplied.network is not None
    problems: dict[Path, str] = {}
    for task in tasks:
        for path, problem in missing_inputs(task, written, supplied):
            problems.setdefault(path, str(problem))
        if task.action.module == "plot" and "renderCmd" in task.block:
            break  # a shell command may write anything
        written.add_outputs(task)
    if problems:
        raise DtrainError("\n".join(problems.values()))


def missing_inputs(task: Task, written: Written, supplied: Supplied) -> Iterator[tuple[Path, DtrainError]]:
    problem = f"command '{task.command}' needs this file, but it does not exist and no earlier command writes it"
    for setting in _needed(task, written, supplied):
        path = setting.path()
        if not os.path.exists(path) and not written.includes(path):
            yield path, setting.error(problem)


def _needed(task: Task, written: Written, supplied: Supplied) -> Iterator[Setting]:
    block, training = task.block, task.training
    keys = list(task.action.reads)
    builder = find_builder(block) if task.action.module in ("train", "test", "write", "edit") else None
    if training and training.make_mode and (training.model.exists() or written.includes(training.model)):
        return  # it is finished, and will not touch its data
    if training and (training.resumes or written.includes_epoch_of(training.model)):
        keys = []
    elif builder and not training and (builder.is_brainscript or task.action.module != "edit"):
        keys = []  # the builder may stand in for the file
    elif builder and training and builder.key == "NDLNetworkBuilder":
        yield from _present(builder.setting.block(), ["networkDescription"])
    yield from _present(block, [key for key in keys if not (written.any_model and key in _MODEL_KEYS)])
    if task.action.computes:
        for key in ("reader", "cvReader") if training else ("reader",):
            if not supplied.reader(key, training is not None) and (reader := block.optional_block(key)):
                yield from _reader_files(reader, with_labels=task.action.module != "write")


def _reader_files(reader: Block, *, with_labels: bool) -> Iterator[Setting]:
    """Only a reader's plugin knows which of its keys name files."""
    plugin, sections = find_reader(reader), reader.own_blocks()
    keys = [*getattr(plugin, "file_keys", ()), *(getattr(plugin, "label_file_keys", ()) if with_labels else ())]
    inherits_file = not any(section.find("file", inherit=False) for section in sections)
    for section in (reader, *sections):
        for key in keys:
            setting = section.find(key, inherit=section is reader and key == "file" and inherits_file)
            if setting and setting.text() and not _NOT_ONE_FILE.search(setting.text()):
                yield setting


def _present(block: Block, keys: Sequence[str]) -> Iterator[Setting]:
    return (setting for key in keys if (setting := block.find(key)) and setting.text())


def output_paths(task: Task) -> Iterator[Path]:
    """The files that a task writes, perhaps with a suffix."""
    yield from (setting.output_path() for setting in _present(task.block, task.action.writes))
    if task.training:
        yield task.training.model
    if task.action.module == "write" and (writer := task.block.optional_block("writer")):
        for section in writer.own_blocks():
            yield from (setting.output_path() for setting in _present(section, ["file"]))
