"""The subcommands of `dtrain`. Each is a module with `run(arguments, communicator, job_log)`, listed in cli.py."""
