"""Converting the norms and activations of Hugging Face's transformers."""

import copy
import functools
import pickle

import pytest
import torch
from torch import nn

import dnnl_lz.torch as lzt
from dnnl_lz.torch import _transformers
from tests.tools import require_module
from tests.torch.support import DEVICE, TOLERANCE, assert_close, random, saved_and_loaded

activations = require_module("transformers.activations")
WIDTH = 24


def norm(family, name):
    layer = getattr(require_module(f"transformers.models.{family}.modeling_{family}"), name)(WIDTH)
    layer.weight.data.uniform_(0.5, 1.5)
    return layer.to(DEVICE)


def results(layer, source):
    source = source.clone().requires_grad_()
    result = layer(source)
    gradient = torch.linspace(-1, 2, result.numel(), device=DEVICE).view_as(result).to(result.dtype)
    return result, *torch.autograd.grad(result, [source, *layer.parameters()], gradient)


@pytest.mark.quick(2)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    ("family", "name", "offset"),
    [("llama", "LlamaRMSNorm", 0), ("gemma", "GemmaRMSNorm", 1), ("t5", "T5LayerNorm", 0)],
)
def test_norms(family, name, offset, dtype, launches):
    layer, source = norm(family, name).to(dtype), random(2, 5, WIDTH, dtype=dtype)
    reference = nn.RMSNorm(WIDTH, 1e-6, device=DEVICE, dtype=torch.float64)
    reference.weight.data = layer.weight.double() + offset
    kind = type(layer)
    layer = saved_and_loaded(copy.deepcopy(lzt.convert(layer, force=True)))
    for ours, expected in zip(
        results(layer, source), results(reference, source.double()), strict=True
    ):
        assert ours.dtype == dtype
        assert_close(ours, expected, 2 * TOLERANCE[dtype])
    assert launches == ["LayerNormForward", "LayerNormBackward"]
    assert isinstance(layer, kind)
    assert type(lzt.restore(layer)) is kind


@pytest.mark.quick(2)
@pytest.mark.parametrize(
    "name", ["gelu", "gelu_new", "gelu_fast", "gelu_pytorch_tanh", "quick_gelu", "silu", "mish"]
)
def test_activations(name, launches):
    reference, source = activations.ACT2FN[name], 3 * random(4, WIDTH)
    layer = lzt.convert(activations.ACT2FN[name], force=True)
    for ours, expected in zip(
        results(layer, source), results(reference, source.double()), strict=True
    ):
        assert_close(ours, expected)
    assert launches == ["EltwiseForward", "EltwiseBackward"]


def test_layers_that_do_something_else_are_left_and_convert_says_so(monkeypatch):
    patched, changed = norm("llama", "LlamaRMSNorm"), activations.ACT2FN["gelu"]
    stock = type(patched).forward
    monkeypatch.setattr(type(patched), "forward", lambda self, x: stock(self, x))
    changed.act = lambda x: nn.functional.gelu(x).clamp(max=10)
    model = nn.Sequential(patched, changed)
    with pytest.warns(UserWarning, match="swapped no layer of this Sequential"):
        lzt.convert(model)
    assert all(
        "not known to do what its name says" in why for why in lzt.report(model).left.values()
    )


def test_mixed_types_keywords_and_later_patches_go_to_the_layers_own_code(launches, monkeypatch):
    reference = norm("llama", "LlamaRMSNorm")
    layer, source = lzt.convert(copy.deepcopy(reference), force=True), random(3, WIDTH)
    assert torch.equal(layer(source.bfloat16()), reference(source.bfloat16()))
    assert torch.equal(layer(hidden_states=source), reference(source))
    monkeypatch.setattr(type(reference), "forward", lambda self, x: x)
    assert layer(source) is source
    assert not launches


def test_a_llama():
    llama = require_module("transformers.models.llama")
    sizes = {"hidden_size": WIDTH, "intermediate_size": 40, "vocab_size": 50}
    config = llama.LlamaConfig(**sizes, num_hidden_layers=1, num_attention_heads=2)
    model, tokens = llama.LlamaModel(config).to(DEVICE), torch.arange(10, device=DEVICE)[None]
    expected = model(tokens).last_hidden_state
    report = lzt.report(lzt.convert(model, force=True))
    kinds = [*["Linear"] * 7, *["LlamaRMSNorm"] * 3, "SiLUActivation"]
    assert sorted(report.swapped.values()) == kinds
    assert_close(model(tokens).last_hidden_state, expected.double())
    assert not lzt.report(model).fallbacks


def test_a_norm_whose_weight_is_sharded_away_keeps_its_formula(launches):
    reference, source = norm("gemma", "GemmaRMSNorm"), random(3, WIDTH)
    layer = copy.deepcopy(reference)
    layer.weight.data = torch.empty(0, device=DEVICE)
    lzt.convert(layer, force=True).weight.data = reference.weight.data
    assert_close(layer(source), reference(source))
    assert launches


@pytest.mark.parametrize(
    "change",
    [
        lambda layer, _: layer.register_parameter(
            "weight", nn.Parameter(torch.ones_like(layer.weight).repeat(3, 1))
        ),
        lambda layer, _: vars(layer).update(eps=0.5, variance_epsilon=1e-6),
        lambda layer, _: setattr(layer, "_norm", torch.tanh),
        lambda _, patch: patch("_norm", staticmethod(torch.tanh)),
    ],
)
def test_a_norm_follows_later_changes(change, monkeypatch):
    reference, source = norm("gemma", "GemmaRMSNorm"), random(3, WIDTH)
    layer = lzt.convert(copy.deepcopy(reference), force=True)
    for own in (layer, reference):
        change(own, functools.partial(monkeypatch.setattr, type(reference)))
    assert_close(layer(source), reference(source))


def test_an_activation_follows_a_later_change():
    layer, source = lzt.convert(activations.ACT2FN["gelu"], force=True), random(3, WIDTH)
    layer.act = torch.tanh
    assert torch.equal(layer(source), source.tanh())


@pytest.mark.parametrize("name", ["gelu_new", "gelu_python_tanh"])
def test_autocast_gets_the_operators_that_spell_an_activation_out(name, launches):
    with torch.autocast(DEVICE.type):
        lzt.convert(activations.ACT2FN[name], force=True)(random(3, WIDTH))
    assert not launches


def test_a_norm_keeps_the_order_of_a_transposed_input():
    layer, source = norm("llama", "LlamaRMSNorm"), random(2, WIDTH, 5).mT
    expected = layer(source).stride()
    assert lzt.convert(layer, force=True)(source).stride() == expected


def test_a_loaded_layer_follows_a_patch_that_came_before(monkeypatch):
    layer, source = norm("llama", "LlamaRMSNorm"), random(3, WIDTH)
    kind, saved = type(layer), pickle.dumps(lzt.convert(layer, force=True))
    monkeypatch.setattr(kind, "forward", lambda self, x: x)
    # As in a new process.
    monkeypatch.setattr(_transformers, "_layer_class", _transformers._layer_class.__wrapped__)
    assert pickle.loads(saved)(source) is source
