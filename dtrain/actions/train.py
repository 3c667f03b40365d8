"""The `train` action, and what `adapt` shares with it."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass

from dtrain.actions.context import Context
from dtrain.backends import Backend
from dtrain.builders import find_builder
from dtrain.config import Block
from dtrain.data import Purpose
from dtrain.monitoring.settings import MonitorSettings, monitoring
from dtrain.network import Network
from dtrain.parallel import read_parallel_settings
from dtrain.training.adaptation import Adaptation
from dtrain.training.figures import Figure
from dtrain.training.model_files import ModelFiles
from dtrain.training.observer import EpochReport, Glance, LogObserver, Observer
from dtrain.training.resuming import find_start
from dtrain.training.settings import SGDSettings, warn_of_unread_keys
from dtrain.training.stopping import Alarms
from dtrain.training.trainer import Training, train


def run(block: Block, context: Context) -> None:
    run_training(block, context, lambda: _build(block, context))


def run_training(
    block: Block,
    context: Context,
    make_network: Callable[[], Network],
    make_adaptation: Callable[[float, Backend], Adaptation] | None = None,
) -> None:
    """`make_network` is called only if there is no model to go on from."""
    sgd, communicator = _sgd_block(block), context.communicator
    settings = SGDSettings.read(sgd)
    parallel_settings = read_parallel_settings(sgd, communicator, context.dtype)
    files, alarms = ModelFiles(sgd.output_path("modelPath"), settings), Alarms.read(sgd, context.started)
    monitors = MonitorSettings.read(sgd)
    if settings.check_gradient and context.dtype.itemsize < 8:
        raise sgd.require("gradientcheck").error('finite differences need precision="double"')
    warn_of_unread_keys(sgd)

    with alarms.catching_signals(), files.locked() if communicator.rank == 0 else nullcontext():
        start = find_start(files, settings, communicator, block.boolean("makeMode", True))
        if start is None:
            return
        reader, validation_reader = block.block("reader"), block.optional_block("cvReader")
        if reader.boolean("truncated", False) and not settings.truncated:
            raise reader.require("truncated").error("SGD must see this key too: set it in the command's block")
        backend, weight = context.backend(block), settings.adaptation_weight
        with monitoring(monitors, files.final, settings.max_epochs, communicator, context.status_line) as watchers:
            training = Training(
                network=start.network or make_network(),
                reader=context.reader(reader, Purpose.TRAIN),
                validation_reader=context.reader(validation_reader, Purpose.TEST) if validation_reader else None,
                adaptation=make_adaptation(weight, backend) if make_adaptation and weight else None,
                settings=settings,
                parallel_settings=parallel_settings,
                backend=backend,
                communicator=communicator,
                files=files,
                alarms=alarms,
                observers=[
                    LogObserver(settings.max_epochs, settings.verbose),
                    _JobObserver(context),
                    *watchers.observers,
                ],
                probe=watchers.probe,
            )
            train(training, start)


@dataclass
class EpochResult:
    epoch: int
    training: list[Figure]
    validation: list[Figure] | None = None


class _JobObserver(Observer):
    """Feeds the job's progress display, and lists each epoch's figures among its results."""

    def __init__(self, context: Context) -> None:
        self._context = context

    def glanced(self, glance: Glance) -> None:
        self._context.progress(glance.position.epochs_done, glance.figures[0].mean)

    def epoch_trained(self, report: EpochReport) -> None:
        self._context.progress(report.plan.epoch, report.figures[0].mean)
        self._context.results.append(EpochResult(report.plan.epoch, report.figures))

    def epoch_validated(self, epoch: int, figures: list[Figure]) -> None:
        self._context.results[-1].validation = figures


def _sgd_block(block: Block) -> Block:
    optimizer = block.find("optimizer")
    return optimizer.block() if optimizer and optimizer.is_block else block.block("SGD")


def _build(block: Block, context: Context) -> Network:
    if context.supplied.network:
        return context.supplied.network(context.dtype)
    builder = find_builder(block)
    if builder is None:
        raise block.error("there is no SimpleNetworkBuilder, NDLNetworkBuilder or BrainScriptNetworkBuilder")
    return builder.build()
