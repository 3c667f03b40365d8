import numpy as np
import pytest

from catalogue import CATALOGUE
from networks import Builder, check_backend


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", CATALOGUE)
def test_matches_reference(name, dtype, gpu):
    net = Builder()
    check_backend(net.network, *CATALOGUE[name](net), gpu(dtype), dropout_rate=0.3)
