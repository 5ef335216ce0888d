"""`scaled_dot_product_attention` against PyTorch's own in float64."""

import random as seeded

import pytest

from tests.torch.support import DEVICE, TOLERANCE, assert_close, lzt, nn, random, torch, typical

ours, theirs = (module.scaled_dot_product_attention for module in (lzt.functional, nn.functional))

pytestmark = pytest.mark.differential

BOTH = ["AttentionForward", "AttentionBackward"]
TYPES = [torch.float32, torch.bfloat16, torch.float16]


def inputs(queries=37, keys=50, key_heads=4, dtype=torch.float32):
    """The query has a token's heads together."""
    query = random(2, queries, 4, 24, dtype=dtype).transpose(1, 2)
    return query, *(random(2, key_heads, keys, width, dtype=dtype) for width in (24, 16))


def widened(tensor):
    return tensor.double() if tensor is not None and tensor.is_floating_point() else tensor


def compare(tensors, mask=None, function=ours, **options):
    """Both passes. Returns our result."""
    mine, exact = (
        [f(t).detach().requires_grad_() for t in tensors] for f in (lambda t: t, widened)
    )
    result, expected = function(*mine, mask, **options), theirs(*exact, widened(mask), **options)
    gradient = random(*result.shape, dtype=result.dtype)
    result.backward(gradient)
    expected.backward(gradient.double())
    # Matrix units round the weights and the scores' gradients too, as in PyTorch's own kernels.
    tolerance = TOLERANCE[result.dtype] * (1 if result.dtype == torch.float32 else 4)
    assert_close(result, expected, tolerance)
    for own, other in zip(mine, exact, strict=True):
        # The zeros of keys that no query sees say nothing of the size of the others' gradients.
        assert_close(own.grad, other.grad, tolerance, typical(other.grad[other.grad != 0]))
    return result


@pytest.mark.parametrize("dtype", TYPES, ids=str)
@pytest.mark.parametrize(
    ("sizes", "options"),
    [
        ({}, {}),
        ({"key_heads": 2}, {"is_causal": True, "enable_gqa": True}),
        ({"key_heads": 1, "queries": 130}, {"is_causal": True, "scale": 0.1}),
        ({"key_heads": 2, "queries": 1, "keys": 900}, {"enable_gqa": True}),
    ],
    ids=["plain", "grouped", "broadcast", "decoding"],
)
def test_both_passes(sizes, options, dtype, launches):
    compare(inputs(**sizes, dtype=dtype), **options)
    assert launches == BOTH


@pytest.mark.quick(1)
@pytest.mark.parametrize("seed", range(40))
def test_random_problems(seed, launches):
    rng = seeded.Random(seed)
    torch.manual_seed(seed)
    batches, key_heads, group = rng.randint(1, 3), rng.randint(1, 3), rng.choice([1, 1, 2, 5])
    queries, keys = (
        rng.choice([1, 3, rng.randint(4, 200), rng.randint(4, 200)]),
        rng.randint(2, 400),
    )
    width, dtype = rng.choice([7, 16, 40, 64, 64, 128, 200]), rng.choice(TYPES)

    def tensor(heads, tokens, width):
        if rng.random() < 0.5:
            return random(batches, heads, tokens, width, dtype=dtype)
        return random(batches, tokens, heads, width + 8, dtype=dtype)[..., :width].transpose(1, 2)

    query, key = tensor(key_heads * group, queries, width), tensor(key_heads, keys, width)
    value = tensor(key_heads, keys, rng.choice([width, width, 24]))
    kind, mask = rng.choice(["plain", "causal", "bool", "float"]), None
    if kind in ("bool", "float"):
        mask = random(*(rng.choice([1, n]) for n in query.shape[:3]), keys, dtype=dtype)
        mask = mask > 0 if kind == "bool" else mask
    # A single causal query sees one key, and its gradient is only rounding.
    options = {"is_causal": kind == "causal" and queries > 1, "enable_gqa": group > 1}
    compare((query, key, value), mask, scale=rng.choice([None, None, 0.05, -0.1]), **options)
    assert launches == BOTH


@pytest.mark.quick(1)
@pytest.mark.parametrize("kind", ["bool", "float"])
@pytest.mark.parametrize("shape", [(2, 1, 1, 50), (37, 50), (4, 37, 1)], ids=str)
def test_masks(shape, kind, launches):
    mask = random(*shape)
    hides = mask < 0
    compare(inputs(), ~hides if kind == "bool" else mask.masked_fill(hides, -torch.inf))
    assert launches == BOTH


@pytest.mark.long
@pytest.mark.parametrize("rank", [2, 3])
def test_fewer_axes(rank, launches):
    compare([tensor[(0,) * (4 - rank)] for tensor in inputs()])
    assert launches == BOTH


def test_inference_and_the_layout_of_the_result(launches):
    tensors = inputs()
    result = ours(*tensors)
    assert result.transpose(1, 2).is_contiguous()
    assert ours(tensors[0].contiguous(), *tensors[1:]).is_contiguous()
    assert_close(result, theirs(*map(widened, tensors)))
    assert launches == ["AttentionForward"] * 2


@pytest.mark.long
def test_the_gradient_of_a_sum_of_self_attention(launches):
    tensor = random(2, 4, 37, 24)
    own, exact = tensor.clone().requires_grad_(), tensor.double().requires_grad_()
    ours(own, own, own).sum().backward()
    theirs(exact, exact, exact).sum().backward()
    assert_close(own.grad, exact.grad)
    assert launches == BOTH


@pytest.mark.long
def test_autocast(launches):
    with torch.autocast(DEVICE.type, torch.bfloat16):
        result = compare(inputs(), random(37, 50))
    assert result.dtype == torch.bfloat16
    assert launches == BOTH


def test_second_derivatives(launches):
    tensors, found = inputs(), []
    for function, convert in ((ours, torch.clone), (theirs, widened)):
        query, key, value = (convert(tensor).requires_grad_() for tensor in tensors)
        with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
            loss = function(query, key, value).square().sum()
        (first,) = torch.autograd.grad(loss, query, create_graph=True)
        found.append(torch.autograd.grad(first.square().sum(), key)[0])
    assert_close(*found, 10 * TOLERANCE[torch.float32])
    assert launches == BOTH


@pytest.mark.long
def test_the_compiler_takes_it_whole(launches):
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    compare(inputs(key_heads=2), function=compiled, is_causal=True, enable_gqa=True)
    assert launches == BOTH


@pytest.mark.quick
@pytest.mark.parametrize("kind", ["dropout", "learned mask", "shared batch", "wide", "float64"])
def test_what_pytorch_computes(kind, launches):
    query, key, value = inputs()
    arguments = {
        "dropout": (query, key, value, None, 0.5),
        "learned mask": (query, key, value, random(37, 50).requires_grad_()),
        "shared batch": (query, key[:1], value[:1]),
        "wide": (query, key, random(2, 4, 50, 257)),
        "float64": (query.double(), key.double(), value.double()),
    }[kind]
    results = []
    for function in (ours, theirs):
        torch.manual_seed(0)
        results.append(function(*arguments))
    assert torch.equal(*results)
    assert not launches


@pytest.mark.quick
@pytest.mark.parametrize("kind", ["heads", "width", "mask", "type"])
def test_pytorch_raises_the_errors(kind):
    query, key, value = inputs()
    arguments = {
        "heads": (query, key[:, :2], value[:, :2]),
        "width": (query, value, value),
        "mask": (query, key, value, random(37, 49)),
        "type": (query, key.half(), value),
    }[kind]
    with pytest.raises(RuntimeError):
        ours(*arguments)
