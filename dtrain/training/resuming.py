"""Finding the model and checkpoint to go on from, and saying why."""

import logging
from dataclasses import dataclass
from pathlib import Path

from dtrain.errors import DtrainError
from dtrain.formats import load_model
from dtrain.network import Network
from dtrain.parallel import Communicator
from dtrain.training.checkpoint import Checkpoint, read_checkpoint
from dtrain.training.model_files import ModelFiles
from dtrain.training.settings import RateControl, SGDSettings

log = logging.getLogger(__name__)


@dataclass
class Start:
    """The network after `epoch` epochs, or None where it has to be made, and the checkpoint that was at `source`."""

    epoch: int = 0
    network: Network | None = None
    checkpoint: Checkpoint | None = None
    source: Path | None = None


def find_start(files: ModelFiles, settings: SGDSettings, communicator: Communicator, make_mode: bool) -> Start | None:
    """Where training starts, or None if it is finished. Rank 0 decides, so that all ranks agree."""
    start = communicator.on_first_rank(lambda: _decide(files, settings, make_mode))
    found = communicator.broadcast(start and [start.epoch, bool(start.network), start.source and str(start.source)])
    if communicator.rank == 0 or found is None:
        return start
    epoch, has_model, source = found
    network = load_model(files.model(epoch)) if has_model else None
    return Start(epoch, network, read_checkpoint(Path(source)) if source else None, source and Path(source))


def _decide(files: ModelFiles, settings: SGDSettings, make_mode: bool) -> Start | None:
    epoch = files.newest_epoch() if make_mode else None
    if epoch is None:
        reason = f"there is no earlier model at '{files.final}'" if make_mode else "makeMode is false"
        log.info("Training from the start, as %s.", reason)
        files.begin(None, None)
        return Start()
    if epoch == files.final_epoch and (epoch := _reopen(files, settings.max_epochs)) is None:
        return None

    start = _latest_start(files, epoch)
    log.info("Starting from checkpoint. Loading network from '%s'.", files.model(start.epoch))
    if start.epoch and not start.checkpoint:
        _go_without_checkpoint(files, settings, start.epoch)
    files.begin(start.epoch, start.source)
    return start


def _reopen(files: ModelFiles, max_epochs: int) -> int | None:
    """The epoch to go on from, if the final model has had fewer than are now asked for."""
    checkpoint = _readable(files.checkpoint(max_epochs))
    if checkpoint and checkpoint.progress.epochs_done < max_epochs:
        epoch = checkpoint.progress.epochs_done
        log.info(
            "'%s' has had %d of %d epochs, and is kept as '%s'.", files.final, epoch, max_epochs, files.model(epoch)
        )
        files.reopen(epoch)
        return epoch
    advice = "raise maxEpochs" if checkpoint else f"rename it to '{files.final}.N', N being the epochs that it has had"
    log.info("No further training is necessary.")
    log.info("'%s' is finished. To train on, %s; to start again, set makeMode=false.", files.final, advice)
    return None


def _latest_start(files: ModelFiles, epoch: int) -> Start:
    start = _start_after(files, epoch)
    damage = None
    try:
        start.network = load_model(files.model(epoch))
    except DtrainError as error:
        damage = error
    lacks_checkpoint = epoch and not start.checkpoint and files.checkpoint(epoch).exists()
    if (damage or lacks_checkpoint) and epoch and files.model(epoch - 1).exists():
        earlier = _start_after(files, epoch - 1)
        if earlier.checkpoint or (damage and epoch == 1):
            log.warning("%sGoing back to the files before those of epoch %d.", f"{damage}. " if damage else "", epoch)
            earlier.network = load_model(files.model(epoch - 1))
            return earlier
    if damage:
        raise damage
    return start


def _start_after(files: ModelFiles, epoch: int) -> Start:
    """The newest sound checkpoint that goes with an epoch's model."""
    spare = Start(epoch)
    for path in (files.partial, files.previous):
        checkpoint = _readable(path)
        if not checkpoint or checkpoint.progress.epochs_done != epoch:
            continue
        if not checkpoint.is_mid_epoch:
            spare = Start(epoch, None, checkpoint, path)
        elif files.fingerprint(epoch) in checkpoint.continues:
            return Start(epoch, None, checkpoint, path)
        else:
            log.warning("'%s' is not used, since '%s' has changed.", path, files.model(epoch))
    checkpoint = _readable(files.checkpoint(epoch)) if epoch else None
    if not checkpoint or checkpoint.is_mid_epoch:
        return spare
    checkpoint.progress.epochs_done = epoch  # users rename these files, and the name rules
    return Start(epoch, None, checkpoint, files.checkpoint(epoch))


def _readable(path: Path) -> Checkpoint | None:
    try:
        return read_checkpoint(path) if path.exists() else None
    except DtrainError as error:
        log.warning("%s. This checkpoint is not used.", error)
        return None


def _go_without_checkpoint(files: ModelFiles, settings: SGDSettings, epoch: int) -> None:
    missing = f"There is no usable checkpoint '{files.checkpoint(epoch)}'"
    if settings.adjust.control is RateControl.AFTER_EPOCH and epoch >= settings.scheduled_epochs:
        raise DtrainError(
            f"{missing}, so adjustAfterEpoch cannot know the learning rate for epoch {epoch + 1}. "
            "List a rate for that epoch in learningRatesPerMB or learningRatesPerSample."
        )
    log.warning("%s, so training goes on with fresh update state and 0 samples seen.", missing)
