"""Whole networks on the GPU against the reference backend, and their kernels through the real NVRTC."""

import numpy as np
import pytest

from catalogue import CATALOGUE
from networks import Builder, check_backend, train_once


@pytest.mark.parametrize("name", CATALOGUE)
def test_single_precision(name, gpu):
    net = Builder()
    check_backend(net.network, *CATALOGUE[name](net), gpu(np.float32), dropout_rate=0.3)


@pytest.mark.parametrize("name", ["classifier", "unary_functions", "embeddings", "bidirectional_lstm"])
def test_double_precision(name, gpu):
    net = Builder()
    check_backend(net.network, *CATALOGUE[name](net), gpu(np.float64), dropout_rate=0.3)


def test_results_repeat_to_the_bit(gpu):
    net = Builder()
    criterion, minibatch = CATALOGUE["class_based"](net)
    backend = gpu()
    first, second = (train_once(net.network, criterion, minibatch, backend) for _ in range(2))
    assert first[0] == second[0]
    assert first[1].tobytes() == second[1].tobytes()
