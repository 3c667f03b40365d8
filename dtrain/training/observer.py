"""What a training reports while it runs, and the observer that writes it to the log."""

import logging
import math
from dataclasses import astuple, dataclass

from dtrain.training.figures import Figure, format_figures
from dtrain.training.progress import Plan

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Effort:
    """Where one rank's seconds went, and the bytes that it sent."""

    reading: float = 0.0
    computing: float = 0.0
    exchanging: float = 0.0
    waiting: float = 0.0
    bytes_sent: int = 0

    @property
    def seconds(self) -> float:
        return self.reading + self.computing + self.exchanging + self.waiting

    def __add__(self, other: "Effort") -> "Effort":
        return Effort(*(mine + theirs for mine, theirs in zip(astuple(self), astuple(other), strict=True)))


@dataclass(frozen=True)
class Stretch:
    """The minibatches from `first` to `last`, counted from 1, after which `fraction` of the epoch is done."""

    epoch: int
    first: int
    last: int
    fraction: float
    figures: list[Figure]
    seconds: float


@dataclass(frozen=True)
class Position:
    """So many minibatches, which are `fraction` of it, into an epoch that is counted from 1."""

    epoch: int
    minibatches: int = 0
    fraction: float = 0.0

    @property
    def epochs_done(self) -> float:
        return self.epoch - 1 + self.fraction


@dataclass(frozen=True)
class Glance:
    """What happened since the last one. The samples are those of all ranks, but the figures this rank's alone."""

    position: Position
    figures: list[Figure]
    samples: int
    seconds: float


@dataclass(frozen=True)
class EpochReport:
    plan: Plan
    figures: list[Figure]
    samples: int  # as minibatchSize counts them, which a criterion need not
    samples_seen: int
    efforts: list[Effort]  # by rank


class Observer:
    """Is told on every rank, and must not use the communicator. Trials are not reported."""

    def training_started(self, position: Position) -> None:
        """Whatever an earlier run did after this position is lost."""

    def epoch_started(self, plan: Plan) -> None:
        pass

    def progressed(self, stretch: Stretch) -> None:
        """At each progress line, if the log has any."""

    def glanced(self, glance: Glance) -> None:
        """Within an epoch, at most twice a second."""

    def epoch_trained(self, report: EpochReport) -> None:
        pass

    def epoch_validated(self, epoch: int, figures: list[Figure]) -> None:
        pass

    def rolled_back(self, epoch: int) -> None:
        """The epochs after this one are discarded."""


class LogObserver(Observer):
    """CNTK's log lines. Users' scripts parse them, so their wording and spacing must not change."""

    def __init__(self, max_epochs: int, verbose: bool) -> None:
        self._max_epochs = max_epochs
        self._verbose = verbose

    def epoch_started(self, plan: Plan) -> None:
        if self._verbose:
            log.info(
                "Starting Epoch %d: learning rate per sample = %f  effective momentum = %f  "
                "momentum as time constant = %.1f samples",
                plan.epoch,
                plan.rate,
                plan.momentum**plan.minibatch_samples,
                -1 / math.log(plan.momentum) if 0 < plan.momentum < 1 else 0.0,
            )

    def progressed(self, stretch: Stretch) -> None:
        log.info(
            " %s-Minibatch[%4d-%4d, %.2f%%]: %s; time = %.4fs; samplesPerSecond = %.1f",
            self._name(stretch.epoch),
            stretch.first,
            stretch.last,
            100 * stretch.fraction,
            format_figures(stretch.figures),
            stretch.seconds,
            stretch.figures[0].samples / stretch.seconds,
        )

    def epoch_trained(self, report: EpochReport) -> None:
        name, ranks = self._name(report.plan.epoch), len(report.efforts)
        log.info(
            "Finished %s: [Training] %s; totalSamplesSeen = %d; learningRatePerSample = %.8g; epochTime=%.6gs",
            name,
            format_figures(report.figures),
            report.samples_seen,
            report.plan.rate,
            report.efforts[0].seconds,
        )
        log.info(
            "%s, mean per rank: reading = %.4fs; computing = %.4fs; exchanging = %.4fs; waiting = %.4fs; "
            "bytesSent = %d",
            name,
            *(total / ranks for total in astuple(sum(report.efforts, Effort()))),
        )

    def epoch_validated(self, epoch: int, figures: list[Figure]) -> None:
        log.info("Finished %s: [Validate] %s", self._name(epoch), format_figures(figures))

    def _name(self, epoch: int) -> str:
        return f"Epoch[{epoch:2d} of {self._max_epochs}]"
