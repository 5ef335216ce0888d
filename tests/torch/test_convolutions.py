"""`conv1d` to `conv_transpose3d` against PyTorch's in float64."""

import random as seeded
import re
from functools import partial

import pytest
from torch.utils.checkpoint import checkpoint

from tests.torch.support import DEVICE, TOLERANCE, assert_close, compare, lzt, nn, random, torch

pytestmark = [
    pytest.mark.differential,
    pytest.mark.filterwarnings("ignore:Using padding='same' with even kernel"),
]
ours, theirs = lzt.functional, nn.functional
LAYER = [(2, 4, 7, 9), (6, 4, 3, 3), (6,)]


def layer(**options):
    return [random(*shape, **options) for shape in LAYER]


def check(name, launches, *inputs, gradient=None, **options):
    launches.clear()
    functions = (partial(getattr(library, name), **options) for library in (ours, theirs))
    result = compare(*functions, *inputs, gradient=gradient)
    kind = "Deconvolution" if "transpose" in name else "Convolution"
    assert launches == [kind + own for own in ("Forward", "BackwardData", "BackwardWeights")]
    assert result.dtype == inputs[0].dtype
    return result


def network(x, weight, bias, library=ours):
    hidden = library.conv2d(x, weight[..., :2], bias, padding="same").tanh()
    return library.conv_transpose2d(hidden, weight, None, 2, 1, 1)


reference_network = partial(network, library=theirs)


@pytest.mark.quick
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("kind", ["conv", "conv_transpose"])
def test_each_function_with_and_without_a_batch(kind, rank, launches):
    x, weight = random(2, 4, *[5] * rank), random(4, 4, *[3] * rank)
    for src in (x, x[0]):
        check(f"{kind}{rank}d", launches, src, weight, random(4), stride=2, padding=1)


def test_the_arguments_have_pytorchs_order_and_names():
    x, weight = random(2, 4, 7, 9), random(4, 2, 3, 2)
    for name, values in [
        ("conv2d", {"stride": (2, 1), "padding": [1, 2], "dilation": (2,), "groups": 2}),
        (
            "conv_transpose2d",
            {"stride": 3, "padding": (1, 0), "output_padding": (1, 2), "groups": 2, "dilation": 2},
        ),
    ]:
        expected = getattr(theirs, name)(x.double(), weight.double(), **values)
        assert_close(getattr(ours, name)(x, weight, None, *values.values()), expected)
        assert_close(getattr(ours, name)(input=x, weight=weight, bias=None, **values), expected)


@pytest.mark.parametrize("padding", ["same", "valid"])
@pytest.mark.parametrize(("kernel", "dilation"), [((4, 3), 1), ((2, 2), (3, 2))])
def test_named_padding(padding, kernel, dilation, launches):
    inputs = random(2, 4, 7, 9), random(6, 4, *kernel)
    check("conv2d", launches, *inputs, padding=padding, dilation=dilation)


def test_same_padding_counts_the_dilation():
    x = torch.tensor([[1.0, 2, 3, 4]], device=DEVICE)
    result = ours.conv1d(x, torch.ones(1, 1, 2, device=DEVICE), padding="same", dilation=3)
    assert result.tolist() == [[3, 5, 2, 3]]


def arranged(rng, shape, dtype):
    """Plain, channels-last, with gaps, or with an axis that repeats one value."""
    kind = rng.choice(["plain", "plain", "last", "last", "gaps", "repeated"])
    if kind == "gaps":
        return random(*shape[:-1], 2 * shape[-1] + 1, dtype=dtype)[..., 1::2]
    if kind == "repeated":
        return random(1, *shape[1:], dtype=dtype).expand(shape)
    return random(*shape, dtype=dtype, channels_last=kind == "last" and len(shape) > 1)


@pytest.mark.parametrize("seed", range(40))
def test_random_layers(seed, launches):
    rng = seeded.Random(seed)
    rank, is_transposed = rng.choice((1, 2, 2, 3)), rng.random() < 0.4
    dtype = rng.choice((torch.float32, torch.bfloat16, torch.float16))
    groups, inputs, outputs = rng.choice(
        [(1, 3, 16), (1, 24, 17), (12, 1, 1), (3, 4, 4), (2, 9, 20)]
    )
    kernel, stride, dilation = (
        rng.choices(own, k=rank) for own in ((1, 2, 3), (1, 1, 2, 3), (1, 1, 2))
    )
    options = {"stride": stride, "dilation": dilation, "groups": groups}
    options["padding"] = rng.choices((0, 1, 2), k=rank)
    channels = (groups * inputs, outputs) if is_transposed else (groups * outputs, inputs)
    if is_transposed:
        options["output_padding"] = [rng.randrange(step) for step in stride]
    name = f"conv{'_transpose' * is_transposed}{rank}d"
    src = (rng.choice((1, 3)), groups * inputs, *rng.choices((5, 8, 11), k=rank))
    tensors = [
        arranged(rng, shape, dtype) for shape in (src, (*channels, *kernel), (groups * outputs,))
    ]
    shape = getattr(theirs, name)(*(tensor.double() for tensor in tensors), **options).shape
    check(name, launches, *tensors, gradient=arranged(rng, shape, dtype), **options)


