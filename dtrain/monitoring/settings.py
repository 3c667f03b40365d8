"""The keys that say how a training is watched, and the observers and the probe that they ask for."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from dtrain.config import Block
from dtrain.config.ranges import read_non_negative, read_size
from dtrain.monitoring.metrics import MetricsObserver, Sink
from dtrain.monitoring.records import MetricsFile, metrics_path
from dtrain.monitoring.terminal import StatusLine
from dtrain.parallel import Communicator
from dtrain.training.observer import Observer
from dtrain.training.probe import Probe


@dataclass(frozen=True)
class MonitorSettings:
    progress_bar: bool | None  # None: if the user sits at a terminal
    write_metrics: bool
    metrics_period: float
    tensorboard_folder: Path | None
    profiled: range | None  # minibatches of this run, counted from 0

    @classmethod
    def read(cls, block: Block) -> "MonitorSettings":
        first, count = block.count("profileAfter", 0), read_size(block, "profileMinibatches", 100)
        profile = block.find("profile")  # an older job may well have a command of this name
        is_automatic = block.text("progressBar", "auto").lower() == "auto"
        return cls(
            progress_bar=None if is_automatic else block.boolean("progressBar"),
            write_metrics=block.boolean("writeMetrics", True),
            metrics_period=read_non_negative(block, "metricsEverySeconds", 5),
            tensorboard_folder=block.output_path("tensorBoardLogDir", None),
            profiled=range(first, first + count) if profile and not profile.is_block and profile.boolean() else None,
        )


class Watchers(NamedTuple):
    observers: list[Observer]
    probe: Probe


@contextmanager
def monitoring(
    settings: MonitorSettings, model: Path, max_epochs: int, communicator: Communicator, status_line: StatusLine
) -> Iterator[Watchers]:
    """All ranks enter and leave this together."""
    hosts = communicator.gather_all(communicator.host)
    observers: list[Observer] = []
    probe = Probe()
    with ExitStack() as stack:
        if communicator.rank == 0:
            sinks = [stack.enter_context(closing(sink)) for sink in _sinks(settings, model)]
            observers.append(MetricsObserver(sinks, settings.metrics_period, max_epochs, hosts))
            if status_line.is_watched() if settings.progress_bar is None else settings.progress_bar:
                from dtrain.monitoring.bar import ProgressBar

                observers.append(stack.enter_context(closing(ProgressBar(status_line, max_epochs))))
        if settings.profiled:
            from dtrain.monitoring.profiler import Profiler

            path = model.with_name(f"{model.name}.trace.json")
            probe = stack.enter_context(Profiler(path, settings.profiled, communicator))
        yield Watchers(observers, probe)


def _sinks(settings: MonitorSettings, model: Path) -> Iterator[Sink]:
    if settings.write_metrics:
        yield MetricsFile(metrics_path(model))
    if settings.tensorboard_folder:
        from dtrain.monitoring.tensorboard import EventFile

        yield EventFile(settings.tensorboard_folder / model.name)
