"""Distributed data-parallel training of CNTK jobs."""
