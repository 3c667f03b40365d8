"""Batch scripts, submission, and restarts after a failure."""
