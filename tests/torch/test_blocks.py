"""A transformer block and a U-Net block, converted whole."""

import copy

import numpy as np
import pytest

from tests.torch.support import (
    assert_close,
    assert_same_state,
    compare,
    lzt,
    needs_cuda,
    nn,
    pair,
    random,
    saved_and_loaded,
    small_network,
    torch,
)

pytestmark = pytest.mark.differential


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(32), nn.RMSNorm(32, eps=1e-6)
        self.project, self.softmax = nn.Linear(32, 96), nn.Softmax(-1)
        self.mlp = nn.Sequential(nn.Linear(32, 32), nn.GELU(), nn.Linear(32, 32))

    def forward(self, x):
        query, key, value = self.project(self.norm1(x)).chunk(3, -1)
        scores = query @ key.transpose(1, 2) / 32**0.5
        future = torch.ones_like(scores, dtype=torch.bool).triu(1)
        x = x + self.softmax(scores.masked_fill(future, -torch.inf)) @ value
        return x + self.mlp(self.norm2(x))


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.enter = nn.Sequential(nn.Conv2d(8, 8, 1), nn.GroupNorm(2, 8), nn.SiLU(inplace=True))
        self.down = nn.Sequential(nn.Conv2d(8, 8, 3, 2, 1), nn.ReLU(inplace=True))
        self.up = nn.Sequential(nn.ChannelShuffle(2), nn.Upsample(scale_factor=2))
        self.leave = nn.Sequential(nn.Conv2d(16, 8, 1), nn.PReLU(8))

    def forward(self, x):
        skip = self.enter(x)
        return self.leave(lzt.functional.cat([self.up(self.down(skip)), skip], 1))


def transformer(batch=4):
    return Transformer(), random(batch, 32, 32)


def unet(batch=4):
    return UNet(), random(batch, 8, 8, 8, channels_last=True)


# Each block, and how many layers of it are swapped.
each_block = pytest.mark.parametrize(("build", "layers"), [(transformer, 4), (unet, 6)])


def count(launches):
    return sum(name != "Concat" for name in launches)


@each_block
def test_training_and_copies(build, layers, launches):
    block, source = build()
    keys, text = list(block.state_dict()), repr(block)
    model, reference = pair(block, force=True)
    assert (list(model.state_dict()), repr(model)) == (keys, text)
    compare(saved_and_loaded(model), reference, source)
    assert count(launches) == 2 * layers
    with torch.inference_mode():
        assert_close(model(source), reference(source.double()))
    assert_close(torch.func.vjp(model, source)[0], reference(source.double()))
    assert count(launches) == 3 * layers
    assert (
        sum(kind not in ("Linear", "Conv2d") for kind in lzt.report(model).swapped.values())
        == layers
    )


@pytest.mark.quick(1)
@each_block
def test_compile_makes_one_graph_for_any_batch(build, layers, launches):
    torch.compiler.reset()
    model, reference = pair(build()[0], force=True)
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    for batch in (4, 3):
        launches.clear()
        source = build(batch)[1]
        torch._dynamo.mark_dynamic(source, 0)
        result, expected = compiled(source), reference(source.double())
        for value in (result, expected):
            value.square().sum().backward()
        assert_close(result, expected)
        assert_same_state(model, reference)
        assert count(launches) == 2 * layers


def test_operators_describe_their_outputs():
    images, tokens = (build()[1].requires_grad_() for build in (unet, transformer))
    short, long, ops = random(8).requires_grad_(), random(32).requires_grad_(), torch.ops.dnnl_lz
    for operator, arguments in [
        (ops.eltwise, (images, "swish", 1.0, 0.0)),
        (ops.prelu, (images, short)),
        (ops.softmax, (tokens, 2, False, torch.float32)),
        (ops.layer_norm, (tokens, long, None, 1, 1e-5, True, torch.float32, True)),
        (ops.group_norm, (images, short, short, 2, 1e-5, True, True)),
        (ops.shuffle, (images, 2, True)),
        (ops.resampling, (images, [16, 16], torch.float32, "nearest", False, True)),
    ]:
        torch.library.opcheck(operator.default, arguments, test_utils="test_faketensor")


def test_convert_leaves_small_inputs_to_pytorch_unless_forced(launches):
    model, source = lzt.convert(nn.Sequential(nn.SiLU())), random(4, 8, 8, 8)
    assert torch.equal(model(source), nn.functional.silu(source))
    assert not launches
    assert lzt.report(model).fallbacks == {"0": "the input is too small to gain"}

    large = random(max(lzt._layer.USUAL_BYTES) // 4)
    assert_close(model(large), nn.functional.silu(large.double()))
    assert (len(launches), lzt.report(model).fallbacks) == (1, {})
    torch.compiler.reset()
    torch.compile(model, backend="eager", fullgraph=True)(large)
    assert len(launches) == 1

    lzt.convert(model, force=True)(source)
    assert len(launches) == 2


@pytest.mark.parametrize("training", [True, False])
def test_small_fused_batch_norms_and_poolings_go_to_pytorch(launches, default_sizes, training):
    model, reference = pair(small_network().train(training))
    source = random(4, 8, 8, 8)
    compare(model, reference, source)
    # On a GPU, one launch beats the several of PyTorch's LRN at any size.
    assert launches == (["LRNForward", "LRNBackward"] if source.is_cuda else [])
    assert set(lzt.report(model).fallbacks.values()) == {"the input is too small to gain"}


@needs_cuda
@each_block
def test_cuda_graphs_capture_it_on_their_stream(build, layers):
    block, source = build()
    model, reference = pair(block, force=True)
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        copy.deepcopy(model)(source).square().sum().backward()
    # Work that nobody has waited for, whose events the first layer on a new stream asks about.
    engine = lzt.engine_for(source.device)
    torch.from_dlpack(engine.from_numpy(np.ones(4, np.float32)))
    with torch.cuda.graph(graph):
        result = model(source)
        result.square().sum().backward()
    source.copy_(build()[1])
    graph.replay()
    expected = reference(source.double())
    expected.square().sum().backward()
    assert_close(result, expected)
    assert_same_state(model, reference)