@pytest.mark.parametrize("weight_is_last", [False, True])
@pytest.mark.parametrize("input_is_last", [False, True])
def test_layouts_follow_pytorchs(input_is_last, weight_is_last):
    x = random(*LAYER[0], channels_last=input_is_last).requires_grad_()
    weight = random(*LAYER[1], channels_last=weight_is_last).requires_grad_()
    result = ours.conv2d(x, weight)
    assert result.stride() == theirs.conv2d(x, weight).stride()
    gradients = torch.autograd.grad(result.sum(), (x, weight))
    assert [own.stride() for own in gradients] == [x.stride(), weight.stride()]


@pytest.mark.quick
def test_layouts_follow_pytorchs_at_extents_of_1():
    image = random(1, 3, 8, 8)[0].permute(1, 2, 0).contiguous().permute(2, 0, 1)
    last = random(4, 3, 1, 1).to(memory_format=torch.channels_last)
    for x, weight in [
        (image, random(4, 3, 3, 3)),
        (image.unsqueeze(0), random(4, 3, 3, 3)),
        (random(2, 3, 8, 8), last),
        (random(2, 3, 8, 8), random(4, 3, 1, 1)),
        (random(2, 1, 8, 8), random(4, 1, 1, 1)),
    ]:
        assert ours.conv2d(x, weight).stride() == theirs.conv2d(x, weight).stride()


@pytest.mark.quick
@pytest.mark.parametrize("wanted", range(3))
def test_only_what_a_gradient_needs_is_kept_and_computed(wanted, launches):
    inputs, saved = layer(), []
    exact = [tensor.double().requires_grad_() for tensor in inputs]
    inputs[wanted].requires_grad_()
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        result = ours.conv2d(*inputs)
    assert [tensor.shape for tensor in saved] == [[LAYER[1]], [LAYER[0]], []][wanted]
    result.relu_().sum().backward()
    theirs.conv2d(*exact).relu().sum().backward()
    assert_close(inputs[wanted].grad, exact[wanted].grad)
    assert len(launches) == 1 + len(saved)


@pytest.mark.quick
@pytest.mark.parametrize(
    "make",
    [
        lambda: [random(0, 4, 7, 9), *layer()[1:]],
        lambda: layer(dtype=torch.float64),
        lambda: [tensor * 1j for tensor in layer()],
        lambda: [torch._neg_view(tensor) for tensor in layer()],
        lambda: [*layer(), 2**21],
    ],
)
def test_pytorch_runs_the_rest(make, launches):
    inputs = make()
    torch.testing.assert_close(ours.conv2d(*inputs), theirs.conv2d(*inputs))
    assert not launches


@pytest.mark.quick
@pytest.mark.parametrize(
    ("name", "shapes", "options"),
    [
        ("conv1d", LAYER, {}),
        ("conv3d", LAYER, {}),
        ("conv2d", [(2, 5, 7, 9), LAYER[1]], {}),
        ("conv2d", [(2, 4, 2, 9), LAYER[1]], {}),
        ("conv2d", [*LAYER[:2], (5,)], {}),
        ("conv2d", [(2, 16, 7, 9), LAYER[1]], {"groups": 4}),
        ("conv2d", LAYER, {"groups": 0}),
        ("conv2d", LAYER, {"stride": 0}),
        ("conv2d", LAYER, {"stride": (1, 1, 1)}),
        ("conv2d", LAYER, {"stride": 1.0}),
        ("conv2d", LAYER, {"padding": -1}),
        ("conv2d", LAYER, {"padding": "full"}),
        ("conv2d", LAYER, {"padding": "same", "stride": 2}),
        ("conv_transpose2d", LAYER, {}),
        ("conv_transpose2d", [LAYER[0], (4, 6, 3, 3)], {"padding": "same"}),
        ("conv_transpose2d", [LAYER[0], (4, 6, 3, 3)], {"padding": 6}),
        ("conv_transpose2d", [LAYER[0], (4, 6, 3, 3)], {"output_padding": 1}),
    ],
    ids=str,
)
def test_errors_are_pytorchs(name, shapes, options):
    inputs = [random(*shape) for shape in shapes]
    with pytest.raises((RuntimeError, TypeError)) as expected:
        getattr(theirs, name)(*inputs, **options)
    # A TypeError goes on to say which arguments were keywords.
    message = str(expected.value)[: 30 if expected.type is TypeError else None]
    with pytest.raises(expected.type, match=re.escape(message)):
        getattr(ours, name)(*inputs, **options)


