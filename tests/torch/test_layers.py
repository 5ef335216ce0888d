"""Each layer and function against PyTorch's."""

import copy
import weakref
from dataclasses import replace

import pytest

import dnnl_lz as lz
from tests.torch.support import (
    DEVICE,
    TOLERANCE,
    assert_close,
    assert_same_state,
    compare,
    lzt,
    nn,
    pair,
    random,
    randomize,
    torch,
)

pytestmark = pytest.mark.differential
ours, theirs = lzt.functional, nn.functional
IMAGES = (4, 8, 8, 8)


@pytest.mark.parametrize(
    ("layer", "shape", "options"),
    [
        (nn.BatchNorm1d(8), (16, 8), {}),
        (nn.BatchNorm1d(8, momentum=0.3, eps=0.1), (4, 8, 64), {}),
        (nn.BatchNorm2d(8), IMAGES, {}),
        (nn.BatchNorm2d(8), IMAGES, {"dtype": torch.bfloat16, "channels_last": True}),
        (nn.BatchNorm2d(8), IMAGES, {"dtype": torch.float16}),
        (nn.BatchNorm2d(8, momentum=None), IMAGES, {}),
        (nn.BatchNorm2d(8, affine=False), IMAGES, {}),
        (nn.BatchNorm2d(8, track_running_stats=False), IMAGES, {}),
        (nn.BatchNorm3d(5), (2, 5, 3, 2, 3), {"channels_last": True}),
    ],
    ids=str,
)
def test_batch_norm_trains_and_evaluates(layer, shape, options, launches):
    model, reference = pair(layer)
    for training in (True, True, False):
        source = random(*shape, **options)
        result = compare(model.train(training), reference.train(training), source)
        assert (result.dtype, result.stride()) == (source.dtype, source.stride())
    assert launches.count("BatchNormForward") == launches.count("BatchNormBackward") == 3


def test_batch_norm_with_half_parameters(launches):
    model, reference = pair(randomize(nn.BatchNorm2d(8)).bfloat16())
    compare(model, reference, random(*IMAGES, dtype=torch.bfloat16, channels_last=True))
    assert model.weight.grad.dtype == model.running_var.dtype == torch.bfloat16
    assert "BatchNormBackward" in launches


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("add", [False, True])
def test_fused_modules_and_functions(add, training, launches):
    model = randomize(lzt.BatchNormAddReLU(8) if add else lzt.BatchNormReLU(8)).train(training)
    plain = nn.BatchNorm2d(8).to(DEVICE).double().train(training)
    plain.load_state_dict(model.state_dict())

    def reference(x, addend=0):
        return torch.relu(plain(x) + addend)

    def function(*inputs):
        fused = ours.batch_norm_add_relu if add else ours.batch_norm_relu
        state = model.running_mean, model.running_var, model.weight, model.bias
        return fused(*inputs, *state, training=training)

    for run in (model.__call__, function):
        compare(run, reference, *[random(*IMAGES) for _ in range(1 + add)])
        model.num_batches_tracked.copy_(plain.num_batches_tracked)
        assert_same_state(model, plain)
    assert [name for name in launches if name != "Sum"] == [
        "BatchNormForward",
        "BatchNormBackward",
    ] * 2


