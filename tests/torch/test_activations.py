"""Activation functions against PyTorch's, at one size, as each kernel takes time to build."""

import copy
import math

import pytest

from tests.torch.support import (
    DEVICE,
    assert_close,
    assert_same_second_derivatives,
    compare,
    lzt,
    nn,
    pair,
    random,
    torch,
)

pytestmark = [pytest.mark.differential, pytest.mark.quick]
ours, theirs = lzt.functional, nn.functional
IMAGES = (4, 8, 8, 8)
KINKS = [0.0, -0.0, 1.0, -1.0, 3.0, -3.0, 6.0, -0.5, 2.0, 30.0, -30.0, 1e4, -1e4]

# The module, the function, and the options of both.
IN_PLACE = [
    ("ReLU", "relu", {}),
    ("LeakyReLU", "leaky_relu", {"negative_slope": 0.2}),
    ("ReLU6", "relu6", {}),
    ("Hardtanh", "hardtanh", {"min_val": -0.5, "max_val": 2}),
    ("ELU", "elu", {"alpha": 0.7}),
    ("SiLU", "silu", {}),
    ("Mish", "mish", {}),
    ("Hardsigmoid", "hardsigmoid", {}),
    ("Hardswish", "hardswish", {}),
]
ACTIVATIONS = [
    *IN_PLACE,
    *[(module, function, {**options, "inplace": True}) for module, function, options in IN_PLACE],
    ("GELU", "gelu", {}),
    ("GELU", "gelu", {"approximate": "tanh"}),
    ("Sigmoid", "sigmoid", {}),
    ("Tanh", "tanh", {}),
    ("Softplus", "softplus", {"beta": 2.0}),
    ("LogSigmoid", "logsigmoid", {}),
]
each_activation = pytest.mark.parametrize(("module", "function", "options"), ACTIVATIONS, ids=str)


def starting_with(values):
    source = random(*IMAGES) * 3
    source.view(-1)[: len(values)] = torch.tensor(values)
    return source


def result_and_gradient(layer, source, gradient):
    source = source.clone().requires_grad_()
    result = layer(source.clone())
    return result, *torch.autograd.grad(result, source, gradient.to(source.dtype))


@each_activation
def test_values_and_gradients_with_kinks_infinities_and_nan(module, function, options, launches):
    source, gradient = starting_with([math.nan, math.inf, -math.inf, *KINKS]), random(*IMAGES)
    expected = result_and_gradient(getattr(nn, module)(**options), source.double(), gradient)
    # For these, PyTorch's gradient at NaN depends on the device, and on the position in the tensor.
    first = int(module in ("ReLU6", "Hardtanh", "ELU", "Hardswish"))
    for layer in (getattr(lzt, module)(**options), lambda x: getattr(ours, function)(x, **options)):
        found = result_and_gradient(layer, source, gradient)
        for start, actual, wanted in zip((0, first), found, expected, strict=True):
            actual, wanted = actual.double().flatten()[start:], wanted.flatten()[start:]
            torch.testing.assert_close(actual, wanted, rtol=1e-5, atol=3e-6, equal_nan=True)
    assert launches == ["EltwiseForward", "EltwiseBackward"] * 2


@each_activation
def test_second_derivatives(module, function, options):
    layer, reference = getattr(lzt, module)(**options), getattr(nn, module)(**options)
    source = random(*IMAGES)
    if module == "Hardsigmoid":
        # PyTorch has none, so only the first derivative is recorded.
        source.requires_grad_()
        found, expected = (
            torch.autograd.grad(run(source * 3).sum(), source, create_graph=True)[0]
            for run in (layer, reference)
        )
        assert_close(found, expected)
    else:
        assert_same_second_derivatives(lambda x: layer(x * 2), lambda x: reference(x * 2), source)


@pytest.mark.parametrize(
    ("module", "inplace"), [("LeakyReLU", False), ("SiLU", True), ("ReLU6", True)]
)
def test_the_result_may_be_overwritten_where_pytorchs_may(module, inplace):
    layer, reference = (getattr(home, module)(inplace=inplace) for home in (lzt, nn))
    compare(lambda x: layer(x * 2).mul_(3), lambda x: reference(x * 2).mul_(3), random(*IMAGES))


@pytest.mark.parametrize("needs_gradient", [False, True])
def test_in_place_returns_its_input_and_autograd_notices(needs_gradient, launches):
    weight = random(*IMAGES).requires_grad_()
    source = random(*IMAGES, channels_last=True).clone().requires_grad_(needs_gradient) * 1
    product, expected = weight * source, torch.relu(source.detach())
    assert ours.relu(source, inplace=True) is source
    assert torch.equal(source, expected)
    assert launches == ["EltwiseForward"]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.sum().backward()


def test_what_pytorch_refuses_in_place_is_left_unchanged():
    leaf = random(*IMAGES).requires_grad_()
    with torch.inference_mode():
        frozen = random(*IMAGES)
    for source in (leaf, leaf[1:], random(1, 8).expand(4, 8)):
        before = source.detach().clone()
        with pytest.raises(RuntimeError):
            ours.relu(source, inplace=True)
        assert torch.equal(source, before)
    with pytest.raises(RuntimeError, match="inference tensor"):
        ours.relu(frozen, inplace=True)


def test_in_place_on_a_view_changes_only_the_view():
    def halves(relu):
        def run(x):
            whole = x * 1
            relu(whole[:, ::2], inplace=True)
            return whole

        return run

    compare(halves(ours.relu), halves(theirs.relu), random(*IMAGES))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_any_layout_is_kept(dtype, launches):
    last, wide = random(*IMAGES, dtype=dtype, channels_last=True), random(4, 8, 8, 16, dtype=dtype)
    for source in (last, last.transpose(0, 2), wide[..., ::2], last.reshape([2] * 11)):
        result = compare(ours.silu, theirs.silu, source)
        assert (result.dtype, result.stride()) == (dtype, theirs.silu(source).stride())
    assert launches == ["EltwiseForward", "EltwiseBackward"] * 4


@pytest.mark.parametrize(("slopes", "channels_last"), [(1, False), (8, True)])
def test_prelu(slopes, channels_last, launches):
    model, reference = pair(nn.PReLU(slopes), force=True)
    source = random(*IMAGES, channels_last=channels_last)
    source[0, :, 0, 0] = 0
    assert compare(model, reference, source).stride() == source.stride()
    assert torch.equal(ours.prelu(source, model.weight), model(source))
    assert launches[:2] == ["PReLUForward", "PReLUBackward"]
    assert_same_second_derivatives(model, reference, source)


@pytest.mark.parametrize(
    ("layer", "reason"),
    [
        (nn.LeakyReLU(0.0), "negative_slope"),
        (nn.ELU(-1.0, inplace=True), "alpha"),
        (nn.Softplus(threshold=1), "threshold"),
        (nn.Softmax(), "dim"),
        (nn.LayerNorm(8, eps=0), "eps"),
        (nn.Upsample(scale_factor=2, mode="bicubic"), "bicubic"),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:Implicit dimension")
def test_options_that_no_kernel_matches_stay_with_pytorch(layer, reason, launches):
    source, kind = random(*IMAGES), type(layer.to(DEVICE))
    assert type(lzt.convert(layer, force=True)) is kind
    assert reason in lzt.report(layer).left[""]
    made_directly = copy.deepcopy(layer)
    made_directly.__class__ = getattr(lzt, kind.__name__)
    assert torch.equal(made_directly(source.clone()), layer(source.clone()))
    assert reason in lzt.report(made_directly).fallbacks[""]
    assert not launches
