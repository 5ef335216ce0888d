"""The compiled path of inference, which a layer's second call with the same shapes takes."""

import copy
import gc
import weakref

import pytest
import torch
from torch import nn
from torch.nn import functional as theirs
from torch.utils._python_dispatch import TorchDispatchMode

import dnnl_lz.torch as lzt
from dnnl_lz.torch import functional as ours
from tests.torch.support import DEVICE, TOLERANCE, assert_close, compare, pair, random

SHAPE = (2, 8, 6, 6)
LAYERS = [
    nn.BatchNorm2d(8),
    nn.Sequential(nn.BatchNorm2d(8), nn.ReLU()),
    nn.GroupNorm(2, 8),
    nn.LayerNorm(6),
    nn.MaxPool2d(3, 2, 1),
    nn.AdaptiveAvgPool2d(1),
    nn.LocalResponseNorm(3),
    nn.SiLU(inplace=True),
    nn.PReLU(8),
    nn.Softmax(1),
    nn.ChannelShuffle(2),
    nn.Upsample(scale_factor=2),
]


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


@pytest.mark.quick(5)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("layer", LAYERS, ids=lambda layer: type(layer).__name__)
def test_later_calls_skip_the_checks_and_see_new_values(layer, dtype, launches, monkeypatch):
    model, reference = pair(copy.deepcopy(layer).to(dtype).eval(), force=True)
    results = []
    for _ in range(3):
        source = random(*SHAPE, dtype=dtype)
        for own, other in zip(*(m.state_dict().values() for m in (model, reference)), strict=True):
            other.copy_(own.add_(1))
        results.append((reference(source.double()), model(source)))
        monkeypatch.setattr(lzt._obstacles, "obstacle", lambda *_: pytest.fail("it was checked"))
    assert len(launches) == 3
    for expected, result in results:
        assert_close(result, expected, TOLERANCE[dtype])


def test_whatever_differs_from_the_first_call_is_noticed():
    source, weight = random(4, 6), random(6)

    def check(source, weight, eps=1e-5):
        for _ in range(2):
            expected = theirs.layer_norm(source.double(), [6], weight.double(), None, eps)
            assert_close(ours.layer_norm(source, [6], weight, None, eps), expected)

    check(source, weight)
    check(source, weight, 0.5)
    check(random(6, 4).T, weight)
    check(random(25)[1:].view(4, 6), weight)
    check(source, random(12)[::2])
    check(torch._neg_view(source), weight)
    with torch.enable_grad():
        assert ours.layer_norm(source, [6], weight.requires_grad_()).requires_grad
    source.untyped_storage().resize_(8)
    with pytest.raises(ValueError, match="has no memory"):
        ours.layer_norm(source, [6], weight)


def test_equal_options_of_another_type_get_pytorchs_error():
    source = random(*SHAPE)
    ours.channel_shuffle(source, 2)
    with pytest.raises(TypeError, match="must be int, not float"):
        ours.channel_shuffle(source, 2.0)


def test_a_tensor_that_was_given_twice_is_not_mistaken_later():
    source, ones = random(*SHAPE), torch.ones(8, device=DEVICE)
    for addend, mean in [(source, ones), (random(*SHAPE), random(8)), (source, ones)]:
        expected = theirs.batch_norm(source.double(), mean.double(), ones.double()) + addend
        assert_close(ours.batch_norm_add_relu(source, addend, mean, ones), expected.relu())


def test_in_place_calls_keep_pytorchs_rules():
    source = random(*SHAPE)
    for _ in range(3):
        version = source._version
        assert ours.silu(source, inplace=True) is source
        assert source._version == version + 1
    with torch.inference_mode():
        frozen = random(*SHAPE)
    with pytest.raises(RuntimeError, match="Inplace update to inference tensor"):
        ours.silu(frozen, inplace=True)


