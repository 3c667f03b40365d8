import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dtrain.backends import create_backend
from dtrain.backends.backend import Launch
from dtrain.program.kernels import Product

LENGTHS = st.integers(1, 40) | st.sampled_from([255, 257, 530])


@pytest.mark.parametrize(("dtype", "threads"), [(np.float32, 1), (np.float32, 3), (np.float64, 2)])
@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(rows=LENGTHS | st.just(0), k=LENGTHS, n=LENGTHS, form=st.sampled_from(["plain", "transposed", "outer"]))
def test_any_shape_matches_numpy_and_writes_only_its_result(dtype, threads, rows, k, n, form):
    random, steps = np.random.default_rng(0), 1 if form == "outer" else 2
    x = random.normal(size=(rows * steps + 1, k + 2)).astype(dtype)
    if form == "outer":
        other, result = random.normal(size=(rows + 1, n)).astype(dtype), np.full((k + 1, n + 3), 7, dtype)
        kernel, wanted = Product(k, 1, n, "k", (1, k + 2), (n, 1), n + 3), x[:-1, :k].T @ other[:-1]
    else:
        matrix, result = random.normal(size=(k, n)).astype(dtype), np.full((rows * steps + 1, n + 3), 7, dtype)
        other, strides = (matrix, (n, 1)) if form == "plain" else (matrix.T.copy(), (1, k))
        kernel, wanted = Product(1, k, n, "m", (k + 2, 1), strides, n + 3), x[:-1, :k] @ matrix

    backend = create_backend("cpu", dtype, threads=threads)
    bound = backend.bind(kernel, [x.ravel(), other.ravel(), result.ravel()])
    backend.record([Launch(bound, step * rows, rows) for step in range(steps)])()

    np.testing.assert_allclose(result[:-1, :n], wanted, atol=2e-4 if dtype == np.float32 else 1e-12)
    assert (result[-1] == 7).all() and (result[:, n:] == 7).all()
