import numpy as np
import pytest

from dtrain.backends import create_backend
from dtrain.errors import DtrainError
from networks import Builder, minibatch_for, ragged, train_once


def test_dimensions_are_inferred_inside_a_loop_despite_a_wrong_hint():
    net = Builder()
    previous, matrix, bias = net.PastValue(None, shape=[99]), net.parameter(6, 0), net.parameter(0, 1)
    total = net.Plus(net.Times(matrix, net.RowStack(net.input(4), previous)), bias)
    previous.inputs[0] = net.Tanh(total)
    net.network.validate()
    assert (matrix.shape, bias.shape, matrix.value.shape) == ((6, 10), (6, 1), (10, 6))


def test_a_dimension_is_inferred_from_the_final_shape_of_an_inferred_layer():
    net = Builder()
    mapped = net.Times(net.parameter(5, 0), net.input(3, 4), map_rank=1)
    scaled = net.ElementTimes(net.constant(2), net.LookupTable(net.parameter(6, 0), net.input(7)))
    matrices = [net.Times(net.parameter(2, 0), x).operands[0] for x in (mapped, scaled)]
    net.network.validate()
    assert [matrix.shape for matrix in matrices] == [(2, 20), (2, 6)]


def test_a_target_and_a_bound_take_the_shape_of_the_data():
    net = Builder()
    x, target, bound = net.input(3, 2), net.parameter(0), net.parameter(0)
    net.SquareError(target, net.Clip(net.constant(0), bound, x))
    net.network.validate()
    assert target.shape == bound.shape == (3, 2)


def test_a_diagonal_scales_the_rows_of_a_matrix():
    net = Builder()
    diagonal, matrix = net.parameter(3), net.parameter(3, 4)
    total = net.SumElements(net.Times(net.DiagTimes(diagonal, matrix), net.input(4, name="x")))
    net.network.validate()
    minibatch = minibatch_for(net.network, ragged([2]))
    found, _ = train_once(net.network, total, minibatch, create_backend("reference", np.float64))
    assert found == pytest.approx((minibatch.streams["x"] @ (matrix.value * diagonal.value)).sum())


def test_scalars_in_a_loop_do_not_decide_its_shape():
    net = Builder()
    previous = net.PastValue(None)
    previous.inputs[0] = net.Plus(net.Times(net.parameter(4, 4), net.Scale(net.constant(0.5), previous)), net.input(1))
    net.network.validate()
    assert previous.shape == (4,)


def growing_loop(net):
    previous = net.PastValue(None)
    previous.inputs[0] = net.RowStack(net.input(2), previous)


def sum_in_loop(net):
    previous = net.PastValue(None)
    previous.inputs[0] = net.Plus(net.input(2), net.SumElements(previous, name="all"))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda net: net.Plus(net.input(3, name="a"), net.input(2, 3)), r"'a' \[3\] and .* \[2 x 3\] do not fit"),
        (lambda net: net.Times(net.parameter(0, 3, name="W"), net.input(3)), r"'W'.*cannot be inferred"),
        (lambda net: net.Sigmoid(None), "input 0 is not connected"),
        (lambda net: net.Plus(net.input(3)), "takes 2 inputs, not 1"),
        (lambda net: net.parameter(10**6, 10**6), "2147483647 elements"),
        (lambda net: net.PastValue(net.parameter(3)), "a value for each sample"),
        (growing_loop, "does not settle"),
        (sum_in_loop, "SumElements node 'all'"),
    ],
)
def test_faults_are_named(build, message):
    net = Builder()
    build(net)
    with pytest.raises(DtrainError, match=message):
        net.network.validate()
