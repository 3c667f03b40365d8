"""Decoding all files of a selection, batch by batch."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dtrain.data import ArrayStore, DtrainError, Location
from dtrain_readers.arrow.columns import Column, Origin, cell_error
from dtrain_readers.arrow.files import read_batches
from dtrain_readers.arrow.selection import Choice, Selection, is_text
from dtrain_readers.mappings import unknown_label


def store_streams(
    selection: Selection, ids: Mapping[str, Mapping[str, int]], dtype: np.dtype[Any], store: ArrayStore
) -> None:
    """Stores `values NAME` for each stream, and `lengths NAME` for those of sequences."""
    forms: dict[str, tuple[int, bool]] = {}
    for origin, columns in _read_columns(selection, selection.choices):
        arrays = {}
        for choice in selection.choices:
            name = choice.section.name
            first, *others = columns[name].items()
            lengths = first[1].lengths
            for other_name, other in others:
                if not np.array_equal(np.asarray(other.lengths), np.asarray(lengths)):
                    problem = (
                        f"the columns '{first[0]}' and '{other_name}' of '{name}' differ in their sequences' lengths"
                    )
                    raise DtrainError(problem, Location(str(origin.path)))
            arrays[f"values {name}"] = values = _samples(choice, list(columns[name].values()), ids, dtype)
            if lengths is not None:
                arrays[f"lengths {name}"] = lengths
            if problem := _misfit(choice, (values[0].size, lengths is not None), forms):
                raise cell_error(origin, 0, first[0], problem)
        for name in sorted(arrays, key=lambda name: -arrays[name].nbytes):
            store.append(name, arrays[name])
    if not forms:
        raise selection.source.error("the data has no rows")


def list_labels(selection: Selection, choice: Choice) -> list[str]:
    """The labels of a stream in order of first appearance."""
    batches = (columns[choice.section.name] for _, columns in _read_columns(selection, [choice]))
    return list(
        dict.fromkeys(label for batch in batches for column in batch.values() for label in column.distinct()[0])
    )


def _read_columns(selection: Selection, choices: list[Choice]) -> Iterator[tuple[Origin, dict[str, dict[str, Column]]]]:
    """For each batch, the columns of each stream by name."""
    chosen: dict[str, list[str]] = {}

    def choose(path: Path, names: list[str]) -> list[str]:
        for choice in choices:
            matched = choice.match(names, path)
            # The first file fixes the order of the columns, which a pattern would take from each file anew.
            earlier = chosen.get(choice.section.name, matched)
            if odd := {_plain(name) for name in earlier} ^ {_plain(name) for name in matched}:
                raise DtrainError(f"the column '{min(odd)}' is in some files only", Location(str(path)))
            if earlier != matched:
                spellings = {_plain(name): name for name in matched}
                matched = [spellings[_plain(name)] for name in earlier]
            chosen[choice.section.name] = matched
        return list(dict.fromkeys(name for names in chosen.values() for name in names))

    for path in selection.files():
        rows = 0
        for batch in read_batches(path, partial(choose, path), selection):
            if batch.num_rows:
                origin = Origin(path, rows, selection.decimal_point if is_text(path) else "")
                yield origin, {choice.section.name: _open(batch, choice, chosen, origin) for choice in choices}
                rows += batch.num_rows


def _plain(name: str) -> str:
    return name.strip().lower()


def _open(batch: Any, choice: Choice, chosen: Mapping[str, list[str]], origin: Origin) -> dict[str, Column]:
    names = chosen[choice.section.name]
    return {name: Column(batch.column(name), name, origin, choice.sequence, choice.category) for name in names}


def _samples(
    choice: Choice, columns: list[Column], ids: Mapping[str, Mapping[str, int]], dtype: np.dtype[Any]
) -> NDArray[Any]:
    if choice.mapping:
        return columns[0].mapped_ids(ids[choice.section.name], unknown_label(choice.mapping))
    if choice.category:
        return columns[0].ids(choice.size or 0)
    parts = [column.numbers(dtype) for column in columns]
    return parts[0] if len(parts) == 1 else np.hstack(parts)


def _misfit(choice: Choice, form: tuple[int, bool], forms: dict[str, tuple[int, bool]]) -> str:
    """What is wrong with a batch whose samples have this size, and are in sequences or not."""
    name = choice.section.name
    size, sequence = forms.setdefault(name, form)
    advice = "" if form[1] else "; set sequence = true if the list is a sequence"
    if form[0] == 0:
        return "the list is empty"
    if not choice.category and choice.size not in (None, form[0]):
        return f"a sample of '{name}' has {form[0]} values, but dim = {choice.size}{advice}"
    if form[1] != sequence:
        return "it holds sequences in some files only"
    return f"a sample of '{name}' has {form[0]} values, but earlier ones have {size}{advice}" if form[0] != size else ""
