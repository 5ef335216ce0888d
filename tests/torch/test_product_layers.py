"""Linear and convolution modules, and when `convert` lets them run the kernels."""

import copy
import warnings

import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import dnnl_lz.torch as lzt
from dnnl_lz.torch import _product_modules
from tests.tools import require_module
from tests.torch.support import (
    DEVICE,
    TOLERANCE,
    assert_close,
    compare,
    needs_cuda,
    on_a_cpu,
    pair,
    random,
    saved_and_loaded,
)


@pytest.fixture
def gaining(monkeypatch):
    """The type in which converted linear layers of any size gain, as on a Hopper GPU or an EPYC."""
    monkeypatch.setattr(_product_modules, "LEAST_MULTIPLICATIONS", 0)
    monkeypatch.setattr(_product_modules, "_outruns_mkl", lambda: True)
    monkeypatch.setattr(_product_modules, "_has_wgmma", lambda _: True)
    with torch.no_grad():
        yield torch.float32 if DEVICE.type == "cpu" else torch.bfloat16


@pytest.mark.quick(2)
@pytest.mark.parametrize(
    ("name", "arguments", "options", "shape"),
    [
        ("Linear", (8, 5), {}, (2, 3, 8)),
        ("Conv2d", (4, 6, 3), {"stride": 2, "padding": 1, "groups": 2}, (2, 4, 7, 6)),
        ("Linear", (8, 5), {"bias": False}, (8,)),
        ("Conv1d", (4, 6, 4), {"padding": "same", "dilation": 2}, (4, 9)),
        ("Conv3d", (2, 4, (1, 2, 3)), {"bias": False}, (1, 2, 3, 4, 5)),
    ],
)
def test_constructed_modules_run_the_kernels(name, arguments, options, shape, launches):
    model = getattr(lzt, name)(*arguments, **options, device=DEVICE)
    reference = lzt.restore(copy.deepcopy(model)).double()
    assert type(reference) is getattr(nn, name)
    compare(saved_and_loaded(model), reference, random(*shape))
    assert len(launches) == 3
    with torch.no_grad():
        for _ in range(2):
            source = random(*shape)
            assert_close(model(source), reference(source.double()))
    assert len(launches) == 5


def test_other_paddings_than_zeros_are_pytorchs(launches):
    model, reference = pair(
        nn.Sequential(nn.Conv2d(2, 2, 3, 1, 1, padding_mode="reflect"), nn.ReLU())
    )
    assert "zeros" in lzt.report(model).left["0"]
    model[0].__class__ = lzt.Conv2d
    compare(model, reference, random(1, 2, 4, 4))
    assert not launches


@pytest.mark.parametrize("force", [False, True])
def test_small_float32_products_go_to_pytorch(force, launches):
    model, reference = pair(nn.Sequential(nn.Conv1d(4, 4, 1), nn.Linear(6, 3)), force=force)
    compare(model, reference, random(2, 4, 6))
    assert not launches
    report = lzt.report(model)
    assert (list(report.left), report.swapped, report.fallbacks) == (["0", "1"], {}, {})


def hugging_faces(*sizes):
    return require_module("transformers.pytorch_utils").Conv1D(*reversed(sizes))


@pytest.mark.parametrize("make", [nn.Linear, hugging_faces])
def test_a_converted_layer_sees_new_weights(make, gaining, launches):
    model, reference = pair(make(16, 8).to(gaining))
    model = saved_and_loaded(model)
    for _ in range(3):
        for own, other in zip(model.parameters(), reference.parameters(), strict=True):
            own.data.copy_(random(*own.shape))
            other.copy_(own)
        source = random(2, 3, 16, dtype=gaining)
        assert_close(model(source), reference(source.double()), TOLERANCE[gaining])
    assert launches == ["MatMul"] * 3
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        model(random(2, 15, dtype=gaining))


def test_a_computed_weight_is_computed_once(gaining):
    model = lzt.convert(nn.Linear(8, 8, device=DEVICE, dtype=gaining))
    counter, calls = nn.Identity(), []
    nn.utils.parametrize.register_parametrization(model, "weight", counter)
    counter.register_forward_hook(lambda *_: calls.append(None))
    model(random(0, 8, dtype=gaining))
    assert len(calls) == 1


