"""Work that PyTorch traces, and that a compiled graph does not do."""

import pytest

from tests.torch.compile.support import (
    assert_all_close,
    compare,
    compiled,
    learning,
    left,
    primitives,
)
from tests.torch.support import DEVICE, TOLERANCE, lzt, nn, random, randomize, torch

pytestmark = pytest.mark.differential
attention = nn.functional.scaled_dot_product_attention


@pytest.fixture
def _spelled_out():
    with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
        yield


@pytest.mark.quick
@pytest.mark.parametrize("ending", ["add, relu", "silu", "widened"])
@torch.no_grad()
def test_a_batch_norm_that_is_not_frozen_is_one_pass(ending):
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.convolution, self.norm = nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8)

        def forward(self, x):
            y = self.norm(self.convolution(x))
            if ending == "widened":
                return y.to(torch.promote_types(y.dtype, torch.float32)) * 1e6
            return (y + x).relu() if ending == "add, relu" else nn.functional.silu(y)

    dtype = torch.float16 if ending == "widened" else torch.float32
    model = randomize(Block()).to(dtype).eval()
    x = random(2, 8, 5, 5, dtype=dtype).contiguous(memory_format=torch.channels_last)
    found = primitives(compare(model, x, tolerance=TOLERANCE[dtype]))
    assert found[:2] == ["ConvolutionForward", "BatchNormForward"]
    assert len(found) == 2 or ending == "widened"


def with_a_hidden_row():
    mask = torch.ones(2, 1, 5, 7, dtype=torch.bool, device=DEVICE).tril(1)
    mask[1, :, 2] = False
    return mask


def attend_by_token(mask, *tokens):
    heads = (x.transpose(1, 2) for x in tokens)
    return attention(*heads, mask, enable_gqa=True).transpose(1, 2).flatten(2)


@pytest.mark.usefixtures("_spelled_out")
@pytest.mark.parametrize(("dtype", "key_heads"), [(torch.bfloat16, 2), (torch.float32, 4)])
def test_attention_that_pytorch_spells_out_is_one_primitive(dtype, key_heads):
    keys = [random(2, 7, key_heads, 8, dtype=dtype) for _ in range(2)]
    inputs = with_a_hidden_row(), random(2, 5, 4, 8, dtype=dtype), *keys
    report = compare(attend_by_token, *inputs, tolerance=TOLERANCE[dtype])
    # The first makes the mask additive.
    assert primitives(report) == ["Binary", "AttentionForward"]


@pytest.mark.usefixtures("_spelled_out")
def test_attention_is_not_spelled_out_in_training():
    tokens = learning(2, 5, 4, 8), learning(2, 7, 2, 8), learning(2, 7, 2, 8)
    report = compare(attend_by_token, with_a_hidden_row(), *tokens)
    assert set(primitives(report)) - {"Reorder"} == {"AttentionForward", "AttentionBackward"}


@pytest.mark.quick
@pytest.mark.usefixtures("_spelled_out")
def test_the_tensors_of_whole_attention_may_be_written_to_afterwards():
    def attend(x, mask):
        query, key, keeps = x * 2, x * 3, mask.clone()
        y = attention(query, key=key, value=x, attn_mask=keeps).mul_(2)
        query[0].zero_(), key.add_(1), keeps.fill_(True)
        return y + query + key

    report = compare(attend, learning(2, 2, 5, 8), with_a_hidden_row()[..., :5])
    assert "AttentionBackward" in primitives(report)


@pytest.mark.usefixtures("_spelled_out")
def test_the_caller_may_change_the_mask_and_the_result_of_whole_attention():
    def gradient(attend, x):
        mask = with_a_hidden_row()[..., :1].expand(2, 2, 5, 5)
        y = attend(x, x, x, mask).mul_(2)
        mask.fill_(True)
        return torch.autograd.grad(y.square().sum(), x)

    x = learning(2, 2, 5, 8)
    assert_all_close(gradient(compiled(attention), x), gradient(attention, x.double()))


@pytest.mark.usefixtures("_spelled_out")
def test_whole_attention_follows_autocast_and_may_be_viewed():
    def attend(x, mask):
        return attention(x, x, x, mask).view(-1)

    # The lowest f32 is -inf in 16 bits, and so hides its row.
    x, mask = learning(2, 5, 3, 8).transpose(1, 2), random(5, 5)
    mask[1] = torch.finfo(torch.float32).min
    with torch.autocast(x.device.type, torch.bfloat16), lzt.compile_report() as report:
        y = compiled(attend)(x, mask)
    assert y.dtype == torch.bfloat16
    expected = attend(x.bfloat16().double(), mask.bfloat16().double())
    assert_all_close(y, expected, TOLERANCE[torch.bfloat16])
    assert "AttentionForward" in primitives(report)


@pytest.mark.usefixtures("_spelled_out")
def test_spelled_out_attention_drops_a_constant_mask_and_keeps_nan():
    def attend(query, key):
        mask = (torch.arange(5, device=DEVICE) >= 0)[:, None].expand(2, 1, 5, 5)
        return attention(query, key, key, mask)

    query, key = random(2, 3, 5, 8), random(2, 3, 5, 8)
    query[1, 2, 3, 4] = torch.nan
    with lzt.compile_report() as report:
        torch.testing.assert_close(compiled(attend)(query, key), attend(query, key), equal_nan=True)
    assert primitives(report) == ["AttentionForward"]


@pytest.mark.long
@pytest.mark.usefixtures("_spelled_out")
def test_a_mask_still_gets_its_gradient():
    compare(lambda x, mask: attention(x, x, x, mask), learning(1, 2, 5, 8), learning(5, 5))


def test_our_own_attention_joins_the_program():
    x = random(1, 2, 5, 8)
    with lzt.compile_report() as report:
        y = compiled(lambda x: torch.ops.dnnl_lz.attention(x, x, x, None, 0.5, True, False)[0])(x)
    assert_all_close(y, attention(*[x.double()] * 3, is_causal=True, scale=0.5))
    assert not left(report)


def test_what_is_computed_twice_is_saved_once():
    def function(x, a, b):
        return (x + 1) * a - (x + 1) * b

    report = compare(function, random(4, 8), learning(4, 8), learning(4, 8))
    assert "Reorder" not in primitives(report)


def test_equal_results_stay_apart_and_random_ones_differ():
    def function(x):
        return (x + 1).t(), (x + 1).t(), (x + 1).sin(), torch.rand_like(x) - torch.rand_like(x)

    x = learning(4, 8)
    a, b, c, noise = compiled(function)(x)
    a.detach().zero_()
    assert_all_close([b.t(), *torch.autograd.grad(c.sum(), x)], [x + 1, (x + 1).cos()])
    assert noise.any()


def test_the_statistics_of_a_layer_norm_do_not_make_its_gradient_channels_last(monkeypatch):
    from dnnl_lz.torch._compile import partition

    def function(x, weights):
        return nn.functional.layer_norm(x @ weights + x, [8])

    # The gradient then passes from one program to the next.
    monkeypatch.setattr(partition, "_SMALLEST_PART_BYTES", 1)
    report = compare(function, learning(2, 3, 8), learning(8, 8))
    assert report.graphs[-1].programs > 1
    assert "Reorder" not in primitives(report)
