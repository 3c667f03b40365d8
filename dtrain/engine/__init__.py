"""A network on a backend: its parameters, and compiled steps that take minibatches."""

from dtrain.engine.engine import Engine
from dtrain.engine.plan import Request
from dtrain.engine.routine import BoundRoutine, Routine
from dtrain.engine.step import Step

__all__ = ["BoundRoutine", "Engine", "Request", "Routine", "Step"]
