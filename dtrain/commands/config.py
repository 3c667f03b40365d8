"""`dtrain config`: the merged job, with where each value came from."""

from collections.abc import Sequence

from dtrain.commands.arguments import load_job
from dtrain.commands.output import show
from dtrain.config import format_config
from dtrain.job import JobLog
from dtrain.parallel import Communicator


def run(arguments: Sequence[str], communicator: Communicator, job_log: JobLog) -> None:
    if communicator.rank == 0:
        show(format_config(load_job(arguments, "dtrain config"), origins=True))
