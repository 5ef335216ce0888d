"""Profiles of PyTorch models, ours and torch.profiler's."""

import sys

import pytest

from tests.profiler.support import profiler
from tests.tools import require_clang, require_module
from tests.torch.support import DEVICE, lzt as ours, nn, random, torch

SHAPE = (4, 8, 6, 6)
ON_THE_HOST = [torch.profiler.ProfilerActivity.CPU]


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.relu = nn.BatchNorm2d(8), nn.BatchNorm2d(8), nn.ReLU()

    def forward(self, x):
        return self.relu(self.second(self.relu(self.first(x))) + x)


class Checkpointed(nn.Sequential):
    def forward(self, x):
        return torch.utils.checkpoint.checkpoint(self[0], x, use_reentrant=False)


def activations(kind=nn.Sequential):
    return kind(nn.Sequential(ours.SiLU(), ours.SiLU()))


def step(model):
    model(random(*SHAPE).requires_grad_()).sum().backward()


def rows(profile):
    launches = [record for record in profile.records if record.kind == "kernel"]
    return list(dict.fromkeys((own.name, own.variant, own.layer) for own in launches))


def our_events(profile):
    return [event.name for event in profile.events() if event.name.startswith("dnnl_lz::")]


@pytest.mark.parametrize("earlier_steps", [0, 2])
def test_layers_are_named_forward_and_backward(earlier_steps):
    model = activations()
    for _ in range(earlier_steps):
        step(model)
    with profiler() as profile:
        step(model)
        ours.functional.silu(random(*SHAPE))
    assert rows(profile) == [
        ("EltwiseForward", "swish", "Sequential.0.0"),
        ("EltwiseForward", "swish", "Sequential.0.1"),
        ("EltwiseBackward", "swish", "Sequential.0.1 (backward)"),
        ("EltwiseBackward", "swish", "Sequential.0.0 (backward)"),
        ("EltwiseForward", "swish", None),
    ]


@pytest.mark.long
def test_a_checkpoint_keeps_the_paths():
    require_module("torch.utils.checkpoint")
    model = activations(Checkpointed)
    with profiler() as profile:
        step(model)
    layers = {record.layer.removesuffix(" (backward)") for record in profile.records}
    assert layers == {"Checkpointed.0.0", "Checkpointed.0.1"}


@pytest.mark.long
def test_a_profiled_model_is_fused_as_ever():
    model = ours.convert(nn.Sequential(Block()).to(DEVICE))
    with profiler() as profile:
        step(model)
    norms = [(name, variant.split()[0], at) for name, variant, at in rows(profile) if variant]
    assert norms == [
        ("BatchNormForward", "+relu", "Sequential.0.first"),
        ("BatchNormForward", "+add+relu", "Sequential.0.second"),
        ("BatchNormBackward", "+add+relu", "Sequential.0.second (backward)"),
        ("BatchNormBackward", "+relu", "Sequential.0.first (backward)"),
    ]


def test_peak_memory_counts_each_tensor_once_for_as_long_as_it_lives():
    layer, x = ours.SiLU(), random(*SHAPE)
    with profiler() as profile:
        for _ in range(3):
            layer(layer(x.view(SHAPE)))
    assert profile.peak_memory.framework == 3 * x.nbytes
    assert profile.allocations[-1][::3] == ("framework", x.nbytes)
    assert "13.5 KiB of PyTorch's tensors" in str(profile.summary())
    with profiler() as later:
        pass
    assert later.peak_memory.framework == 0


def test_nothing_of_it_runs_without_a_profile():
    model, files = activations(), set()
    with profiler():
        step(model)
    sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename))
    try:
        step(model)
    finally:
        sys.setprofile(None)
    assert any(name.endswith("_layer.py") for name in files)
    assert not [name for name in files if "_profiling" in name and name != __file__]


def test_our_kernels_appear_in_torchs_profiler():
    model = activations()
    with torch.profiler.profile(activities=ON_THE_HOST, record_shapes=True) as profile:
        step(model)
    assert our_events(profile) == [
        *["dnnl_lz::EltwiseForward swish"] * 2,
        *["dnnl_lz::EltwiseBackward swish"] * 2,
    ]
    first = next(event for event in profile.events() if event.name.startswith("dnnl_lz::"))
    assert first.kwinputs["layer"] == "Sequential.0.0" and first.self_cpu_time_total > 0


@pytest.mark.long
@pytest.mark.parametrize("runner", ["ListRunner", "StreamRunner"])
def test_a_compiled_model_names_its_modules_in_both_profilers(runner, monkeypatch):
    runners = require_module("dnnl_lz.torch._compile.runners")
    monkeypatch.setitem(runners.RUNNERS, "cpu", getattr(runners, runner))
    torch.compiler.reset()
    plain = nn.Sequential(nn.Softmax(1), nn.MaxPool2d(2), nn.Softmax(3))
    model, x = torch.compile(plain, backend="dnnl_lz"), random(*SHAPE)
    model(x)
    with profiler() as profile:
        model(x)
    assert [layer.partition(":")[0] for *_, layer in rows(profile)] == ["0", "1", "2"]
    assert profile.peak_memory.framework >= x.nbytes * 5 // 4
    with torch.profiler.profile(activities=ON_THE_HOST) as theirs:
        result = model(x + 1)
    torch.testing.assert_close(result, plain(x + 1))
    assert our_events(theirs) == [
        f"dnnl_lz::{name} {how}".strip() for name, how, _ in rows(profile)
    ]


def test_the_tensors_of_a_users_kernel_count_as_the_frameworks():
    require_clang()
    x, engine = random(256), ours.engine_for(DEVICE)
    clear = engine.compile("kernel void clear(global float *x) { x[get_global_id(0)] = 0; }")
    with profiler() as profile:
        clear.kernel("clear")(4, 64, x)
    assert profile.peak_memory.framework == x.nbytes
    assert not x.any()
