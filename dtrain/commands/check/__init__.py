"""`dtrain check`: all that can be found out about a job without training or writing anything."""

import logging
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np

from dtrain.actions.context import Context
from dtrain.actions.rehearsal import Findings, Rehearsal
from dtrain.backends import create_backend
from dtrain.commands.arguments import load_job
from dtrain.commands.check.summary import Summaries
from dtrain.commands.check.unread import unread_key_warnings
from dtrain.commands.output import show
from dtrain.config import Block
from dtrain.config.commands import command_names
from dtrain.errors import DtrainError
from dtrain.formats.drafts import Drafts, drafting
from dtrain.job import JobLog
from dtrain.job.devices import DeviceSettings
from dtrain.job.inputs import Written, missing_inputs, output_paths
from dtrain.job.runner import JobSettings, is_parallel
from dtrain.job.tasks import Task, plan_tasks
from dtrain.job.threads import choose_threads
from dtrain.monitoring.amounts import counted
from dtrain.parallel import Communicator, SingleCommunicator


def run(arguments: Sequence[str], communicator: Communicator, job_log: JobLog) -> None:
    communicator.on_first_rank(lambda: _check(arguments, communicator, job_log))


def _check(arguments: Sequence[str], communicator: Communicator, job_log: JobLog) -> None:
    with _collecting_warnings(job_log) as warnings, drafting() as drafts:
        top = load_job(arguments, "dtrain check")
        errors, unfinished = _rehearse(top, communicator, job_log, drafts)
    warnings |= dict.fromkeys(unread_key_warnings(top, unfinished))
    lines = [*(f"WARNING: {warning}" for warning in warnings), *(f"ERROR: {error}" for error in errors)]
    if lines:
        show("\n".join([*lines, ""]))
    verdict = f"{counted(len(errors), 'error')} and {counted(len(warnings), 'warning')}"
    if errors:
        job_log.trace_level = 0  # there is no call stack to show
        raise DtrainError(f"the check found {verdict}")
    show(f"The check found {verdict}.")


def _rehearse(top: Block, communicator: Communicator, job_log: JobLog, drafts: Drafts) -> tuple[list[str], list[Block]]:
    """Prints what each command has to work with. Gives the errors, and the blocks that were not read to the end."""
    rehearsal = Rehearsal(_context(np.dtype(np.float32)), drafts)
    if settings := rehearsal.settings(top, lambda: JobSettings.read(top, communicator)):
        rehearsal.context = _context(settings.dtype)
    rehearsal.settings(top, lambda: is_parallel(top, communicator))
    rehearsal.settings(top, lambda: choose_threads(top, SingleCommunicator()))
    if rehearsal.settings(top, lambda: job_log.read_settings(top)):
        rehearsal.attempt(top, lambda: top.output_path("stderr"))
    commands = rehearsal.attempt(top, lambda: command_names(top)) or []
    errors = rehearsal.findings.errors
    if "paralleltrain" not in map(str.lower, top.own_keys()):
        top = top.overridden(parallelTrain=True)  # as on several ranks, so that ParallelTrain blocks are read

    written, summaries = Written(), Summaries(all_nodes=job_log.trace_level >= 1)
    for command in commands:
        rehearsal.command, rehearsal.findings = command, Findings(errors)
        tasks = rehearsal.attempt(top, partial(plan_tasks, top, [command]))
        if tasks is None:
            rehearsal.promise_anything()
            written.any_model = True
        for task in tasks or ():
            rehearsal.findings = Findings(errors)
            _check_task(task, rehearsal, written)
            show(summaries.of(task, rehearsal.findings))
    return list(errors), rehearsal.unfinished


def _check_task(task: Task, rehearsal: Rehearsal, written: Written) -> None:
    block = task.block
    with suppress(DtrainError):  # a bad value, which the action will come upon too
        for path, problem in missing_inputs(task, written, rehearsal.context.supplied):
            if os.path.realpath(path) not in rehearsal.missing:
                rehearsal.record(block, problem)
                rehearsal.missing.add(os.path.realpath(path))
    if task.action.computes:
        rehearsal.settings(block, lambda: DeviceSettings.read(block))
    try:
        task.action.check(block, rehearsal)
        written.add_outputs(task)
        _check_outputs(task, rehearsal)
    except DtrainError as error:
        rehearsal.record(block, error)
        rehearsal.unfinished.append(block)
        rehearsal.promise_anything()
        written.any_model = True


def _check_outputs(task: Task, rehearsal: Rehearsal) -> None:
    for path in output_paths(task):
        if rehearsal.drafts.find(path) is None:
            rehearsal.promise(path)
        rehearsal.attempt(task.block, partial(_check_writable, path))


def _check_writable(path: Path) -> None:
    folder = next(folder for folder in path.absolute().parents if os.path.exists(folder))
    if path != Path("-") and not os.path.exists(path) and not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise DtrainError(f"'{path}' cannot be written, since '{folder}' is not a folder that you may write to")


def _context(dtype: np.dtype[np.floating]) -> Context:
    """One rank on the plainest backend, since the job may be meant for other hosts than this."""
    backend = create_backend("reference", dtype)
    return Context(SingleCommunicator(), dtype, lambda block: backend, lambda epochs, loss: None, time.time())


@contextmanager
def _collecting_warnings(job_log: JobLog) -> Iterator[dict[str, None]]:
    """Keeps all lines out of the log, since they would tell of work that is not done. Warnings are the keys."""
    warnings: dict[str, None] = {}

    def collect(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING:
            warnings[record.getMessage()] = None
        return False

    job_log.addFilter(collect)
    try:
        yield warnings
    finally:
        job_log.removeFilter(collect)
