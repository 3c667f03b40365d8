"""Parameters and constants, and where their values come from."""

from typing import Any

from numpy.typing import NDArray

from dtrain.builders import initializers
from dtrain.builders.brainscript.graph import Maker
from dtrain.builders.brainscript.library.signatures import Builtins, chosen
from dtrain.builders.brainscript.values import Array, Value, checked
from dtrain.builders.matrices import parse_matrix, read_matrix
from dtrain.config import input_path
from dtrain.errors import DtrainError, Location
from dtrain.network import Node

builtin = Builtins()

_INITS = {kind: kind for kind in ("", *initializers.DISTRIBUTIONS, "zero", "fixedValue", "fromFile", "fromLiteral")}


@builtin("ParameterTensor")
def _parameter(
    maker: Maker,
    dims: list[int],
    *,
    learningRateMultiplier: float = 1.0,
    init: str = "",
    initValueScale: float = 1.0,
    initValue: Value = "",
    value: float = 0.0,
    initFromFilePath: str = "",
    initFromLiteral: str = "",
    initFilterRank: int = 0,
    initOutputRank: int = 1,
    initOnCPUOnly: bool = True,  # values are always drawn on the CPU
    randomSeed: int = -1,
) -> Node:
    if min(*dims, learningRateMultiplier, initFilterRank) < 0:
        raise DtrainError("a parameter's dimensions, learningRateMultiplier and initFilterRank cannot be negative")
    if init == "bilinear" or isinstance(initValue, Array):
        raise DtrainError(f"{f'init={init!r}' if init else 'an array as initValue'} is not supported")
    sources = {"initFromFilePath": initFromFilePath, "initValue": initValue, "initFromLiteral": initFromLiteral}
    kind = _source(maker, chosen(init, _INITS, "init"), [name for name in sources if sources[name] != ""], value)
    if kind == "initFromFilePath":
        matrix = read_matrix(input_path(initFromFilePath, maker.site), tuple(dims), maker.site)
        return _holding(maker, matrix, learningRateMultiplier)
    if kind == "initFromLiteral":
        return _holding(maker, _literal(maker, initFromLiteral, dims), learningRateMultiplier)
    node = maker.node("LearnableParameter", shape=dims, multiplier=learningRateMultiplier)
    if kind in initializers.DISTRIBUTIONS:
        seed = maker.graph.seeds.take(randomSeed)
        node.initializer = initializers.random(kind, initValueScale, seed, initFilterRank, initOutputRank)
        if initValueScale:
            maker.graph.random.add(node)
    else:
        number = {"zero": 0.0, "fixedValue": value, "initValue": initValue}[kind]
        node.initializer = initializers.constant(checked(number, float, "'initValue'"))
    return node


def _source(maker: Maker, init: str, given: list[str], value: float) -> str:
    """The `init`, or the name of the option that holds the values. Warns of the options that have no effect."""
    option = {"fromFile": "initFromFilePath", "fromLiteral": "initFromLiteral"}.get(init)
    if option and option not in given:
        raise DtrainError(f"init='{init}' needs '{option}'")
    source = option or init or next(iter(given), "uniform")
    for ignored in given:
        if ignored != source:
            maker.warn(f"'{ignored}' is ignored, since '{init or source}' gives this parameter its values")
    if value and init != "fixedValue":
        maker.warn("'value' is ignored without init='fixedValue'; 'initValue' needs no 'init'")
    return source


@builtin("ConstantTensor")
def _constant(maker: Maker, value: float, dims: list[int]) -> Node:
    return maker.constant(value, dims)


@builtin("ConstantFromString")
def _constant_from_string(maker: Maker, text: str) -> Node:
    return _holding(maker, _literal(maker, text, [0, 0]), 0.0)


def _literal(maker: Maker, text: str, dims: list[int]) -> NDArray[Any]:
    """A fault is laid at the call, since the string may have been written anywhere."""
    try:
        return parse_matrix(text, tuple(dims), Location(""))
    except DtrainError as error:
        raise DtrainError(f"in a matrix that is given as a string: {error.message}", maker.site) from None


def _holding(maker: Maker, values: NDArray[Any], multiplier: float) -> Node:
    node = maker.node("LearnableParameter", shape=list(values.shape[::-1]), multiplier=multiplier)
    node.value = values
    return node