def test_an_addend_may_broadcast():
    compare(
        lambda x, addend: ours.batch_norm_add_relu(x, addend, None, None, training=True),
        lambda x, addend: torch.relu(theirs.batch_norm(x, None, None, training=True) + addend),
        random(*IMAGES),
        random(8, 1, 1),
    )


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.MaxPool1d(3, 2, 1, dilation=2), (2, 3, 17)),
        (nn.MaxPool2d(3, 2, 1), IMAGES),
        (nn.MaxPool2d(3, 2, 1), IMAGES[1:]),
        (nn.MaxPool2d((2, 3), 2, 1, ceil_mode=True), (2, 3, 5, 6)),
        (nn.MaxPool3d(2), (2, 3, 4, 5, 4)),
        (nn.AvgPool1d(3, 2, 1, ceil_mode=True), (2, 3, 10)),
        (nn.AvgPool2d(3, 2, 1, count_include_pad=False), IMAGES),
        (nn.AvgPool3d(2), (2, 3, 4, 5, 4)),
        (nn.AdaptiveAvgPool1d(1), (4, 8, 64)),
        (nn.AdaptiveAvgPool2d((4, None)), IMAGES),
        (nn.AdaptiveAvgPool3d(1), (4, 8, 4, 4, 4)),
        (nn.AdaptiveMaxPool1d(1), (2, 3, 400)),
        (nn.AdaptiveMaxPool2d(1), (2, 3, 20, 20)),
        (nn.AdaptiveMaxPool3d(2), (2, 3, 4, 4, 4)),
        (nn.LocalResponseNorm(3, alpha=0.5), IMAGES),
        (nn.LocalResponseNorm(4, alpha=0.7, beta=0.6, k=2), (2, 7, 9)),
    ],
    ids=str,
)
def test_pooling_and_lrn(layer, shape, launches):
    model, reference = pair(layer)
    compare(model, reference, random(*shape))
    assert [name[-7:] for name in launches] == ["Forward", "ackward"]


@pytest.mark.parametrize(
    ("name", "shape", "arguments"),
    [
        ("max_pool1d", (2, 3, 17), (3, 2, 1, 2)),
        ("max_pool2d", IMAGES, (3, 2, 1)),
        ("max_pool3d", (2, 3, 4, 5, 4), (2,)),
        ("avg_pool1d", (2, 3, 10), (3, 2, 1, True)),
        ("avg_pool2d", IMAGES, ([3], 2, (1, 1), False, False)),
        ("avg_pool3d", (2, 3, 4, 5, 4), (2,)),
        ("local_response_norm", IMAGES, (3, 0.5)),
        ("batch_norm", IMAGES, (None, None, None, None, True)),
    ],
)
def test_functions(name, shape, arguments, launches):
    function, reference = getattr(ours, name), getattr(theirs, name)
    compare(lambda x: function(x, *arguments), lambda x: reference(x, *arguments), random(*shape))
    assert len(launches) == 2


def test_global_pooling(launches):
    compare(ours.global_avg_pool, lambda x: x.mean((2, 3), keepdim=True), random(*IMAGES))
    compare(ours.global_max_pool, lambda x: x.amax((2, 3), keepdim=True), random(2, 3, 20, 20))
    assert len(launches) == 4
    with pytest.raises(ValueError, match="rank 3 to 5"):
        ours.global_avg_pool(random(4, 8))


LAYERS = [nn.BatchNorm2d(8), nn.MaxPool2d(3, 2, 1), nn.LocalResponseNorm(3, alpha=0.5)]


@pytest.mark.parametrize("layer", LAYERS, ids=str)
def test_views_as_inputs_and_gradients(layer, launches):
    model, reference = pair(copy.deepcopy(layer))
    shifted = random(4 * 8 * 8 * 8 + 1)[1:].view(IMAGES)
    for source in (random(4, 8, 8, 16)[..., ::2], random(*IMAGES).transpose(2, 3), shifted):
        shape = copy.deepcopy(reference)(source.double()).shape
        compare(model, reference, source, gradient=random(shape[0], 1, 1, 1).expand(shape))
        compare(model, reference, source, gradient=random(*shape, channels_last=True))
    assert len([name for name in launches if name.endswith("Backward")]) == 6


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        *[(layer, IMAGES) for layer in LAYERS],
        (nn.LocalResponseNorm(3, alpha=0.5), (4, 8, 64)),
        (nn.AdaptiveAvgPool2d(1), IMAGES),
        (nn.MaxPool3d(2), (2, 3, 4, 5, 4)),
        (nn.AvgPool3d(2), (2, 3, 4, 5, 4)),
        (nn.AdaptiveAvgPool3d(1), (4, 8, 4, 4, 4)),
        (nn.AdaptiveMaxPool3d(2), (2, 3, 4, 4, 4)),
    ],
    ids=str,
)
def test_autocast_gives_pytorchs_types(layer, shape, launches):
    model, reference = pair(copy.deepcopy(layer))
    source = random(*shape, dtype=torch.bfloat16)
    with torch.autocast(DEVICE.type, torch.bfloat16):
        result, expected = model(source), reference.float()(source)
    assert result.dtype == expected.dtype
    assert_close(result, expected, TOLERANCE[torch.bfloat16])
    assert launches


