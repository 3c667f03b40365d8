"""Communicators, and the strategies that train over them."""

from dtrain.parallel.communicator import Communicator, LostRank, PeerFailure, SingleCommunicator
from dtrain.parallel.launcher import connect
from dtrain.parallel.parallelism import Parallelism
from dtrain.parallel.settings import ParallelSettings, read_parallel_settings
from dtrain.parallel.strategy import Learner, Request, Strategy

__all__ = [
    "Communicator",
    "Learner",
    "LostRank",
    "ParallelSettings",
    "Parallelism",
    "PeerFailure",
    "Request",
    "SingleCommunicator",
    "Strategy",
    "connect",
    "read_parallel_settings",
]
