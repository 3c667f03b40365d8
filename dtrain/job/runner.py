"""A job from its first check to its last line."""

import logging
import time
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from dtrain.actions.context import Context, Supplied
from dtrain.config import Block, format_config
from dtrain.config.commands import command_names
from dtrain.config.ranges import read_real
from dtrain.errors import DtrainError
from dtrain.files import replacing
from dtrain.job.devices import Devices
from dtrain.job.inputs import check_inputs
from dtrain.job.log import JobLog
from dtrain.job.progress import ProgressTracing
from dtrain.job.tasks import Task, plan_tasks
from dtrain.job.threads import choose_threads
from dtrain.parallel import Communicator, SingleCommunicator

log = logging.getLogger(__name__)

_PRECISIONS: dict[str, np.dtype[Any]] = {"float": np.dtype(np.float32), "double": np.dtype(np.float64)}
_KEYS_OF_ONE_RANK = ("deviceid", "excludeddevices", "numcputhreads", "stderr", "currentdirectory")
_BANNER_WIDTH = 78


@dataclass(frozen=True)
class Outcome:
    """The figures that one action of one command has left."""

    command: str
    action: str
    results: list[Any]


@dataclass(frozen=True)
class JobSettings:
    """The top-level keys, but for those of the log, the threads and the devices."""

    dtype: np.dtype[Any]
    done_file: Path | None
    stall_timeout: float
    traces_progress: bool

    @classmethod
    def read(cls, top: Block, communicator: Communicator) -> "JobSettings":
        return cls(
            dtype=read_precision(top),
            done_file=top.output_path("doneFile", None),
            stall_timeout=read_real(
                top, "stallTimeout", communicator.stall_timeout, lambda seconds: seconds > 0, "above 0"
            ),
            traces_progress=top.boolean("progressTracing", False),
        )


def run_job(top: Block, communicator: Communicator, job_log: JobLog, supplied: Supplied | None = None) -> list[Outcome]:
    """Runs the commands on all ranks, which call this together with a log that they have entered.

    An error is raised on the rank that meets it, and the caller must then end the others with `communicator.abort`.
    """
    started, supplied = time.time(), supplied or Supplied()
    job_log.rank = communicator.rank
    _check_same_job(top, communicator)
    commands = command_names(top)
    job_log.configure(top, commands, parallel=is_parallel(top, communicator))
    tasks = plan_tasks(top, commands)
    job_log.start(resumes=any(task.training and task.training.resumes for task in tasks))
    if job_log.trace_level >= 1:
        log.info("The job, merged and with its variables replaced:\n\n%s\n", format_config(top))

    settings = JobSettings.read(top, communicator)
    dtype, done_file, communicator.stall_timeout = settings.dtype, settings.done_file, settings.stall_timeout
    threads = choose_threads(top, communicator)
    log.info("Using %d CPU threads.", threads)
    devices = Devices(communicator, dtype, threads)
    for task in tasks:
        if task.action.computes:
            devices.choose(task.block)  # for its complaints, which should not come hours into the job
    communicator.on_first_rank(lambda: check_inputs(tasks, supplied))
    is_traced = settings.traces_progress and communicator.rank == 0
    tracing = ProgressTracing(tasks, job_log.status_line, enabled=is_traced)
    tracing.announce()

    context = Context(communicator, dtype, devices.backend, tracing.update, started, supplied, job_log.status_line)
    outcomes = []
    for task in tasks:
        if task.action.computes:
            devices.show_map(task.block)
        # A backend brings threads of its own, and calls BLAS on each.
        with threadpool_limits(1 if task.action.computes else threads), tracing.running(task):
            outcomes.append(_run_task(task, context, job_log.trace_level))
        if task.training:  # later commands read the trained model
            context = replace(context, supplied=replace(supplied, network=None))
    if done_file:
        communicator.on_first_rank(lambda: _write_done_file(done_file, communicator.host))
    log.info("__COMPLETED__" if job_log.timestamping else "COMPLETED.")
    return outcomes


def _run_task(task: Task, context: Context, trace_level: int) -> Outcome:
    title = f"{task.command} command ({task.name} action)"
    rule = "#" * _BANNER_WIDTH
    log.info("\n%s\n# %s #\n%s\n", rule, title.ljust(_BANNER_WIDTH - 4), rule)
    communicator = context.communicator
    if task.action.on_all_ranks:
        own = replace(context, results=[])
        task.action.run(task.block, own)
        communicator.barrier()
    else:
        own = replace(context, results=[], communicator=SingleCommunicator())
        communicator.on_first_rank(lambda: task.action.run(task.block, own))
    if trace_level >= 1:
        log.info('Action "%s" complete.', task.name)
    return Outcome(task.command, task.name, own.results)


def _check_same_job(top: Block, communicator: Communicator) -> None:
    """Ranks that read different copies of a job file would train different networks, or wait for ever."""
    digests = {
        key: zlib.crc32(entry.source.text.encode(errors="backslashreplace"))
        for key, entry in top.table.entries.items()
        if key not in _KEYS_OF_ONE_RANK
    }
    first, *others = communicator.gather_all(digests)
    for rank, other in enumerate(others, 1):
        if keys := sorted(key for key in first.keys() | other.keys() if first.get(key) != other.get(key)):
            raise DtrainError(f"ranks 0 and {rank} were given different jobs: they disagree on {', '.join(keys)}")


def is_parallel(top: Block, communicator: Communicator) -> bool:
    switch = top.find("parallelTrain")
    if switch is None:
        return communicator.size > 1
    if switch.is_block or switch.boolean():
        return True
    if communicator.size > 1:
        raise switch.error(
            f"each of the {communicator.size} ranks would run the whole job and overwrite the others' files. "
            "Add the argument parallelTrain=true, or run one process."
        )
    return False


def read_precision(top: Block) -> np.dtype[Any]:
    if old_name := top.find("type"):
        raise old_name.error("at the top level this key is now called 'precision'")
    return top.choice("precision", _PRECISIONS, _PRECISIONS["float"])


def _write_done_file(path: Path, host: str) -> None:
    with replacing(path) as file:
        file.write(f"Successfully finished at {time.strftime('%Y/%m/%d %H:%M:%S')} on {host}\n".encode())
