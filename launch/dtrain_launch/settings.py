"""Finding the places where a job sets a key, and overriding them from the command line.

A top-level argument does not reach a key that a block sets itself, so an override has to name each such block.
"""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import chdir, suppress

from dtrain.config import Block, Setting, load_arguments
from dtrain.errors import DtrainError

# The names of the blocks that lead to a key, and then the key.
Place = tuple[str, ...]
Settings = dict[Place, Setting]

_OTHER_LANGUAGES = ("brainscriptnetworkbuilder", "experimentalnetworkbuilder")


def read_settings(arguments: Sequence[str]) -> Settings:
    logging.disable(logging.WARNING)  # the job itself will give its warnings
    try:
        with chdir(os.getcwd()):  # `currentDirectory=` takes effect as it is read
            return dict(_walk(load_arguments(arguments), ()))
    finally:
        logging.disable(logging.NOTSET)


def _walk(block: Block, path: Place) -> Iterator[tuple[Place, Setting]]:
    for key in block.own_keys():
        # A block that no command uses, or inline NDL, need not be sound config text.
        with suppress(DtrainError):
            setting = block.find(key, inherit=False)
            if setting is None or key.lower() in _OTHER_LANGUAGES:
                continue
            if setting.is_block:
                yield from _walk(setting.block(), (*path, key))
            else:
                yield (*path, key), setting


def override(place: Place, value: str) -> str:
    """The argument that sets one key: `train=[SGD=[maxEpochs=3]]`."""
    return "=[".join(place) + f"={value}" + "]" * (len(place) - 1)


def override_everywhere(settings: Settings, key: str, value: str) -> list[str]:
    inner = [place for place in settings if len(place) > 1 and place[-1].lower() == key.lower()]
    return [override(place, value) for place in [(key,), *inner]]


def is_given(key: str, arguments: Sequence[str]) -> bool:
    """Whether the command line itself sets the key, at any depth."""
    return any(re.search(rf"(?:^|[\s;,\[{{]){key}\s*=", argument, re.IGNORECASE) for argument in arguments)
