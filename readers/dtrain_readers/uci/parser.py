"""Parsing the rows of a table."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from dtrain.data import ArrayStore, DtrainError
from dtrain_readers.mappings import unknown_label
from dtrain_readers.tokens import Lexicon, Lines, Tokens, first_true, parse_blocks, parse_numbers
from dtrain_readers.uci.table import Columns, Table


def store_table(
    table: Table, ids: Mapping[str, Mapping[str, int]], dtype: np.dtype[Any], as_bytes: bool, store: ArrayStore
) -> bool:
    """Stores an array for each stream. `ids` has the mapping of each stream of labels.

    With `as_bytes` it gives up, and returns False, at the first number that is not a whole one from 0 to 255.
    """
    lexicons = {name: Lexicon(mapping) for name, mapping in ids.items()}

    def parse(lines: Lines) -> dict[str, NDArray[Any]] | None:
        tokens = _split_rows(table, lines)
        if not len(tokens):
            return {}
        arrays = numbers = _parse_numbers(table, tokens, dtype)
        if as_bytes:
            arrays = {name: rows.clip(0, 255).astype(np.uint8) for name, rows in numbers.items()}
            if not all(np.array_equal(arrays[name], rows) for name, rows in numbers.items()):
                return None
        for stream in table.streams:
            if stream.mapping:
                arrays[stream.section.name] = _parse_labels(table, tokens, stream, lexicons[stream.section.name])
        return arrays

    for arrays in parse_blocks(table.file.path, table.file.named_at, parse):
        if arrays is None:
            return False
        for name, rows in arrays.items():
            store.append(name, rows)
    return True


def list_labels(table: Table, stream: Columns) -> list[str]:
    """The labels of a stream in order of first appearance."""

    def parse(lines: Lines) -> list[str]:
        tokens = _split_rows(table, lines)
        return tokens.distinct(tokens.firsts + stream.start)[0] if len(tokens) else []

    blocks = parse_blocks(table.file.path, table.file.named_at, parse)
    return list(dict.fromkeys(label for labels in blocks for label in labels))


def _split_rows(table: Table, lines: Lines) -> Tokens:
    tokens = Tokens(lines, table.delimiter)
    if table.delimiter not in (b"", b" ") and len(tokens):
        _refuse_empty_fields(table, tokens)
    if (line := first_true(tokens.counts < table.width)) is not None:
        first = tokens.firsts[line]
        raise DtrainError(
            f"the reader's sections need {table.width} columns, but this row, which starts with {tokens.quote(first)}, "
            f"has {tokens.counts[line]}.{_advice(table, tokens, line)}",
            tokens.location(first),
        )
    return tokens


def _refuse_empty_fields(table: Table, tokens: Tokens) -> None:
    """An empty field would shift the columns after it. A delimiter may start a row that is as full as the others."""
    delimiters = np.flatnonzero(tokens.bytes == ord(table.delimiter))
    before = np.bincount(tokens.edges.searchsorted(delimiters, "right") // 2, minlength=len(tokens) + 1)[:-1]
    empty = before > 1
    line_starts = np.concatenate([[0], np.flatnonzero(tokens.bytes == ord("\n"))])
    first_bytes = tokens.starts[tokens.firsts]
    line_starts = line_starts[line_starts.searchsorted(first_bytes, "right") - 1]
    leading = delimiters.searchsorted(first_bytes) > delimiters.searchsorted(line_starts)
    empty[tokens.firsts] = leading & (tokens.counts < tokens.counts.max())
    candidates = np.flatnonzero(empty)
    columns = candidates - tokens.firsts[tokens.firsts.searchsorted(candidates, "right") - 1]
    if (found := first_true(columns < table.width)) is not None:
        raise DtrainError(f"column {columns[found]} (counted from 0) is empty", tokens.location(candidates[found]))


def _parse_numbers(table: Table, tokens: Tokens, dtype: np.dtype[Any]) -> dict[str, NDArray[Any]]:
    streams = [stream for stream in table.streams if not stream.mapping]
    wanted = np.zeros(len(tokens), np.bool_)
    for stream in streams:
        sliding_window_view(wanted, stream.count, writeable=True)[tokens.firsts + stream.start] = True
    text = tokens.text
    if table.decimal_point != b".":
        # Swapped, so that a point, which may then group thousands, is refused.
        text = text.translate(bytes.maketrans(table.decimal_point + b".", b"." + table.decimal_point))
    values, bad = parse_numbers(text, tokens.edges, wanted, dtype)
    if (token := first_true(bad)) is not None:
        raise _cell_error(table, tokens, token, "is not a finite number.")
    return {
        stream.section.name: sliding_window_view(values, stream.count)[tokens.firsts + stream.start]
        for stream in streams
    }


def _parse_labels(table: Table, tokens: Tokens, stream: Columns, lexicon: Lexicon) -> NDArray[np.int32]:
    cells = tokens.firsts + stream.start
    labels = tokens.look_up(cells, lexicon)
    if (line := first_true(labels < 0)) is not None:
        assert stream.mapping
        raise _cell_error(table, tokens, cells[line], unknown_label(stream.mapping))
    return labels


def _cell_error(table: Table, tokens: Tokens, token: int, problem: str) -> DtrainError:
    line = tokens.line_of(token)
    cell = f"{tokens.quote(token)} in column {token - tokens.firsts[line]} (counted from 0)"
    return DtrainError(f"{cell} {problem}{_advice(table, tokens, line)}", tokens.location(token))


def _advice(table: Table, tokens: Tokens, line: int) -> str:
    """The likely causes of a row that cannot be read."""
    text = tokens.line(line)
    known = (table.delimiter + table.decimal_point).decode()
    advice = ""
    if mark := next((mark for mark in ";|," if mark in text and mark not in known), None):
        advice = f' If "{mark}" separates columns, set customDelimiter = "{mark}".'
        if mark == ",":
            advice += ' If it is the decimal point, set customDecimalPoint = ",".'
    if tokens.line_numbers[line] == 1:
        advice += " If this line is a header, remove it, or use ArrowReader, which reads CSV files with headers."
    return advice
