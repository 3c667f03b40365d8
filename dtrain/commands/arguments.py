"""The job that a command line describes."""

from collections.abc import Sequence

from dtrain.config import Block, load_arguments
from dtrain.errors import DtrainError


def load_job(arguments: Sequence[str], program: str) -> Block:
    """`program` is what the user has typed before the arguments."""
    first = arguments[0] if arguments else "job.cntk"
    if not any("=" in argument for argument in arguments) or ("=" not in first and first.endswith(".cntk")):
        raise DtrainError(f"a job file is given as configFile=FILE, as in '{program} configFile={first}'")
    return load_arguments(arguments)
