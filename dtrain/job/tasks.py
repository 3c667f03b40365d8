"""The job's commands, spelt out as the list of actions that it will run."""

import glob
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from dtrain.actions.table import Action, command_actions
from dtrain.config import Block
from dtrain.config.commands import sgd_block
from dtrain.errors import suggestion


@dataclass(frozen=True)
class Training:
    """What a task that trains will make."""

    model: Path
    epochs: int
    make_mode: bool

    @property
    def resumes(self) -> bool:
        """Whether an earlier run has left something that this one will go on from."""
        earlier = self.model.parent.glob(f"{glob.escape(self.model.name)}.[0-9]*")
        return self.make_mode and (self.model.exists() or any(earlier))


@dataclass(frozen=True)
class Task:
    """One action of one command. Both names are spelt as in the job."""

    command: str
    name: str
    action: Action
    block: Block

    @cached_property
    def training(self) -> Training | None:
        return _training(self.block) if self.action.trains else None


def plan_tasks(top: Block, commands: Sequence[str]) -> list[Task]:
    """Fetches every command's block, so that a mistake in the last one stops the job before the first has run."""
    tasks = []
    for command in commands:
        block = _command_block(top, command)
        tasks += [Task(command, name, action, block) for name, action in command_actions(block)]
    return tasks


def _command_block(top: Block, command: str) -> Block:
    setting = top.find(command)
    if setting is None or not setting.is_block:
        problem = f"the job has no block named '{command}'.{suggestion(command, top.own_keys())}"
        listed = top.find("command")
        raise listed.error(problem) if listed else top.error(f"there is no key 'command', and {problem}")
    return setting.block()


def _training(block: Block) -> Training:
    sgd = sgd_block(block)
    return Training(sgd.output_path("modelPath"), sgd.count("maxEpochs"), block.boolean("makeMode", True))
