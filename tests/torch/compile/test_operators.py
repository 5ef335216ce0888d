"""Each rule against PyTorch in float64, with its gradient. A test holds a whole family."""

import math

import pytest

from tests.torch.compile.support import compare, compiled, learning, primitives
from tests.torch.support import DEVICE, TOLERANCE, nn, random, randomize, torch

pytestmark = [pytest.mark.differential, pytest.mark.long]
F = torch.nn.functional


def integers(high, *shape, low=0):
    return torch.randint(low, high, shape, device=DEVICE)


def test_activations():
    def function(x):
        plain = F.relu, F.gelu, F.silu, F.mish, F.hardswish, F.hardsigmoid, F.relu6, F.selu, F.elu
        with_options = F.gelu(x, approximate="tanh"), F.leaky_relu(x, 0.1), F.softplus(x, 2)
        return [f(x) for f in (*plain, torch.sigmoid, torch.tanh)], with_options

    compare(function, learning(5, 24))


def test_functions():
    def function(x):
        positive = x.abs() + 0.5
        roots = positive.sqrt(), positive.rsqrt(), positive.reciprocal(), positive**1.5, 2**x
        curves = positive.log(), positive.log1p(), x.exp(), x.expm1(), x.sin(), x.cos(), x.erf()
        steps = x.floor(), x.ceil(), x.trunc(), x.round(), x.sign(), x.clamp(-0.5, 1), x.clamp(0)
        return roots, curves, steps, -x, x**3, positive**x

    compare(function, learning(5, 24))


def test_arithmetic_broadcasts():
    def function(a, b):
        sums = a + b, a - b, 1 - a, torch.add(a, b, alpha=2), torch.sub(a, 3, alpha=0.5)
        picks = torch.maximum(a, b), torch.minimum(a, b), torch.where(a > b, a, 0.5), a.clamp(b)
        return sums, picks, a * b, a / (b * b + 1), a.masked_fill(b < 0, -2), a % 0.75

    compare(function, learning(3, 5, 8), learning(5, 1))


def test_integers_and_booleans():
    def function(a, b, x):
        exact = a + b, a * b - 7, a // 3, a % 3, a.fmod(3), a.div(3, rounding_mode="trunc"), a & b
        flags = a < b, a == 2, (a > 0) | (b > 0), ~(a > 0), torch.logical_xor(a, x), a >= 0.5
        mixed = a * x, a / 2, (x * 3).long(), a.bool(), a.to(torch.uint8), (a > 0) + (b > 0)
        return exact, flags, mixed, a.clamp(-1, 2), a.relu(), a.abs(), a.sum(1), (a > 0).sum()

    compare(function, integers(9, 4, 6, low=-9), integers(9, 6, low=-9).int(), random(4, 6))


def test_nan_and_infinity():
    def function(x):
        roots = x**0.5, x.rsqrt(), x**-0.5
        return (
            [y.nan_to_num(1, 2, 3) for y in roots],
            x.sign(),
            x.isnan(),
            x.isinf(),
            x.clamp(0, 1).isnan(),
            x != x,
        )

    compare(function, torch.tensor([math.nan, math.inf, -math.inf, -0.0, 2], device=DEVICE))


def test_reductions():
    def function(x):
        sums = x.sum(), x.sum((0, 2), keepdim=True), x.mean(-1), x.cumsum(1), x.logsumexp(1)
        extremes = x.amax(1), x.amin((0, 1)), *x.max(2), x.argmin(), (x > 1).any(1), (x > -1).all(2)
        return sums, extremes, x.var(1), x.std(2, correction=0), x.norm(dim=1), x.norm(1, 2)

    compare(function, learning(3, 5, 8))


def test_softmax_and_losses():
    def function(x, labels):
        losses = F.cross_entropy(x, labels, ignore_index=1), F.mse_loss(x, x.flip(0))
        return x.softmax(0), x.log_softmax(-1), losses

    compare(function, learning(6, 10), torch.tensor([0, 1, 9, 3, 1, 4], device=DEVICE))


