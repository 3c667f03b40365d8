import numpy as np
import pytest

from dtrain.data import Order


@pytest.mark.parametrize("lengths", [10_001, np.arange(10_001) % 7 + 1], ids=["frames", "sequences"])
@pytest.mark.parametrize("window", [1, 10**9])
def test_each_sweep_is_a_new_permutation_with_consistent_positions(lengths, window):
    order = Order(lengths, window)
    items = order.items(0, 2 * order.count)
    first, second = items.reshape(2, -1)
    assert sorted(first) == sorted(second) == list(range(order.count))
    assert (first != second).mean() > 0.99
    starts = np.cumsum(order.lengths(items)) - order.lengths(items)
    fresh = Order(lengths, window)
    for index in range(2 * order.count - 1, 0, -997):
        assert fresh.items(index - 500 if index > 500 else 0, index + 1)[-1] == items[index]
        assert fresh.position(index) == starts[index]
        assert fresh.index_at(int(starts[index])) == index == fresh.index_from(int(starts[index]))
        assert fresh.index_at(int(starts[index]) - 1) == index - 1


def test_a_window_draws_on_few_chunks_from_all_over_the_corpus():
    items = Order(10**10, 1_280_000).items(0, 100_000)
    assert len(np.unique(items // 10_000)) == 128
    assert np.ptp(items) > 10**10 / 2


def test_the_seed_changes_the_order():
    assert Order(100, 100, seed=0).items(0, 100).tolist() != Order(100, 100, seed=1).items(0, 100).tolist()
