"""`plot`: a model's graph as Graphviz source, and as a picture."""

import logging
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

from dtrain.actions.context import Context
from dtrain.actions.networks import saved_network
from dtrain.actions.rehearsal import Rehearsal
from dtrain.config import Block
from dtrain.files import replacing
from dtrain.formats.dot import dot_source

log = logging.getLogger(__name__)

_NOT_FOUND = 127  # the shell's status for a missing program
# The paths reach the shell as variables, so nothing in them is ever parsed.
_VARIABLES = {"<IN>": "DTRAIN_PLOT_IN", "<OUT>": "DTRAIN_PLOT_OUT"}


def run(block: Block, context: Context) -> None:
    source, picture, command = _read_settings(block)
    text = dot_source(saved_network(block, context))
    with replacing(source) as file:
        file.write(text.encode(errors="replace"))
    log.info("Wrote the graph to %s", source)
    if picture is None and "<OUT>" in command:
        log.warning("renderCmd is not run, because it uses <OUT> and outputFile is not set.")
        return
    if picture is not None:
        try:
            picture.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise block.require("outputFile").error(f"cannot make its folder: {error.strerror}") from error
    status = _render(command, source, picture) if command else _NOT_FOUND
    if status == _NOT_FOUND and picture is not None:
        if shutil.which("dot"):
            _render(f"dot -T{shlex.quote(picture.suffix[1:].lower() or 'png')} -o<OUT> <IN>", source, picture)
        else:
            log.warning("%s is not drawn, because Graphviz's 'dot' is not on the PATH.", picture)


def check(block: Block, rehearsal: Rehearsal) -> None:
    rehearsal.settings(block, lambda: _read_settings(block))
    rehearsal.attempt(block, lambda: saved_network(block, rehearsal.context))


def _read_settings(block: Block) -> tuple[Path, Path | None, str]:
    """Where the source and the picture go, and the command that draws it."""
    source = block.output_path("outputDotFile", None) or Path(f"{block.path('modelPath')}.dot")
    return source, block.output_path("outputFile", None), block.text("renderCmd", "")


def _render(command: str, source: Path, picture: Path | None) -> int:
    """Runs a shell command, logs what it says, and gives its status."""
    paths = {"<IN>": source, "<OUT>": picture}
    environment = os.environ | {_VARIABLES[name]: _argument(path) for name, path in paths.items() if path}
    finished = subprocess.run(
        _with_variables(command),
        shell=True,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if finished.stdout.strip():
        log.info("%s", finished.stdout.rstrip())
    if finished.returncode:
        log.warning("The render command failed with status %d: %s", finished.returncode, command)
    return finished.returncode


def _argument(path: Path) -> str:
    return f"./{path}" if str(path).startswith("-") else str(path)


def _with_variables(command: str) -> str:
    """Makes each placeholder one word, whether it stands bare, in double quotes or in single quotes."""
    quote, parts = "", []
    for token in re.findall(r"""<IN>|<OUT>|\\["'\\]|.""", command, re.DOTALL):
        if token in _VARIABLES:
            token = f'{quote}"${{{_VARIABLES[token]}}}"{quote}'
        elif token in ("'", '"') and quote in ("", token):
            quote = "" if quote else token
        elif token == "\\'" and quote == "'":  # no escape there
            quote = ""
        parts.append(token)
    return "".join(parts)