def test_views():
    def function(x):
        y = x * 2
        a, b, c = y.split([1, 2, 3], 1)
        turned = y.permute(2, 0, 1).reshape(8, -1), y[:, 1::2, -3:], y[1].t(), y.unbind(0)[2]
        spread = a.expand(-1, 4, -1), b.unsqueeze(0).squeeze(), c.repeat(2, 1, 2), y.roll(2, 1)
        return [z + 1 for z in (*turned, *spread)]

    compare(function, learning(4, 6, 8))


def test_joining_and_padding():
    def function(x):
        y = x.clone()
        y[:, 1:3], y[0], y[:, :, ::3] = 5, x[1], x[:, :, :3] * 2
        joined = torch.cat([x, x[:, :0], -x], 1), torch.stack([x] * 17, -1), x.tril(), x.flip(1, 2)
        return y, joined, F.pad(x, (1, 2, -1, 1), value=0.5)

    compare(function, learning(4, 6, 8))
    compare(
        lambda x: [F.pad(x, (2, 1), mode) for mode in ("reflect", "replicate")], random(2, 3, 8)
    )


def test_indexing():
    def function(x, rows, columns):
        spots = columns.expand(5, -1)
        picked = x[rows - 5], x[:, columns], x[rows, :, columns], x[:, rows[:, None], columns]
        placed = x.index_put((rows,), x[0], accumulate=True), x.index_add(0, rows, x[:4], alpha=2)
        elements = (
            x[0].gather(1, spots),
            x[0].scatter(1, spots, 1.5),
            x[0].scatter_add(1, spots, x[1, :, :4]),
        )
        return picked, placed, elements, F.embedding(rows, x[0], 1), x.index_select(1, columns)

    rows, columns = torch.tensor([[1, 4, 1, 0], [3, 0, 2, 4]], device=DEVICE)
    compare(function, learning(5, 5, 6), rows, columns)


@pytest.mark.quick
def test_the_gradient_of_a_small_table_is_summed_in_parts():
    rows = torch.randint(3, (7, 43), device=DEVICE)
    report = compare(lambda table: F.embedding(rows, table, 1), learning(3, 40))
    assert "Reduction" in report.graphs[-1].primitives


def test_index_fill_counts_from_the_end():
    columns = torch.tensor([-1, 0], device=DEVICE)
    compare(lambda x: x.index_fill(1, columns, 2), learning(3, 5))


@pytest.mark.skipif(DEVICE.type != "cpu", reason="a GPU's eager kernels round the count")
def test_numbers_are_not_rounded_to_sixteen_bits():
    def function(x, count):
        return x / count, x[:1] * count, x // 0.1, x.div(0.1, rounding_mode="trunc")

    inputs = torch.tensor([0.25, 0.5, 30]).half(), torch.tensor(70000)
    torch.testing.assert_close(compiled(function)(*inputs), function(*inputs))


