"""The comparisons of the other tests can fail, however small the values are."""

import pytest

from tests.torch.support import assert_close, assert_same_state, nn, torch


@pytest.mark.parametrize("size", [1e-20, 1e-6, 1.0, 1e6])
def test_the_tolerance_is_relative(size):
    expected = torch.linspace(-size, size, 9, dtype=torch.float64)
    assert_close(expected.float(), expected)
    with pytest.raises(AssertionError):
        assert_close(expected * 1.0001, expected)


def test_a_large_gradient_does_not_excuse_a_small_one():
    model, reference = nn.LayerNorm(4), nn.LayerNorm(4)
    for layer, small in ((model, 1.001e-6), (reference, 1e-6)):
        layer.weight.grad, layer.bias.grad = torch.ones(4), torch.full((4,), small)
    with pytest.raises(AssertionError):
        assert_same_state(model, reference)
