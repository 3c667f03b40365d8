"""Values that change from epoch to epoch, and their conversion to rates and momenta per sample."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Generic, TypeVar

from dtrain.config import Block
from dtrain.config.ranges import check_range, only_one

T = TypeVar("T", int, float)

_LONGEST_TIME_CONSTANT = 1e15  # samples; beyond it the momentum rounds to 1


@dataclass(frozen=True)
class Schedule(Generic[T]):
    """One value for each epoch, counted from 1. The last holds for all later epochs."""

    values: Sequence[T]

    def at(self, epoch: int) -> T:
        return self.values[min(epoch, len(self.values)) - 1]

    def __len__(self) -> int:
        return len(self.values)


class Unit(Enum):
    SAMPLE = auto()
    MINIBATCH = auto()
    TIME_CONSTANT = auto()


@dataclass(frozen=True)
class Rates:
    schedule: Schedule[float]
    unit: Unit = Unit.SAMPLE

    def per_sample(self, epoch: int, minibatch_samples: int) -> float:
        rate = self.schedule.at(epoch)
        return rate / minibatch_samples if self.unit is Unit.MINIBATCH else rate


@dataclass(frozen=True)
class Momenta:
    schedule: Schedule[float]
    unit: Unit = Unit.MINIBATCH

    def per_sample(self, epoch: int, minibatch_samples: int) -> float:
        given = self.schedule.at(epoch)
        if self.unit is Unit.TIME_CONSTANT:
            return math.exp(-1 / given) if given else 0.0
        return math.pow(given, 1 / minibatch_samples) if self.unit is Unit.MINIBATCH else given


def read_rates(block: Block) -> Rates | None:
    units = {"learningRatesPerSample": Unit.SAMPLE, "learningRatesPerMB": Unit.MINIBATCH}
    key = only_one(block, *units)
    if key is None:
        return None
    return Rates(read_reals(block, key, 0, lambda rate: 0 <= rate < math.inf, "a finite rate of 0 or more"), units[key])


def read_momenta(block: Block) -> Momenta:
    key = only_one(block, "momentumPerMB", "momentumPerSample", "momentumAsTimeConstant") or "momentumPerMB"
    if key == "momentumAsTimeConstant":
        constants = read_reals(block, key, 0, lambda value: 0 <= value <= _LONGEST_TIME_CONSTANT, "from 0 to 1e15")
        return Momenta(constants, Unit.TIME_CONSTANT)
    wanted = "a momentum in [0, 1); for a number of samples use momentumAsTimeConstant"
    momenta = read_reals(block, key, 0.9, lambda momentum: 0 <= momentum < 1, wanted)
    return Momenta(momenta, Unit.MINIBATCH if key == "momentumPerMB" else Unit.SAMPLE)


def read_reals(block: Block, key: str, default: float, valid: Callable[[float], bool], wanted: str) -> Schedule[float]:
    return _checked(block, key, block.reals(key, [default]), valid, wanted)


def read_sizes(block: Block, key: str, default: int) -> Schedule[int]:
    return _checked(block, key, block.integers(key, [default]), lambda size: size >= 1, "1 or more")


def _checked(block: Block, key: str, values: list[T], valid: Callable[[T], bool], wanted: str) -> Schedule[T]:
    if not values:
        raise block.require(key).error("the schedule is empty")
    check_range(block, key, values, valid, wanted)
    return Schedule(values)
