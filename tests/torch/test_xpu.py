"""What the layers do for xpu tensors, with the CPU in the GPU's place so that kernels compute.

tests/intel/test_xpu.py has the real SYCL, on devices that do not.
"""

import types

import pytest

import dnnl_lz as lz
from dnnl_lz._runtime import sycl_queue
from tests.tools import require_module
from tests.torch.support import as_on_an_arc

torch, lzt = require_module("torch"), require_module("dnnl_lz.torch")
CPU, XPU = torch.device("cpu"), torch.device("xpu", 0)


class HostQueue:
    """SYCL's part, for a queue whose work is done by the calling thread."""

    def event_after(self, queue, context):
        return None

    def hold_until(self, queue, event):
        event.wait()
        return event, event

    def wait(self, passed):
        assert passed.is_signaled


@pytest.fixture
def state(monkeypatch, device):
    """Makes the CPU an xpu device, whose `stream` and `capturing` the test may set."""
    if device.type != "cpu":
        pytest.skip("it needs the CPU's runtime")
    state = types.SimpleNamespace(stream=1, capturing=False)
    monkeypatch.setattr(lzt._runtime, "_sites", {})
    monkeypatch.setattr(lzt._runtime, "_open_portable", lzt._runtime._open_xpu)
    monkeypatch.setattr(lzt._xpu, "library", HostQueue)
    monkeypatch.setattr(lzt._xpu, "open_engine", lambda index: lz.Engine("cpu"))
    monkeypatch.setattr(lzt._xpu, "current_queue", lambda index: state.stream)
    monkeypatch.setattr(lzt._xpu, "is_capturing", lambda: state.capturing)
    monkeypatch.setattr(sycl_queue, "DEPTH", 3)
    return state


@pytest.mark.filterwarnings("error")
def test_a_model_trains_on_several_streams_once_the_trial_passes(state):
    def make():
        return torch.nn.Sequential(torch.nn.BatchNorm2d(3), torch.nn.MaxPool2d(2))

    model, reference = lzt.convert(make()), make().double()
    for state.stream in (1, 2, 1, 1):
        source = torch.randn(4, 3, 8, 8, requires_grad=True)
        exact = source.detach().double().requires_grad_()
        results = model(source), reference(exact)
        for result in results:
            result.square().sum().backward()
        torch.testing.assert_close(results[0], results[1].float())
        torch.testing.assert_close(source.grad, exact.grad.float())
    assert not lzt.report(model).fallbacks
    assert set(lzt._runtime.site_of(CPU)._guests) == {1, 2}


def test_a_cumulative_average_needs_no_float64(state):
    model, reference = lzt.BatchNorm2d(3, momentum=None), torch.nn.BatchNorm2d(3, momentum=None)
    for _ in range(3):
        source = torch.randn(4, 3, 8, 8) + 1
        with as_on_an_arc():
            model(source)
        reference(source)
    assert not lzt.report(model).fallbacks
    torch.testing.assert_close(model.state_dict(), reference.state_dict())


def test_the_trial_leaves_the_callers_state_alone(state):
    seed = torch.get_rng_state()
    with torch._subclasses.FakeTensorMode(), torch.device("meta"):
        assert lzt._runtime.device_obstacle(CPU) is None
    assert torch.equal(torch.get_rng_state(), seed)


def skip_the_kernel(site, primitive, tensors):
    pass


def miss_the_last_element(site, primitive, tensors):
    tensors[1][:-1] = tensors[0][:-1].tanh()


def be_a_little_off(site, primitive, tensors):
    tensors[1][:] = tensors[0].tanh() + 1e-4


def fail_to_build(site, primitive, tensors):
    raise RuntimeError("the compiler gave up")


@pytest.mark.parametrize(
    ("run", "reason"),
    [
        (skip_the_kernel, "differs from PyTorch's result by nan"),
        (miss_the_last_element, "differs from PyTorch's result by nan"),
        (be_a_little_off, "differs from PyTorch's result by 0.0001"),
        (fail_to_build, "cannot use cpu: the compiler gave up"),
    ],
)
def test_pytorch_runs_the_layers_if_the_trial_fails(state, monkeypatch, run, reason):
    monkeypatch.setattr(lzt._runtime.XpuSite, "run", run)
    model, source = lzt.MaxPool2d(2), torch.randn(2, 3, 8, 8)
    with pytest.warns(RuntimeWarning, match=reason) as caught:
        results = model(source), model(source)
    assert len(caught) == 1
    assert all(torch.equal(result, torch.max_pool2d(source, 2)) for result in results)
    assert reason in lzt.report(model).fallbacks[""]


def test_a_pytorch_without_sycl_gives_a_reason(monkeypatch):
    if torch.xpu._is_compiled():
        pytest.skip("this PyTorch has SYCL")
    monkeypatch.setattr(lzt._runtime, "_sites", {})
    monkeypatch.setattr(lzt._xpu, "is_capturing", lambda: False)
    with pytest.warns(RuntimeWarning, match="cannot use xpu:0"):
        assert "SYCL" in lzt._runtime.device_obstacle(XPU)


def test_no_kernel_goes_missing_from_a_graph(state):
    result = lzt.MaxPool2d(2)(torch.randn(2, 3, 8, 8, requires_grad=True))
    state.capturing = True
    with pytest.raises(RuntimeError, match="graph is being captured"):
        result.sum().backward()
    # A capture neither starts the trial nor counts as its outcome.
    assert "graph is being captured" in lzt._runtime.device_obstacle(XPU)
    assert XPU not in lzt._runtime._sites
    lzt._runtime._sites[XPU] = lzt._runtime.site_of(CPU)
    assert "graph is being captured" in lzt._runtime.device_obstacle(XPU)
    state.capturing = False
    assert lzt._runtime.device_obstacle(XPU) is None


def test_autocast_has_the_same_operators_on_xpu_as_on_cuda():
    has_rule = torch._C._dispatch_has_kernel_for_dispatch_key
    names = "softplus rms_norm layer_norm group_norm softmax.int log_softmax.int prelu avg_pool3d"
    for name in (*names.split(), "pow.Tensor_Scalar", "upsample_nearest2d", "upsample_bilinear2d"):
        assert has_rule(f"aten::{name}", "AutocastXPU") == has_rule(f"aten::{name}", "AutocastCUDA")
