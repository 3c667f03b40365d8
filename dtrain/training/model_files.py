"""The files around one modelPath: their names, the order in which they come and go, and the lock on them.

A crash between any two steps here leaves files from which `resuming` reaches the same result.
"""

import fcntl
import logging
import os
import re
import shutil
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from dtrain.errors import DtrainError
from dtrain.files import replacing
from dtrain.formats import save_model
from dtrain.network import Network
from dtrain.training.checkpoint import Checkpoint, RankState, write_checkpoint
from dtrain.training.progress import Progress
from dtrain.training.settings import SGDSettings

log = logging.getLogger(__name__)

# The ranks of a killed job may take a moment to go.
_LOCK_PATIENCE = 2.0  # seconds


class ModelFiles:
    """All ranks may ask for names, but only rank 0 changes anything."""

    def __init__(self, path: Path, settings: SGDSettings) -> None:
        self.final = path
        self.final_epoch = max(1, settings.max_epochs)  # the number that stands for it, as 0 is the untrained model
        self.partial = self._beside(".partial.ckp")  # the newest checkpoint from mid-epoch
        self.previous = self._beside(".previous.ckp")  # the one before the newest, should that be damaged
        self._afresh = self._beside(".afresh")  # while it exists, models older than it are an earlier run's
        self._settings = settings
        self._fingerprints: set[int] = set()

    def model(self, epoch: int) -> Path:
        return self.final if epoch == self.final_epoch else self._beside(f".{epoch}")

    def checkpoint(self, epoch: int) -> Path:
        return self._beside(".ckp" if epoch == self._settings.max_epochs else f".{epoch}.ckp")

    def newest_epoch(self) -> int | None:
        """The last epoch whose model is not older than that of the epoch before."""
        paths = {
            epoch: self.model(epoch) for epoch in [*self._numbered(), self.final_epoch] if epoch <= self.final_epoch
        }
        times = {epoch: path.stat().st_mtime_ns for epoch, path in paths.items() if path.is_file()}
        since = self._afresh.stat().st_mtime_ns if self._afresh.exists() else 0
        current = (epoch for epoch, written in times.items() if written >= max(since, times.get(epoch - 1, 0)))
        return max(current, default=None)

    def fingerprint(self, epoch: int) -> int:
        checksum = 0
        with _explained("read", self.model(epoch)), self.model(epoch).open("rb") as file:
            while block := file.read(1 << 20):
                checksum = zlib.crc32(block, checksum)
        return checksum

    def begin(self, epoch: int | None, partial: Path | None) -> None:
        """Prepare to go on from an epoch's model and perhaps a checkpoint from the next, or with None to start anew."""
        leftovers = re.compile(rf"\.{re.escape(self.final.name)}(\.\d+|\.partial|\.afresh)?(\.ckp)?\.\w{{8}}\.tmp")
        _remove(self.final.with_name(name) for name in self._names() if leftovers.fullmatch(name))
        if partial != self.partial:
            _remove([self.partial])
        if epoch is not None:
            # An `edit` command may write this file again in every run, before precomputation changes it.
            self._fingerprints = {self.fingerprint(epoch)}
            return
        _remove([self.previous])
        if self.final.exists() or self._numbered():
            with replacing(self._afresh) as file:
                file.write(b"Models older than this file belong to an earlier training.\n")

    def reopen(self, epoch: int) -> None:
        """Make the final files those of an epoch, so that training can go on."""
        final_checkpoint = self._beside(".ckp")
        if epoch:
            with replacing(self.checkpoint(epoch)) as copy, final_checkpoint.open("rb") as original:
                shutil.copyfileobj(original, copy)
        _rename(self.final, self.model(epoch))
        _remove([final_checkpoint])

    def save_partial(self, progress: Progress, ranks: list[RankState]) -> None:
        continues = sorted({*self._fingerprints, self.fingerprint(progress.epochs_done)})
        _rename(self.partial, self.previous)
        write_checkpoint(self.partial, Checkpoint(progress, ranks, continues))

    def save_epoch(self, network: Network, checkpoint: Checkpoint) -> None:
        """The model comes last, since it is what marks the epoch as done."""
        epoch = checkpoint.progress.epochs_done
        write_checkpoint(self.checkpoint(epoch), checkpoint)
        save_model(network, self.final if epoch == self._settings.max_epochs else self.model(epoch))
        self._fingerprints = set()
        if not self._settings.keep_checkpoints:
            needed = self._rollback_epoch(epoch)
            for old in range(max(1, needed - self._settings.adjust.interval), needed):
                _rename(self.checkpoint(old), self.previous)
        _rename(self.partial, self.previous)
        self._prune(checkpoint.progress, finished=False)

    def roll_back(self, last: int, checkpoint: Checkpoint) -> None:
        """Discard the epochs after the checkpoint's, up to the unsaved epoch `last`."""
        epoch = checkpoint.progress.epochs_done
        _remove([self.partial, self.previous])
        for discarded in range(last - 1, epoch, -1):
            _remove([self.model(discarded), self.checkpoint(discarded)])
        if epoch:
            write_checkpoint(self.checkpoint(epoch), checkpoint)
        self._fingerprints = set()

    def save_early_end(self, network: Network) -> None:
        """Without a checkpoint beside it, the model counts as finished whatever `maxEpochs` is."""
        _remove([self._beside(".ckp")])
        save_model(network, self.final)

    def finish(self, progress: Progress) -> None:
        _remove([self.partial, self.previous, self._afresh])
        self._prune(progress, finished=True)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other jobs away. The system frees the lock when this process ends, however that happens."""
        path = self.final.with_name(f".{self.final.name}.lock")
        lock = self._acquire(path)
        try:
            yield
        finally:
            if lock:
                with lock, suppress(OSError):
                    path.unlink()

    def _acquire(self, path: Path) -> BinaryIO | None:
        deadline = time.monotonic() + _LOCK_PATIENCE
        while time.monotonic() < deadline:
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                file = path.open("ab")
            except OSError:
                return None  # a finished model may lie in a read-only folder; any writing will report its own error
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if os.path.samestat(os.fstat(file.fileno()), path.stat()):  # its last holder has not removed it
                    return file
            except (BlockingIOError, FileNotFoundError):
                time.sleep(0.05)
            except OSError as error:
                log.warning("Cannot lock '%s' (%s), so run only one job on this modelPath.", path, error.strerror)
                return file
            file.close()
        raise DtrainError(f"another job is training the model '{self.final}'. Wait for it, or use another modelPath.")

    def _rollback_epoch(self, epoch: int) -> int:
        """The earliest epoch to which training could still return."""
        adjust = self._settings.adjust
        return epoch - epoch % adjust.interval if adjust.rolls_back else epoch

    def _prune(self, progress: Progress, finished: bool) -> None:
        if not self._settings.keep_last_models:
            return
        epoch = progress.epochs_done
        first_kept = epoch + 1 - self._settings.keep_last_models
        if not finished:
            first_kept = min(first_kept, self._rollback_epoch(epoch), epoch - 1)  # `previous` needs its model
        _remove(self._beside(f".{old}") for old in self._numbered() if old < first_kept and old != progress.best_epoch)

    def _beside(self, suffix: str) -> Path:
        return self.final.with_name(self.final.name + suffix)

    def _names(self) -> list[str]:
        with _explained("read", self.final.parent):
            return os.listdir(self.final.parent) if self.final.parent.is_dir() else []

    def _numbered(self) -> list[int]:
        pattern = re.compile(rf"{re.escape(self.final.name)}\.(0|[1-9][0-9]*)")
        return [int(match[1]) for name in self._names() if (match := pattern.fullmatch(name))]


@contextmanager
def _explained(verb: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DtrainError(f"cannot {verb} '{path}': {error.strerror}") from error


def _remove(paths: Iterable[Path]) -> None:
    for path in paths:
        with _explained("remove", path), suppress(FileNotFoundError, NotADirectoryError):
            path.unlink()


def _rename(source: Path, target: Path) -> None:
    with _explained("rename", source), suppress(FileNotFoundError):
        source.replace(target)
