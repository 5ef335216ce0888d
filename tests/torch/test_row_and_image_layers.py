"""Softmax, layer, RMS and group norm, shuffle, interpolate and cat against PyTorch's."""

import copy
import math

import pytest

from tests.torch.support import (
    DEVICE,
    TOLERANCE,
    assert_close,
    assert_same_second_derivatives,
    compare,
    lzt,
    nn,
    pair,
    random,
    torch,
)

pytestmark = pytest.mark.differential
ours, theirs = lzt.functional, nn.functional
IMAGES, TOKENS = (4, 8, 8, 8), (4, 16, 32)


@pytest.mark.parametrize(
    ("layer", "shape", "channels_last", "primitive"),
    [
        (nn.Softmax(-1), TOKENS, False, "Softmax"),
        (nn.LogSoftmax(2), TOKENS, False, "Softmax"),
        (nn.Softmax2d(), IMAGES, True, "Softmax"),
        (nn.LayerNorm(32, eps=0.1), TOKENS, False, "LayerNorm"),
        (nn.LayerNorm((4, 8), bias=False), (4, 16, 4, 8), True, "LayerNorm"),
        (nn.RMSNorm(32), TOKENS, False, "LayerNorm"),
        (nn.GroupNorm(2, 8, eps=0.1), IMAGES, True, "GroupNorm"),
        (nn.ChannelShuffle(2), IMAGES, True, "Shuffle"),
        (nn.UpsamplingNearest2d(scale_factor=2), IMAGES, True, "Resampling"),
        (nn.UpsamplingBilinear2d((11, 5)), IMAGES, False, "Resampling"),
        (nn.Upsample(scale_factor=1.5, mode="linear"), TOKENS, False, "Resampling"),
        (nn.Upsample(8, mode="nearest-exact"), TOKENS, False, "Resampling"),
    ],
    ids=str,
)
def test_layers(layer, shape, channels_last, primitive, launches):
    model, reference = pair(layer, force=True)
    source = random(*shape, channels_last=channels_last)
    result = compare(model, reference, source)
    assert [name.removesuffix("Forward").removesuffix("Backward") for name in launches] == [
        primitive
    ] * 2
    keeps_layout = channels_last and primitive not in ("Softmax", "LayerNorm")
    assert (result.movedim(1, -1) if keeps_layout else result).is_contiguous()
    assert_same_second_derivatives(model, reference, source)


@pytest.mark.parametrize(
    ("name", "shape", "arguments"),
    [
        ("softmax", TOKENS, lambda: (-1,)),
        ("log_softmax", TOKENS, lambda: (2,)),
        ("layer_norm", TOKENS, lambda: ([32], random(32), random(32), 0.1)),
        ("rms_norm", TOKENS, lambda: ([32], random(32), 0.1)),
        ("group_norm", IMAGES, lambda: (2, random(8), random(8), 0.1)),
        ("channel_shuffle", IMAGES, lambda: (2,)),
        ("interpolate", IMAGES, lambda: (None, 2)),
        ("interpolate", TOKENS, lambda: (None, 1.51, "linear", False, True)),
    ],
)
def test_functions_with_frozen_parameters(name, shape, arguments, launches):
    narrow = arguments()
    wide = [value.double() if torch.is_tensor(value) else value for value in narrow]
    function, reference = getattr(ours, name), getattr(theirs, name)
    source = random(*shape, channels_last=len(shape) == 4)
    compare(lambda x: function(x, *narrow), lambda x: reference(x, *wide), source)
    assert len(launches) == 2


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_masked_rows(name):
    source = random(*TOKENS)
    source[0, 0], source[0, 1, 5:], source[0, 2, 3] = -math.inf, -math.inf, math.inf
    source[0, 3, 7] = math.nan
    result, expected = getattr(ours, name)(source, -1), getattr(theirs, name)(source.double(), -1)
    torch.testing.assert_close(result, expected.float(), equal_nan=True)


def test_softmax_widens_its_result_without_a_copy(launches):
    source = random(*TOKENS, dtype=torch.bfloat16)
    result = compare(
        lambda x: ours.softmax(x, -1, dtype=torch.float32), lambda x: x.softmax(-1), source
    )
    assert_close(result, source.double().softmax(-1), TOLERANCE[torch.float32])
    assert launches == ["SoftmaxForward", "SoftmaxBackward"]


def test_rms_norm_has_pytorchs_default_eps_in_half_precision(launches):
    model, reference = pair(nn.RMSNorm(32).bfloat16(), force=True)
    source = random(*TOKENS, dtype=torch.bfloat16) * 3e-4
    with torch.no_grad():
        assert_close(model(source), reference.bfloat16()(source), TOLERANCE[torch.bfloat16])
    assert launches


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.SiLU(), IMAGES),
        (nn.Softplus(), IMAGES),
        (nn.PReLU(), IMAGES),
        (nn.Softmax(-1), TOKENS),
        (nn.LayerNorm(32), TOKENS),
        (nn.RMSNorm(32), TOKENS),
        (nn.GroupNorm(2, 8), IMAGES),
        (nn.Upsample(scale_factor=2), IMAGES),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:Mismatch dtype")
