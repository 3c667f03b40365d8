"""One run of a job file on one rank: top-level keys, the log, threads, devices and the commands."""
