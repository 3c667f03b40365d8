import pytest

from dtrain.errors import DtrainError
from networks import Builder


def test_dimensions_are_inferred_inside_a_loop_despite_a_wrong_hint():
    net = Builder()
    previous, matrix, bias = net.PastValue(None, shape=[99]), net.parameter(6, 0), net.parameter(0, 1)
    total = net.Plus(net.Times(matrix, net.RowStack(net.input(4), previous)), bias)
    previous.inputs[0] = net.Tanh(total)
    net.network.validate()
    assert (matrix.shape, bias.shape, matrix.value.shape) == ((6, 10), (6, 1), (10, 6))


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
