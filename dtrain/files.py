"""Reading users' text files, and writing files so that a crash never leaves half of one."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from dtrain.errors import DtrainError, Location


def read_text(path: Path, named_at: Location | None = None) -> str:
    """A UTF-8 file with LF line ends and no byte order mark. Other bytes survive as surrogate escapes."""
    try:
        text = path.read_text(encoding="utf-8-sig", errors="surrogateescape")
    except OSError as error:
        raise DtrainError(f"cannot read '{path}': {error.strerror}", named_at) from error
    if "\0" in text:
        raise DtrainError("this is not UTF-8 text; if it is UTF-16, save it as UTF-8", Location(str(path)))
    return text


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path`, whole and synced, once the block ends without an error."""
    if path.is_dir():
        raise DtrainError(f"cannot write '{path}': it is a folder")
    temporary = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with temporary.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
        _sync_folder(path.parent)
    except OSError as error:
        raise DtrainError(f"cannot write '{path}': {error.strerror}") from error


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
