"""How far a training has come, and the plan of one epoch."""

import math
from dataclasses import dataclass, field


@dataclass
class Progress:
    """All that the choice of rates and sizes remembers. A checkpoint stores these fields under their names."""

    epochs_done: int = 0
    samples_seen: int = 0
    rate: float = 0.0  # per sample, to go on with
    minibatch_size: int = 0  # in use
    rate_is_adjusted: bool = False  # by a rollback, so that the schedule must not undo it
    criterion: float = math.inf  # the mean over the last window that was kept
    window: list[float] = field(default_factory=list)  # the criterion of each epoch since
    reducing: bool = False  # continueReduce has seen its first poor window
    searched_rates: list[float] = field(default_factory=list)
    rate_change: float = 1.0  # the factor by which the last search changed the rate
    searched_minibatch_size: int | None = None
    best_epoch: int = 0
    best_criterion: float = math.inf


@dataclass(frozen=True)
class Plan:
    """The settings of one epoch, or of a trial before it. `epoch` counts from 1; rate and momentum are per sample."""

    epoch: int
    epoch_size: int
    minibatch_size: int
    minibatch_samples: int
    rate: float
    momentum: float
    dropout_rate: float
