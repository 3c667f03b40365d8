"""Running a job: its top-level keys, its log, the threads and devices of its ranks, and its commands in order."""

from dtrain.job.failure import end_all_ranks
from dtrain.job.log import JobLog
from dtrain.job.runner import Outcome, run_job

__all__ = ["JobLog", "Outcome", "end_all_ranks", "run_job"]
