"""Keys whose numbers must lie in a range, and keys that exclude each other."""

from collections.abc import Callable, Iterable
from typing import TypeVar

from dtrain.config.block import Block

T = TypeVar("T", int, float)


def check_range(block: Block, key: str, values: Iterable[T], valid: Callable[[T], bool], wanted: str) -> None:
    for value in values:
        if not valid(value):
            raise block.require(key).error(f"{value:g} is not {wanted}")


def read_real(block: Block, key: str, default: float, valid: Callable[[float], bool], wanted: str) -> float:
    value = block.real(key, default)
    check_range(block, key, [value], valid, wanted)
    return value


def read_non_negative(block: Block, key: str, default: float) -> float:
    return read_real(block, key, default, lambda value: value >= 0, "0 or more")


def read_size(block: Block, key: str, default: int) -> int:
    size = block.integer(key, default)
    check_range(block, key, [size], lambda size: size >= 1, "1 or more")
    return size


def only_one(block: Block, *keys: str) -> str | None:
    """The one of these keys that has a value, if any has."""
    given = {key: setting for key in keys if (setting := block.find(key)) and setting.text()}
    if len(given) > 1:
        first, second, *_ = given.values()
        raise second.error(f"{first.key} is set too, at {first.location}; give only one of {', '.join(keys)}")
    return next(iter(given), None)
