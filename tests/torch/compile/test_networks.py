"""Tiny versions of well-known networks leave nothing to PyTorch."""

import pytest

from tests.tools import require_module
from tests.torch.compile.support import compare, compiled, primitives
from tests.torch.support import DEVICE, nn, torch

pytestmark = [pytest.mark.differential, pytest.mark.long]
TRANSFORMERS = ("vit-b", "bert-base", "whisper-tiny", "gpt2", "gpt2-step", "llama-step")
NAMES = ("resnet50", "efficientnet-b0", "convnext-t", *TRANSFORMERS)


def tiny(name):
    require_module("transformers")
    network = require_module("benchmarks.architectures").make(name, tiny=True)
    return network.module.to(DEVICE), [x.to(DEVICE) for x in network.feeds(2).values()]


@pytest.mark.parametrize("name", NAMES)
@torch.no_grad()
def test_inference(name):
    model, inputs = tiny(name)
    report = compare(model, *inputs, tolerance=1e-4)
    assert [graph.programs for graph in report.graphs] == [1]
    assert ("AttentionForward" in primitives(report)) == (name in TRANSFORMERS)
    assert ("LayerNormForward" in primitives(report)) == (name in (*TRANSFORMERS, "convnext-t"))


@pytest.mark.parametrize("name", ["resnet50", "bert-base"])
@torch.no_grad()
def test_frozen_with_changing_shapes(name):
    model, inputs = tiny(name)
    run = compiled(model, dynamic=True, options={"freeze": True})
    for batch in (inputs, [torch.cat([x, x[:1]])[..., :-3] for x in inputs]):
        compare(model, *batch, run=run, tolerance=1e-4)


@pytest.mark.parametrize("name", ["resnet50", "bert-base", "llama-step"])
def test_training(name):
    model, inputs = tiny(name)
    for module in model.modules():
        # Dropout stays off, as no two runs would agree.
        module.training = isinstance(module, nn.BatchNorm2d)
    report = compare(model, *inputs, tolerance=1e-3)
    assert [graph.programs for graph in report.graphs] == [1, 1]