def test_products():
    def function(a, b, bias):
        scaled = torch.addmm(bias, a[0], b, beta=0.5, alpha=2), torch.baddbmm(a, a, a.mT @ a)
        return a @ b, F.linear(a, b.t(), bias), a[0] @ b[:, 0], a[0, 0] @ b[:, 1], scaled

    compare(function, learning(3, 5, 16), learning(16, 8), learning(8))


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (lambda: nn.Conv1d(4, 6, 3, 2, 1), (2, 4, 12)),
        (lambda: nn.Conv2d(8, 8, 3, padding=2, dilation=2, groups=8), (2, 8, 7, 7)),
        (lambda: nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2), (2, 4, 5, 5)),
        (lambda: nn.MaxPool2d(3, 2, 1, ceil_mode=True), (2, 4, 8, 8)),
        (lambda: nn.AvgPool2d(3, 2, 1, count_include_pad=False), (4, 7, 7)),
        (lambda: nn.AdaptiveAvgPool3d((2, 1, 3)), (2, 4, 4, 3, 6)),
        (lambda: nn.LayerNorm((4, 6)), (3, 4, 6)),
        (lambda: nn.RMSNorm(16, eps=1e-3), (3, 4, 16)),
        (lambda: nn.GroupNorm(2, 8), (3, 8, 5)),
        (lambda: nn.BatchNorm1d(8, momentum=0.3), (6, 8)),
        (lambda: nn.BatchNorm2d(8).eval(), (2, 8, 3, 3)),
        (lambda: nn.InstanceNorm2d(4), (2, 4, 3, 5)),
        (lambda: nn.Upsample(scale_factor=2, mode="bilinear"), (2, 4, 3, 5)),
    ],
    ids=lambda case: type(case()).__name__ if callable(case) else "",
)
def test_layers(layer, shape):
    compare(randomize(layer()), learning(*shape))


def test_global_pooling_of_channels_last():
    compare(nn.AdaptiveAvgPool2d(1), learning(2, 8, 3, 3, channels_last=True))


@pytest.mark.parametrize("masking", ["causal", "padding"])
def test_attention_is_fused_in_both_passes(masking):
    def function(x, mask):
        query, key, value = x.transpose(2, 3)
        return F.scaled_dot_product_attention(query, key, value, mask, is_causal=mask is None)

    # The second sequence is all padding, which PyTorch's own saved statistics cannot tell.
    mask = torch.tensor([[0, 0, 0, -1e4, -1e4], [-math.inf] * 5], device=DEVICE).view(2, 1, 1, 5)
    mask = None if masking == "causal" else mask
    report = compare(function, learning(3, 2, 5, 2, 16), mask)
    assert {"AttentionForward", "AttentionBackward"} <= set(primitives(report))
    assert "MatMul" not in primitives(report)


aten = torch.ops.aten
GPU_ATTENTIONS = {
    "flash": lambda *heads, mask: aten._scaled_dot_product_flash_attention(*heads, 0.0, True),
    "efficient": lambda *heads, mask: aten._scaled_dot_product_efficient_attention(
        *heads, mask, True
    ),
    "cudnn": lambda *heads, mask: aten._scaled_dot_product_cudnn_attention(
        *heads, mask, True, scale=0.25
    ),
}


@pytest.mark.parametrize("name", GPU_ATTENTIONS)
def test_the_attention_operators_of_a_gpu(name):
    """Any device can trace them, and they never run."""
    x = learning(3, 2, 2, 8, 16, dtype=torch.bfloat16)
    mask = None if name == "flash" else random(2, 2, 8, 8, dtype=torch.bfloat16)

    def function(x, mask):
        return F.scaled_dot_product_attention(*x, mask, is_causal=mask is None)

    run = compiled(lambda x, mask: GPU_ATTENTIONS[name](*x, mask=mask)[0])
    for heads in (x, x.detach()):
        compare(function, heads, mask, run=run, tolerance=4 * TOLERANCE[torch.bfloat16])


@pytest.mark.parametrize("training", [False, True], ids=["inference_mode", "training"])
def test_the_batch_norm_of_a_gpu(training):
    class Norm(nn.BatchNorm2d):
        def forward(self, x):
            tensors = x, self.weight, self.bias, self.running_mean, self.running_var
            if x.dtype == torch.float64:
                return torch.batch_norm(*tensors, training, 0.1, 1e-5, False).relu()
            return torch.cudnn_batch_norm(*tensors, training, 0.1, 1e-5)[0].relu()

    model, x = randomize(Norm(8)), random(4, 8, 6, 6)
    with torch.inference_mode(not training):
        compare(model, x)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_sixteen_bits(dtype):
    model = randomize(nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.LayerNorm(32))).to(dtype)
    compare(model, learning(4, 16, dtype=dtype), tolerance=4 * TOLERANCE[dtype])
