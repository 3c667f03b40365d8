"""Turning what a training reports into records, for the metrics file and for TensorBoard."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Protocol

from dtrain.monitoring.records import VERSION, Record
from dtrain.training.figures import Figure
from dtrain.training.observer import EpochReport, Glance, Observer, Position

log = logging.getLogger(__name__)


class Sink(Protocol):
    """A place for records. Its methods may raise OSError."""

    path: Path

    def rewind(self, position: Position | None) -> None:
        """Drop the records after a position, or with None all. This comes before any `write`."""

    def write(self, record: Record) -> None: ...

    def close(self) -> None: ...


class MetricsObserver(Observer):
    """Adds up glances into intervals of at least `period` seconds; 0 is none. `hosts` has one entry for each rank."""

    def __init__(self, sinks: Sequence[Sink], period: float, max_epochs: int, hosts: Sequence[str]) -> None:
        self._sinks = list(sinks)
        self._period = period or math.inf
        self._max_epochs = max_epochs
        self._hosts = hosts
        self._interval: Glance | None = None
        self._last_epoch: dict[str, Any] = {}

    def training_started(self, position: Position) -> None:
        self._each(lambda sink: sink.rewind(None if position == Position(1) else position))
        self._write("start", **_place(position), max_epochs=self._max_epochs)

    def glanced(self, glance: Glance) -> None:
        self._interval = interval = _joined(self._interval, glance) if self._interval else glance
        if interval.seconds >= self._period:
            self._interval = None
            pace = _pace(interval.samples, interval.seconds)
            self._write("interval", **_place(interval.position), **_figures(interval.figures), **pace)

    def epoch_trained(self, report: EpochReport) -> None:
        plan, self._interval = report.plan, None
        self._last_epoch = {"discarded_epoch": plan.epoch, **_figures(report.figures)}
        self._write(
            "epoch",
            epoch=plan.epoch,
            **_figures(report.figures),
            **_pace(report.samples, report.efforts[0].seconds),
            samples_seen=report.samples_seen,
            learning_rate_per_sample=plan.rate,
            momentum_per_sample=plan.momentum,
            minibatch_size=plan.minibatch_size,
            ranks=[{"host": host} | asdict(effort) for host, effort in zip(self._hosts, report.efforts, strict=True)],
        )

    def epoch_validated(self, epoch: int, figures: list[Figure]) -> None:
        self._write("validation", epoch=epoch, **_figures(figures))

    def rolled_back(self, epoch: int) -> None:
        self._each(lambda sink: sink.rewind(Position(epoch + 1)))
        self._write("rollback", epoch=epoch, **self._last_epoch)

    def _write(self, kind: str, **fields: Any) -> None:
        record = {"version": VERSION, "kind": kind, "time": round(time.time(), 3), **fields}
        self._each(lambda sink: sink.write(record))

    def _each(self, act: Callable[[Sink], None]) -> None:
        for sink in list(self._sinks):
            try:
                act(sink)
            except OSError as error:
                log.warning("Cannot write '%s' (%s). Training goes on without it.", sink.path, error.strerror)
                self._sinks.remove(sink)


def _joined(earlier: Glance, later: Glance) -> Glance:
    figures = [
        replace(one, total=one.total + other.total, samples=one.samples + other.samples)
        for one, other in zip(earlier.figures, later.figures, strict=True)
    ]
    return Glance(later.position, figures, earlier.samples + later.samples, earlier.seconds + later.seconds)


def _place(position: Position) -> dict[str, Any]:
    return {"epoch": position.epoch, "minibatches": position.minibatches, "fraction": position.fraction}


def _figures(figures: Sequence[Figure]) -> dict[str, Any]:
    means = {figure.name: figure.mean if figure.samples else math.nan for figure in figures}
    return {"criterion": figures[0].name, "figures": means}


def _pace(samples: int, seconds: float) -> dict[str, Any]:
    return {"samples": samples, "seconds": seconds, "samples_per_second": samples / seconds}