@pytest.mark.parametrize(
    ("layer", "shape", "dtype", "reason"),
    [
        (nn.BatchNorm2d(8), IMAGES, torch.float64, "float64"),
        (nn.BatchNorm2d(8), (0, 8, 8, 8), torch.float32, "empty"),
        (nn.LocalResponseNorm(3), (2, 3, 2, 2, 2, 2), torch.float32, "rank 6"),
        (nn.AdaptiveAvgPool2d(3), IMAGES, torch.float32, "does not divide"),
        (nn.MaxPool2d(3, padding=1), (2, 3, 2, 2), torch.float32, "smaller than the window"),
        (lzt.AvgPool2d(2, divisor_override=3), IMAGES, torch.float32, "divisor_override"),
    ],
    ids=str,
)
def test_what_is_unsupported_goes_to_pytorch_and_is_reported(layer, shape, dtype, reason, launches):
    model, reference = pair(layer.to(dtype))
    compare(model, reference, random(*shape, dtype=dtype))
    assert not launches
    assert reason in lzt.report(model).fallbacks[""]


def test_unsupported_devices_and_indices_go_to_pytorch():
    model = lzt.BatchNorm2d(8, device="meta")
    assert "meta" in lzt.report(model).fallbacks[""]
    assert model(torch.empty(IMAGES, device="meta")).shape == IMAGES
    source = random(*IMAGES)
    expected = theirs.max_pool2d(source, 2, return_indices=True)[1]
    assert torch.equal(lzt.MaxPool2d(2, return_indices=True)(source)[1], expected)
    assert torch.equal(ours.max_pool2d(source, 2, return_indices=True)[1], expected)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.BatchNorm2d(8), (4, 7, 8, 8)),
        (nn.BatchNorm2d(8), (4, 8, 8)),
        (nn.BatchNorm2d(8), (1, 8, 1, 1)),
        (nn.MaxPool2d(2, padding=2), IMAGES),
        (nn.MaxPool2d(2.0), IMAGES),
        (nn.MaxPool2d((2, 2, 2)), IMAGES),
        (nn.AvgPool2d(2, stride=0), IMAGES),
        (nn.AvgPool2d(9), IMAGES),
        (nn.LocalResponseNorm(3), (4, 8)),
    ],
    ids=str,
)
def test_errors_are_pytorchs(layer, shape):
    model, reference = pair(layer)
    with pytest.raises((RuntimeError, TypeError, ValueError)) as expected:
        reference.float()(random(*shape))
    with pytest.raises(expected.type) as raised:
        model(random(*shape))
    assert str(raised.value) == str(expected.value)


def test_a_tensor_whose_storage_was_freed_is_refused():
    source = random(*IMAGES)
    source.untyped_storage().resize_(0)
    with pytest.raises((ValueError, RuntimeError), match=r"no memory|not allocated"):
        ours.max_pool2d(source, 3, 2, 1)


def test_views_give_pytorchs_layout():
    last = random(4, 16, 8, 8, channels_last=True)
    views = last[:, ::2], last[:, 8:].transpose(2, 3), random(4, 8, 1, 1).expand(IMAGES)
    for source in views:
        result = ours.max_pool2d(source, 3, 2, 1)
        assert result.stride() == theirs.max_pool2d(source, 3, 2, 1).stride()


def test_a_lazily_negated_weight_keeps_its_sign():
    source, weight = random(*IMAGES), torch.complex(random(8), random(8)).conj().imag
    weight = weight.as_strided((8,), (1,))
    assert weight.is_neg()
    expected = theirs.batch_norm(source, None, None, weight.resolve_neg(), training=True)
    assert_close(ours.batch_norm(source, None, None, weight, training=True), expected)


