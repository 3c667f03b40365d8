"""A sweep: one task for each combination of values, with files of its own."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from dtrain.actions.table import command_actions
from dtrain.config.commands import command_names, sgd_block
from dtrain.errors import DtrainError
from dtrain_launch.settings import Place, Settings, override, override_everywhere, read_settings

MAXIMUM_TASKS = 1000
_OUTPUT_KEYS = {"stderr", "donefile", "tensorboardlogdir", "outputpath", "outputfile", "outputdotfile", "dumpfilename"}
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
        shared = {place: path for place, path in paths.items() if writers[path] > 1}
        task += [override(place, f'"{_within(folder, place, path)}"') for place, path in shared.items()]
    return tasks


def _written_paths(settings: Settings) -> dict[Place, str]:
    """The keys that name an output, a model that the job writes, or a file that is named after such a model."""
    texts = {place: setting.text() for place, setting in settings.items()}
    models = _written_models(settings)
    return {
        place: text
        for place, text in texts.items()
        if text not in ("", "-")
        if _is_output(place) or not models.isdisjoint([text, re.sub(r"\.(\d+|PBN)$", "", text)])
    }


def _is_output(place: Place) -> bool:
    *blocks, key = (name.lower() for name in place)
    return key in _OUTPUT_KEYS or (key == "file" and "writer" in blocks)


def _written_models(settings: Settings) -> set[str]:
    """Only the commands that run count: the model of any other is there already, and must be read where it is."""
    top = next((setting.owner for place, setting in settings.items() if len(place) == 1), None)
    if top is None:
        return set()
    models = set()
    for name in command_names(top):
        with suppress(DtrainError):  # the job itself will say what is wrong
            block = top.block(name)
            # These count under any action, since an edit script may take them as variables.
            models |= {block.text("outputModelPath", ""), block.text("newModelPath", "")}
            for _, action in command_actions(block):
                outputs = set(action.writes) - set(action.reads)
                models |= {block.text(key, "") for key in outputs if key.lower().endswith("modelpath")}
                if action.trains:
                    models.add(sgd_block(block).text("modelPath"))
    return models


def _within(folder: str, place: Place, path: str) -> str:
    """`out/model.dnn` becomes `out/FOLDER/model.dnn`. TensorBoard compares the runs below one folder."""
    if place[-1].lower() == "tensorboardlogdir":
        return f"{path}/{folder}"
    return re.sub(r"[^/\\]*$", lambda name: f"{folder}/{name[0]}", path, count=1)