@pytest.mark.quick
@pytest.mark.parametrize("change", [torch.Tensor.half, lambda t: t[:2], lambda t: t[0]])
def test_a_weight_that_changes_before_the_backward_pass_is_refused(change):
    x, weight, _ = layer()
    result = ours.conv2d(x.requires_grad_(), weight)
    weight.data = change(weight)
    with pytest.raises(RuntimeError, match="after the forward pass"):
        result.sum().backward()


def test_autocast(launches):
    inputs, found = layer(), []
    for function in (network, reference_network):
        leaves = [tensor.clone().requires_grad_() for tensor in inputs]
        with torch.autocast(DEVICE.type, torch.bfloat16):
            result = function(leaves[0], leaves[1] / 8, leaves[2])
        found.append([result, *torch.autograd.grad(result.square().sum(), leaves)])
    for own, expected in zip(*found, strict=True):
        assert own.dtype == expected.dtype
        assert_close(own, expected, 4 * TOLERANCE[torch.bfloat16])
    assert len(launches) == 6


def test_each_pass_reads_the_switch_of_convolutions(monkeypatch):
    seen, forward = [], lzt._convolution._forward

    def record(home, descs, dst, options):
        primitive = forward(home, descs, dst, options)
        seen.append(primitive._layer.math)
        return primitive

    monkeypatch.setattr(lzt._convolution, "_forward", record)
    backend = torch.backends.cudnn if DEVICE.type == "cuda" else torch.backends.mkldnn
    inputs = [random(*shape).requires_grad_() for shape in ((1, 4, 13), (6, 4, 3))]
    exact, before = theirs.conv1d(*(own.double() for own in inputs)), backend.conv.fp32_precision
    result = ours.conv1d(*inputs)
    try:
        backend.conv.fp32_precision = "tf32"
        result.sum().backward()
        assert_close(ours.conv1d(*inputs), exact, TOLERANCE[torch.bfloat16])
        assert lzt._products.math_for(result, "matmul") is None
    finally:
        backend.conv.fp32_precision = before
    assert_close(result, exact)
    assert seen == ["strict", "tf32", "tf32", "tf32"]


def test_second_derivatives():
    inputs, found = [tensor / 4 for tensor in layer()], []
    for function, dtype in ((network, torch.float32), (reference_network, torch.float64)):
        leaves = [tensor.to(dtype, copy=True).requires_grad_() for tensor in inputs]
        first = torch.autograd.grad(function(*leaves).sin().sum(), leaves, create_graph=True)
        found.append(torch.autograd.grad(sum(own.square().sum() for own in first), leaves))
    for own, expected in zip(*found, strict=True):
        assert_close(own, expected, 1e-4)


def test_checkpoints_and_transforms(launches):
    inputs = [tensor / 4 for tensor in layer()]
    compare(partial(checkpoint, network, use_reentrant=False), reference_network, *inputs)
    assert len(launches) == 8
    small = (inputs[0][:1, :, :2, :2], *inputs[1:])
    jacobian = torch.autograd.functional.jacobian
    expected = jacobian(reference_network, tuple(own.double() for own in small))
    for found in (
        jacobian(network, small, vectorize=True),
        torch.func.jacrev(network, (0, 1, 2))(*small),
    ):
        for own, exact in zip(found, expected, strict=True):
            assert_close(own, exact)


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.long)])
def test_compile_makes_one_graph_for_any_batch(backend, launches):
    torch.compiler.reset()
    compiled = torch.compile(network, backend=backend, fullgraph=True, dynamic=True)
    for batch, stance in [(5, "default"), (8, "fail_on_recompile")]:
        launches.clear()
        inputs = random(batch, *LAYER[0][1:], channels_last=True), *layer()[1:]
        with torch.compiler.set_stance(stance):
            compare(compiled, reference_network, *(tensor / 4 for tensor in inputs))
        assert len(launches) == 6


def test_the_operator_describes_its_outputs():
    x, weight, bias = (tensor.requires_grad_() for tensor in layer())
    tests = ("test_schema", "test_autograd_registration", "test_faketensor")
    for channels_last in (False, True):
        arguments = x, weight, bias, [2, 1, 2, 1, 0] * 2, 1, False, channels_last
        torch.library.opcheck(torch.ops.dnnl_lz.convolution.default, arguments, test_utils=tests)
