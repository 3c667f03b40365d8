"""Stopping early on purpose: signals, the time limit, and the exception that ends the job."""


class Stopped(Exception):
    """Raised on all ranks at once, when the work so far is saved and the same command will go on from there."""

    status = 75  # EX_TEMPFAIL, which schedulers can be told to requeue