@on_a_cpu
@pytest.mark.parametrize(
    ("threads", "rows", "outruns", "runs"),
    [(2, 512, True, 1), (2, 511, True, 0), (4, 512, True, 0), (2, 512, False, 0)],
)
@pytest.mark.parametrize("make", [nn.Linear, hugging_faces])
def test_the_cpus_rule(make, threads, rows, outruns, runs, monkeypatch, launches):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    monkeypatch.setattr(_product_modules, "_outruns_mkl", lambda: outruns)
    model, reference = pair(make(512, 128))
    compare(model, reference, random(rows, 512))
    assert len(launches) == 3 * runs
    with torch.no_grad():
        model(random(rows // 4, 512))
    assert len(launches) == 4 * runs


@needs_cuda
def test_a_gpu_takes_16_bit_inference_alone(gaining, launches):
    model, reference = pair(nn.Conv2d(8, 16, 3, padding="valid").to(gaining))
    source = random(2, 8, 6, 6, dtype=gaining, channels_last=True)
    for _ in range(2):
        assert_close(model(source), reference(source.double()), TOLERANCE[gaining])
    with torch.enable_grad():
        model(source)
    model.float()(source.float())
    assert launches == ["ConvolutionForward"] * 2


def test_restore_leaves_no_trace():
    model = lzt.convert(nn.Sequential(nn.Linear(4, 4), nn.ReLU()))
    model(torch.ones(4))
    lzt.restore(model)
    assert type(model[0]) is nn.Linear
    assert vars(model[0]).keys() == vars(nn.Linear(4, 4)).keys()


def test_quantization_by_class_is_warned_of():
    model = lzt.convert(nn.Sequential(nn.Linear(4, 4)))
    with pytest.warns(UserWarning, match="restore"):
        torch.ao.quantization.propagate_qconfig_(model, {nn.Linear: object()})


@pytest.mark.parametrize("place", ["instance", "class", "conv2d", "linear"])
def test_a_patch_of_what_forward_calls_is_noticed(place, monkeypatch):
    source = random(1, 2, 4, 4)
    layer = lzt.Linear(4, 4) if place == "linear" else lzt.Conv2d(2, 2, 1)
    with torch.no_grad():
        layer.to(DEVICE)(source)
        owner = {"instance": layer, "class": nn.Conv2d}.get(place)
        monkeypatch.setattr(
            owner or nn.functional, "_conv_forward" if owner else place, lambda *_: 7
        )
        assert layer(source) == 7


def test_gradients_go_by_the_weight_that_the_forward_pass_had():
    layer, source = lzt.Linear(8, 4, device=DEVICE), random(3, 8).requires_grad_()
    full = layer.weight.data
    layer.weight.data = full.sign()
    result = layer(source)
    layer.weight.data = full
    result.sum().backward()
    assert_close(source.grad, full.sign().sum(0).expand(3, 8))


def test_only_the_gradients_that_are_asked_for_are_computed(launches):
    layer, source = lzt.Linear(8, 4, device=DEVICE), random(3, 8).requires_grad_()
    (gradient,) = torch.autograd.grad(layer(source).sum(), source)
    assert_close(gradient, layer.weight.double().sum(0).expand(3, 8))
    assert len(launches) == 2
    (gradient,) = torch.autograd.grad(layer(source).sum(), layer.weight)
    assert_close(gradient, source.double().sum(0).expand(4, 8))


def test_operations_are_counted_among_saved_tensor_hooks(launches):
    layer = lzt.Linear(8, 4, device=DEVICE)
    with FlopCounterMode(display=False) as counter, torch.autograd.graph.save_on_cpu():
        layer(random(3, 8).requires_grad_()).sum().backward()
    assert counter.get_total_flops() == 3 * 2 * 3 * 8 * 4
    assert len(launches) == 3


def test_tracing_warns_of_nothing():
    model, source = lzt.convert(nn.Linear(4, 4, device=DEVICE)), random(2, 4)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.simplefilter("error", torch.jit.TracerWarning)
        assert torch.equal(torch.jit.trace(model, source)(source), model(source))