def test_autocast_and_modes_are_noticed(launches):
    source, weight, seen = random(*SHAPE), random(8), []

    class Noting(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            seen.append(operator)
            return operator(*args, **(kwargs or {}))

    for _ in range(2):
        assert ours.prelu(source, weight).dtype == torch.float32
    with torch.autocast(DEVICE.type, torch.bfloat16):
        assert ours.prelu(source, weight).dtype == torch.bfloat16
    with Noting():
        ours.prelu(source, weight)
    assert len(launches) == 3
    assert torch.ops.aten._prelu_kernel.default in seen


def warm(layer, source):
    for _ in range(2):
        layer(source)
    return layer


@pytest.mark.parametrize(
    "change",
    [
        lambda layer: setattr(layer, "eps", 0.5),
        lambda layer: vars(layer).update(eps=0.5),
        lambda layer: setattr(layer, "weight", nn.Parameter(layer.weight + 1)),
        lambda layer: setattr(layer.weight, "data", layer.weight + 1),
        lambda layer: setattr(layer, "bias", None),
        lambda layer: setattr(layer, "running_var", layer.running_var + 1),
        lambda layer: layer.train(),
        lambda layer: nn.utils.parametrize.register_parametrization(layer, "weight", nn.Tanh()),
    ],
)
def test_a_change_of_the_module_is_noticed(change):
    model, reference = pair(nn.BatchNorm2d(8).eval(), force=True)
    source = random(*SHAPE)
    warm(model, source)
    for layer in (model, reference):
        change(layer)
    for _ in range(3):
        assert_close(model(source), reference(source.double()))
    assert_close(model.running_mean, reference.running_mean)
    assert model.num_batches_tracked == reference.num_batches_tracked


def test_modules_that_are_nearly_alike_keep_their_own_options():
    source = random(*SHAPE)
    layers = [lzt.GroupNorm(groups, 8, eps, device=DEVICE) for groups in (2, 4) for eps in (0.1, 1)]
    layers.append(copy.deepcopy(layers[0]))
    layers[-1].weight.add_(1)
    for layer in 3 * layers:
        weight = layer.weight.double()
        expected = theirs.group_norm(source.double(), layer.num_groups, weight, None, layer.eps)
        assert_close(layer(source), expected)


def test_options_that_can_change_unseen_are_read_at_each_call():
    class Growing(lzt.LeakyReLU):
        negative_slope = property(lambda _: slopes.pop(), lambda *_: None)

    source, slopes = random(*SHAPE), [0.3, 0.2, 0.1]
    layer = Growing()
    assert_close(warm(layer, source)(source), theirs.leaky_relu(source, 0.3))
    pool = warm(lzt.MaxPool2d([2, 2], 1), source)
    pool.kernel_size[0] = 3
    assert torch.equal(pool(source), theirs.max_pool2d(source, (3, 2), 1))


def test_a_patch_of_pytorchs_class_is_noticed(monkeypatch):
    source = random(*SHAPE)
    layer = warm(lzt.Tanh(), source)
    monkeypatch.setattr(nn.Tanh, "forward", nn.Sigmoid.forward)
    assert torch.equal(layer(source), source.sigmoid())
    assert lzt.report(layer).fallbacks
    monkeypatch.undo()
    assert_close(layer(source), source.double().tanh())
    assert not lzt.report(layer).fallbacks


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_module_that_was_replayed_is_seen_by_the_tracer_and_transforms(launches):
    source = random(*SHAPE)
    layer = warm(lzt.Tanh(), source)
    assert torch.equal(torch.jit.trace(layer, source, check_trace=False)(-source), (-source).tanh())
    torch.vmap(lambda x: x * layer(source))(random(3))
    assert len(launches) == 2


def test_a_module_that_was_replayed_is_seen_by_modes_and_autograd():
    source = random(*SHAPE)
    layer = warm(lzt.PReLU(device=DEVICE), source)
    make_fx = torch.fx.experimental.proxy_tensor.make_fx
    assert torch.equal(make_fx(layer)(source)(-source), theirs.prelu(-source, layer.weight))
    with torch.autocast(DEVICE.type, torch.bfloat16):
        assert layer(source).dtype == torch.bfloat16
    with torch.enable_grad():
        assert layer(source).requires_grad


@pytest.mark.parametrize("training", [False, True])
def test_a_storage_that_shrinks_later_is_refused(training):
    source = random(*SHAPE)
    layer = warm(lzt.BatchNorm2d(8, device=DEVICE).train(training), source)
    layer.running_var.untyped_storage().resize_(4)
    with pytest.raises(ValueError, match="has no memory"):
        layer(source)


def test_the_precision_switch_is_noticed(on_launch):
    source, layer, primitives = random(5, 8), lzt.Linear(8, 4, device=DEVICE), []
    on_launch.append(primitives.append)
    switch = (torch.backends.cuda if source.is_cuda else torch.backends.mkldnn).matmul
    before = switch.fp32_precision
    try:
        for switch.fp32_precision in ("ieee", "ieee", "tf32", "tf32", "ieee"):
            layer(source)
    finally:
        switch.fp32_precision = before
    assert [own is primitives[0] for own in primitives] == [True, True, False, False, True]


def test_no_module_or_tensor_is_kept_alive():
    source = random(*SHAPE)
    layer = lzt.BatchNorm2d(8, device=DEVICE).eval()
    layer.hook = layer.forward
    result = warm(layer, source)(source)
    watched = [weakref.ref(own) for own in (layer, layer.weight, source, result)]
    del layer, source, result
    gc.collect()
    assert [own() for own in watched] == [None] * 4


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "disguise",
    [
        lambda x: torch.nested.as_nested_tensor(list(x)),
        torch.Tensor.to_sparse,
        torch.Tensor.to_sparse_csr,
    ],
)
def test_a_tensor_without_strides_may_follow_a_dense_one(disguise):
    source = random(4, 6)
    result = warm(lzt.ReLU(), source)(disguise(source))
    dense = result.to_padded_tensor(0) if result.is_nested else result.to_dense()
    assert torch.equal(dense, source.relu())


def test_a_default_device_keeps_the_replay(monkeypatch):
    source = random(*SHAPE)
    layer = warm(lzt.Tanh(), source)
    ours.tanh(source)
    monkeypatch.setattr(lzt._obstacles, "obstacle", lambda *_: pytest.fail("it was checked"))
    with torch.device("meta"):
        results = layer(source), ours.tanh(source)
        assert torch.ones(1).is_meta
    for result in results:
        assert_close(result, source.double().tanh())


@pytest.mark.parametrize("layer", LAYERS[:4], ids=lambda layer: type(layer).__name__)
def test_both_passes_of_training_are_replayed_on_new_values(layer, monkeypatch):
    model, reference = pair(copy.deepcopy(layer), force=True)
    with torch.enable_grad():
        compare(model, reference, random(*SHAPE))
        monkeypatch.setattr(lzt._runtime.Step, "__call__", lambda *_, **__: pytest.fail("Python"))
        compare(model, reference, random(*SHAPE))
        monkeypatch.undo()
        compare(model, reference, random(*SHAPE), gradient=random(*SHAPE, channels_last=True))
