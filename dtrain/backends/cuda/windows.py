"""Index arithmetic in CUDA C, for convolution and pooling."""

import math
from collections.abc import Sequence

# The names and lengths of a number's digits, slowest first.
Digits = list[tuple[str, int]]


def decoded(number: str, digits: Digits, leading: str | None = None) -> str:
    """A statement that defines the digits of a number, and as `leading` what is left above them."""
    lengths = [length for _, length in digits]
    definitions = [f"{leading} = {number} / {math.prod(lengths)}"] if leading else []
    for place, (name, length) in enumerate(digits):
        definitions.append(f"{name} = {number} / {math.prod(lengths[place + 1 :])} % {length}")
    return f"const whole {', '.join(definitions)};" if definitions else ""


def flat(indices: Sequence[str], shape: Sequence[int]) -> str:
    return " + ".join(f"{index} * {math.prod(shape[place + 1 :])}" for place, index in enumerate(indices))
