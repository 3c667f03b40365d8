"""A sweep: one task for each combination of values, with files of its own."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from dtrain.errors import DtrainError
from dtrain_launch.settings import Place, Settings, override, override_everywhere, read_settings

MAXIMUM_TASKS = 1000
_OUTPUT_KEYS = {"stderr", "donefile", "outputpath", "outputfile", "outputdotfile", "outputmodelpath", "dumpfilename"}
_LONGEST_NAME = 100


@dataclass(frozen=True)
class Sweep:
    """`key` may be dotted, as in `train.SGD.minibatchSize`, to name one place only."""

    key: str
    values: list[str]

    @classmethod
    def parse(cls, text: str) -> "Sweep":
        key, _, listed = text.partition("=")
        values = [value.strip() for value in listed.split(",")]
        if not re.fullmatch(r"[\w-]+(\.[\w-]+)*", key) or not all(values) or len(set(values)) < len(values):
            raise DtrainError(f"--sweep takes a key and different values, as in minibatchSize=32,64; not '{text}'")
        return cls(key, values)

    def overrides(self, settings: Settings, value: str) -> list[str]:
        if "." in self.key:
            return [override(tuple(self.key.split(".")), value)]
        return override_everywhere(settings, self.key, value)


def sweep_tasks(arguments: Sequence[str], sweeps: Sequence[Sweep]) -> list[list[str]]:
    """The arguments that each task adds to the job's own."""
    count = math.prod(len(sweep.values) for sweep in sweeps)
    if count > MAXIMUM_TASKS:
        raise DtrainError(f"the sweep has {count} combinations, and the limit is {MAXIMUM_TASKS}")
    # The job may need the swept variables before its blocks can be read at all.
    settings = read_settings([*arguments, *(f"{s.key}={s.values[0]}" for s in sweeps if "." not in s.key)])
    combinations = [list(zip(sweeps, values, strict=True)) for values in itertools.product(*(s.values for s in sweeps))]
    tasks = [[text for sweep, value in chosen for text in sweep.overrides(settings, value)] for chosen in combinations]
    written = [_written_paths(read_settings([*arguments, *task])) for task in tasks]
    writers = Counter(path for paths in written for path in set(paths.values()))
    for number, (task, chosen, paths) in enumerate(zip(tasks, combinations, written, strict=True)):
        label = "_".join(f"{sweep.key.rpartition('.')[2]}-{value}" for sweep, value in chosen)
        folder = f"{number}_" + re.sub(r"[^A-Za-z0-9_.-]", "_", label)[:_LONGEST_NAME]
        task += [override(place, f'"{_within(folder, path)}"') for place, path in paths.items() if writers[path] > 1]
    return tasks


def _written_paths(settings: Settings) -> dict[Place, str]:
    """The keys that name an output, a model that the job trains, or such a model's epoch."""
    texts, models = {}, set()
    for place, setting in settings.items():
        with suppress(DtrainError):
            texts[place] = setting.text()
            block = setting.owner
            optimizer = block.optional_block("optimizer") or block.optional_block("SGD")
            if optimizer and len(place) > 1 and re.search("train|adapt", block.text("action", "train"), re.IGNORECASE):
                models.add(optimizer.text("modelPath"))
    return {
        place: text
        for place, text in texts.items()
        if text not in ("", "-")
        if place[-1].lower() in _OUTPUT_KEYS or not models.isdisjoint([text, re.sub(r"\.\d+$", "", text)])
    }


def _within(folder: str, path: str) -> str:
    """`out/model.dnn` becomes `out/FOLDER/model.dnn`."""
    return re.sub(r"[^/\\]*$", lambda name: f"{folder}/{name[0]}", path, count=1)