@pytest.mark.parametrize("change", [torch.Tensor.half, torch.Tensor.double, lambda w: w[:4]])
def test_a_parameter_replaced_between_the_passes_is_refused(change):
    model = lzt.BatchNorm2d(8, device=DEVICE)
    result = model(random(*IMAGES))
    model.weight.data = change(model.weight.data)
    with pytest.raises(RuntimeError, match=r"scale must be 32 bytes of torch\.float32"):
        result.sum().backward()


def shortened(tensor):
    tensor.untyped_storage().resize_(tensor.untyped_storage().nbytes() - tensor.itemsize)
    return tensor


@pytest.mark.quick
@pytest.mark.parametrize(
    "call",
    [
        lambda: ours.relu(shortened(random(*IMAGES)), inplace=True),
        lambda: ours.max_pool2d(shortened(random(*IMAGES, channels_last=True)), 3, 2, 1),
        lambda: ours.softmax(shortened(random(4, 8)[1:]), -1),
        lambda: ours.cat([random(4, 4), shortened(random(4, 8)[:, 1::2])]),
        lambda: ours.batch_norm(random(*IMAGES), shortened(random(8)), random(8), training=True),
        lambda: ours.batch_norm_add_relu(
            random(*IMAGES), shortened(random(*IMAGES)), None, None, training=True
        ),
        lambda: ours.silu(random(*IMAGES).requires_grad_()).backward(shortened(random(*IMAGES))),
        lambda: shortened(ours.tanh(random(*IMAGES).requires_grad_())).backward(random(*IMAGES)),
        lambda: torch.ops.dnnl_lz.eltwise(shortened(random(*IMAGES)), "swish", 1.0, 0.0),
    ],
)
def test_a_storage_shorter_than_its_tensor_is_refused(call):
    with pytest.raises(ValueError, match="no memory for some of its elements"):
        call()


def test_lazily_negated_inputs_keep_their_sign():
    source = random(*IMAGES)
    negated = torch._neg_view(source)
    assert_close(ours.silu(negated), theirs.silu(-source.double()))
    assert_close(ours.cat([source, negated]), torch.cat([source, -source]))
    (result,) = torch.ops.dnnl_lz.eltwise(negated, "swish", 1.0, 0.0)
    assert_close(result, theirs.silu(-source.double()))
    expected = theirs.batch_norm(source.double(), None, None, training=True) - source
    result = ours.batch_norm_add_relu(source, negated, None, None, training=True)
    assert_close(result, expected.relu())


def test_the_caches_keep_to_their_limit(monkeypatch):
    planned, table = [], lz._kernels.plan.Table(bytes(2**20))

    def with_a_table(self):
        own = lz.Primitive.plan.__get__(self)
        if self.engine is None:
            return own
        planned.append(weakref.ref(self))
        return replace(own, launches=(replace(own.launches[0], args=(table,)),))

    monkeypatch.setattr(lz.EltwiseForward, "plan", property(with_a_table))
    monkeypatch.setattr(lzt._cache, "LIMIT_BYTES", 7 * 2**20)
    for size in range(1, 12):
        source = random(2048 * size + 4096)
        assert_close(ours.silu(source), theirs.silu(source.double()))
        assert 1 <= len({reference() for reference in planned} - {None}) <= 3


@pytest.mark.quick
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("size", [1e-6, 1.0, 1e3])
def test_the_comparison_notices_one_wrong_value_at_any_scale(dtype, size):
    expected = random(*IMAGES).double() * size
    assert_close(expected * (1 + torch.finfo(dtype).eps / 2), expected, TOLERANCE[dtype])
    for error in (2 * TOLERANCE[dtype] * size, torch.nan):
        wrong = expected.clone()
        wrong.view(-1)[expected.abs().argmin()] += error
        with pytest.raises(AssertionError):
            assert_close(wrong, expected, TOLERANCE[dtype])
