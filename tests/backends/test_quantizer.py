"""The quantiser: the reference against figures worked out by hand, and the native loops against the reference."""

import numpy as np
import pytest

from dtrain.backends import create_backend
from dtrain.backends.quantizer import Code

CODES = [Code(1), Code(1, zero_threshold=False), Code(2), Code(4), Code(8), Code(16), Code(32)]


def encode(quantizer, code, values, residual):
    """Columns are the rows of the arrays. Returns the wire, which starts out as rubbish between two guards."""
    columns, height = values.shape
    guarded = np.full(columns * code.words(height, values.dtype) + 2, 123.456, values.dtype)
    quantizer.encoder(values.ravel(), residual.ravel(), guarded[1:-1], height)()
    assert guarded[0] == guarded[-1] == values.dtype.type(123.456)
    return guarded[1:-1]


def decode(quantizer, wires, like):
    values = np.full_like(like, np.nan)
    quantizer.decoder(wires, values.ravel(), like.shape[1])()
    return values


@pytest.mark.parametrize("kind", ["reference", "cpu"])
@pytest.mark.parametrize(
    ("code", "column", "expected", "first_byte"),
    [
        (Code(1), [0, 4, -1, -3, 2], [2, 2, -2, -2, 2], 0b10011),
        (Code(1), [-1, -3], [-2, -2], 0),
        (Code(1, zero_threshold=False), [1, 2, 6, 3], [1.5, 1.5, 4.5, 4.5], 0b1100),
        (Code(2), [6, -6, 0, 0], [8 * 18**0.5 / 3, -8 * 18**0.5 / 3, 0, 0], 0b01010010),
        (Code(2), [5] + [0] * 24, [16 / 3] + [0] * 24, 0b01010111),  # an outlier takes the top code
        (Code(4), [0, 0, 0], [0, 0, 0], 0),
    ],
)
def test_known_columns(kind, code, column, expected, first_byte):
    quantizer = create_backend(kind, np.dtype(np.float64)).quantizer(code)
    values = np.array([column], np.float64)
    residual = np.zeros_like(values)
    wire = encode(quantizer, code, values, residual)
    np.testing.assert_allclose(decode(quantizer, [wire], values), [expected], atol=1e-12)
    np.testing.assert_allclose(residual, values - [expected], atol=1e-12)
    assert wire[2:].view(np.uint8)[0] == first_byte


@pytest.mark.parametrize(
    ("dtype", "code"), [(dtype, code) for dtype in "fd" for code in CODES if (dtype, code.bits) != ("f", 32)], ids=str
)
def test_native_loops_agree_with_the_reference(dtype, code):
    native, reference = (create_backend(kind, np.dtype(dtype)).quantizer(code) for kind in ("cpu", "reference"))
    random = np.random.default_rng(code.bits)
    rounding = 100 * np.finfo(dtype).eps
    for height in (1, 3, 8, 31, 64, 65, 203):
        values, residual = random.standard_t(3, (2, 5, height)).astype(dtype)
        values[0] = residual[0] = 0
        wanted = values + residual
        wires = [encode(reference, code, values, residual.copy()), encode(native, code, values, residual)]
        expected, found = (decode(reference, [wire], values) for wire in wires)
        one_cell = 8 * np.abs(wanted).max() / 2**code.bits if code.bits >= 16 else 0  # rounding may cross an edge
        np.testing.assert_allclose(found, expected, rtol=rounding, atol=rounding + one_cell)
        np.testing.assert_allclose(residual, wanted - found, atol=rounding)
        total = decode(native, [*wires, wires[0]], values)
        np.testing.assert_allclose(total, expected + found + expected, rtol=rounding, atol=rounding)
        if code.bits < 16:
            expected_codes, found_codes = (wire.reshape(5, -1)[:, 2:].tobytes() for wire in wires)
            assert found_codes == expected_codes


def test_a_large_matrix_shrinks_31_times():
    assert 4 * Code(1).words(2048, np.dtype(np.float32)) == 264
