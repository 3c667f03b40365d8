"""Parameter values that are written as text, one row of the matrix to a line.

Values come back with their axes reversed, as nodes hold them; a 0 in the wanted shape is taken from the text.
"""

import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dtrain.errors import DtrainError, Location
from dtrain.files import read_text
from dtrain.network.node import Shape, format_shape


def read_matrix(path: Path, shape: Shape, named_at: Location | None) -> NDArray[np.float64]:
    matrix = _parse(read_text(path, named_at), Location(str(path), 1))
    return _fit(matrix, shape, f"'{path}'", named_at)


def parse_matrix(text: str, shape: Shape, start: Location) -> NDArray[np.float64]:
    """The same from a string in a network description, whose first line is at `start`."""
    return _fit(_parse(text, start), shape, "the text", start)


def _parse(text: str, start: Location) -> NDArray[np.float64]:
    rows: list[NDArray[np.float64]] = []
    separator = _separator(text)
    for index, line in enumerate(text.replace('"', "").split("\n")):
        line = line.rstrip(f" \t{separator or ''}")
        if not line:
            continue
        location = Location(start.file, start.line and start.line + index)
        rows.append(_parse_row(line.split(separator), location))
        if len(rows[-1]) != len(rows[0]):
            raise DtrainError(f"this row has {len(rows[-1])} numbers, but the first has {len(rows[0])}", location)
    if not rows:
        raise DtrainError("there are no numbers here, where a matrix is expected", start)
    return np.stack(rows)


def _separator(text: str) -> str | None:
    """None for blanks. A comma separates only where decimal points show that it is not one itself."""
    if ";" in text:
        return ";"
    return "," if "," in text and "." in text else None


def _parse_row(fields: list[str], location: Location) -> NDArray[np.float64]:
    numbers = []
    for column, field in enumerate(fields, 1):
        try:
            number = float(field)
        except ValueError:
            number = math.nan
        if math.isnan(number):
            raise DtrainError(
                f"'{field.strip()[:40]}' in column {column} is not a number; a matrix has no header, "
                "blanks between its numbers, and '.' for the decimal point",
                location,
            )
        numbers.append(number)
    return np.array(numbers)


def _fit(matrix: NDArray[np.float64], shape: Shape, origin: str, location: Location | None) -> NDArray[np.float64]:
    rows, columns = matrix.shape
    others = (columns,) if shape == (0,) and columns > 1 else shape[1:]
    if others.count(0) == 1:
        known = math.prod(length for length in others if length)
        others = tuple(length or columns // known for length in others)
    if shape[0] not in (0, rows) or math.prod(others) != columns:
        raise DtrainError(
            f"{origin} has {rows} rows of {columns} numbers, but the parameter is {format_shape(shape)}", location
        )
    return np.ascontiguousarray(matrix.T).reshape(*others[::-1], rows)
