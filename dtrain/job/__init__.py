"""Running a job: its top-level keys, its log, the threads and devices of its ranks, and its commands in order."""

from dtrain.job.log import JobLog
from dtrain.job.runner import Outcome, run_job

__all__ = ["JobLog", "Outcome", "run_job"]