def test_autocast_gives_pytorchs_types(layer, shape, launches):
    model, reference = pair(copy.deepcopy(layer), force=True)
    source = random(*shape, dtype=torch.bfloat16)
    with torch.autocast(DEVICE.type, torch.bfloat16):
        result, expected = model(source), reference.float()(source)
    assert result.dtype == expected.dtype
    assert_close(result, expected, TOLERANCE[torch.bfloat16])
    assert launches


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_nearest_runs_only_where_pytorch_picks_the_exact_pixels(mode):
    accepted = differing = 0
    for extent in range(1, 50):
        source = torch.arange(extent, device=DEVICE).float().view(1, 1, -1)
        for size in range(1, 100):
            exact = [(2 * o + (mode != "nearest")) * extent // (2 * size) for o in range(size)]
            agrees = theirs.interpolate(source, size, mode=mode).flatten().tolist() == exact
            is_accepted = lzt._resampling._picks_as_pytorch(extent, size, mode)
            assert agrees or not is_accepted, (extent, size)
            accepted, differing = accepted + is_accepted, differing + (not agrees)
    assert accepted > 3000
    assert differing


def test_a_factor_that_gives_a_fractional_extent_goes_to_pytorch(launches):
    model, reference = pair(nn.Upsample(scale_factor=1.7, mode="bilinear"), force=True)
    compare(model, reference, random(*IMAGES))
    assert "fractional" in lzt.report(model).fallbacks[""]
    source = random(*IMAGES)
    options = {"size": 3, "mode": "bilinear", "antialias": True}
    assert torch.equal(ours.interpolate(source, **options), theirs.interpolate(source, **options))
    assert not launches


@pytest.mark.parametrize(
    ("dim", "second"),
    [
        (1, lambda: random(*IMAGES, channels_last=True)),
        (-1, lambda: random(4, 8, 8, 6, dtype=torch.bfloat16)[..., ::2]),
    ],
)
def test_cat(dim, second, launches):
    parts = random(*IMAGES, channels_last=True), second()
    result, expected = ours.cat(parts, dim), torch.cat(parts, dim)
    assert torch.equal(result, expected)
    assert (result.dtype, result.stride()) == (expected.dtype, expected.stride())
    parts = [part.requires_grad_() for part in parts]
    gradient = random(*result.shape)
    found, wanted = (
        torch.autograd.grad(cat(parts, dim), parts, gradient) for cat in (ours.cat, torch.cat)
    )
    torch.testing.assert_close(found, wanted, rtol=0, atol=0)
    assert launches == ["Concat"] * 2


def test_other_concatenations_go_to_pytorch(launches):
    for parts in ([random(2, 3)] * 16, [random(2, 3), random(0, 3)], [random(2, 3).long()]):
        assert torch.equal(ours.cat(parts), torch.cat(parts))
    out = random(4, 3)
    assert ours.cat([random(2, 3)] * 2, out=out) is out
    assert not launches


@pytest.mark.quick
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("hardtanh", (1, -1)),
        ("elu", ("one",)),
        ("prelu", (torch.ones(3),)),
        ("softmax", (4,)),
        ("layer_norm", ([7],)),
        ("layer_norm", ([8], torch.ones(7))),
        ("rms_norm", ([],)),
        ("group_norm", (3,)),
        ("group_norm", (2, None, torch.ones(7))),
        ("channel_shuffle", (3,)),
        ("interpolate", ()),
        ("interpolate", (4, 2)),
        ("interpolate", (0,)),
        ("interpolate", ((4, 4, 4),)),
        ("interpolate", (4, None, "linear")),
        ("interpolate", (4, None, "nearest", True)),
        ("cat", ()),
    ],
    ids=str,
)
def test_errors_are_pytorchs(name, arguments):
    source = [random(2, 3), random(2, 4)] if name == "cat" else random(*IMAGES)
    arguments = [value.to(DEVICE) if torch.is_tensor(value) else value for value in arguments]
    with pytest.raises((RuntimeError, TypeError, ValueError, IndexError)) as expected:
        getattr(torch if name == "cat" else theirs, name)(source, *arguments)
    with pytest.raises(expected.type) as raised:
        getattr(ours, name)(source, *arguments)
    assert str(raised.value) == str(expected.value)


def test_inputs_past_the_primitives_limits_are_left_to_pytorch():
    huge, norms = random(1, 1).expand(2**31, 2), lzt._sample_norm
    assert "too many" in norms.layer_norm(huge, [2], None, None, 1e-5)
    assert "too long" in norms.layer_norm(huge, huge.shape, None, None, 1e-5)
    assert "too many" in norms.group_norm(huge, 1, None, None, 1e-5)
