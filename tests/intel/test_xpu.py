"""The layers on SYCL. dpctl's queues stand in for PyTorch's, and CPU tensors for xpu ones."""

import types
import warnings
import weakref

import pytest

import dnnl_lz as lz
from dnnl_lz._runtime import sycl, sycl_queue
from dnnl_lz._runtime.guest import Guest
from tests.intel.ordering import slow_task, traced
from tests.intel.support import run_python
from tests.tools import require_module


@pytest.fixture(scope="module")
def dpctl():
    require_module("dpctl.memory")
    return require_module("dpctl")


@pytest.fixture(scope="module")
def library(dpctl):
    return sycl.Library(dpctl._sycl_queue.__file__)


@pytest.fixture
def queue(dpctl):
    """As PyTorch makes them: in order, and in the default context."""
    return dpctl.SyclQueue("level_zero:gpu", property="in_order")


@pytest.fixture
def rig(dpctl, library, queue):
    """`ours()` launches a kernel in the queue's order, and `theirs()` has SYCL copy."""
    device, context = sycl_queue.locate(library, queue.addressof_ref())
    engine = lz.Engine(device, context=context)
    tanh = lz.EltwiseForward(engine, lz.MemoryDesc((1024,), "f32"), "tanh")
    blocks = [dpctl.memory.MemoryUSMDevice(4096, queue=queue) for _ in range(2)]
    tensors = [types.SimpleNamespace(data_ptr=lambda own=own: own._pointer) for own in blocks]
    shared = sycl_queue.SharedQueue(library, queue.addressof_ref(), engine.context, device)
    guest = Guest(engine, None, sycl_queue=shared)
    yield types.SimpleNamespace(
        ours=lambda: guest.run(tanh, tensors), theirs=lambda: queue.memcpy_async(*blocks, 4096)
    )
    queue.wait()


def assert_in_sequence(trace, names):
    assert trace.work() == [(name, set(range(place))) for place, name in enumerate(names)]


def test_kernels_take_their_turn_and_the_host_does_not_wait(rig):
    with traced() as trace:
        for step in (rig.theirs, rig.ours, rig.ours, rig.theirs, rig.ours, rig.theirs):
            step()
    copy, launch = "MemoryCopy", "LaunchKernel"
    assert_in_sequence(trace, [copy, launch, launch, copy, launch, copy])
    assert trace.host_waits == 0


def test_the_order_holds_while_events_are_reused(rig):
    turns = sycl_queue.DEPTH + 20
    with traced() as trace:
        for _ in range(turns):
            rig.theirs()
            rig.ours()
    assert_in_sequence(trace, ["MemoryCopy", "LaunchKernel"] * turns)
    assert trace.host_waits == 20


def test_a_kernel_follows_a_task_on_the_host(rig, queue):
    rig.ours()
    ended = slow_task(queue)
    rig.theirs()
    rig.ours()
    assert ended.is_set()
    with traced() as trace:
        rig.theirs()
        rig.ours()
    assert trace.host_waits == 0


def test_an_exception_of_sycl_is_raised_once_our_kernel_has_ended(rig):
    rig.ours()
    # The first wait is ours, and the second SYCL's.
    raises = pytest.raises(sycl.SyclError, match=r"(?s)barrier\(events\) failed: .*UR_RESULT")
    with traced(fail=("WaitOnEvents", 2)) as trace, raises:
        rig.ours()
    assert trace.host_waits > 0


@pytest.mark.parametrize(
    "ending", ["", "del queue, shared; os._exit(report())"], ids=["exit", "drop"]
)
def test_events_stay_until_the_queue_is_past_them(dpctl, ending):
    program = f"""
        import atexit, os
        report = lambda: print(held.is_set(), flush=True) or 0
        atexit.register(report)

        import dpctl
        from dnnl_lz._runtime import sycl, sycl_queue
        from tests.intel.ordering import slow_task

        class Lagging:
            def __getattr__(self, name):
                return getattr(library, name)

            def hold_until(self, *arguments):
                global held
                held = slow_task(queue)
                return library.hold_until(*arguments)

        library = sycl.Library(dpctl._sycl_queue.__file__)
        queue = dpctl.SyclQueue("level_zero:gpu", property="in_order")
        device, context = sycl_queue.locate(library, queue.addressof_ref())
        shared = sycl_queue.SharedQueue(Lagging(), queue.addressof_ref(), context, device)
        with shared.turn():
            pass
        {ending}
    """
    assert run_python(program) == "True\n"


def test_the_queue_may_go_first(dpctl, library):
    queue = dpctl.SyclQueue("level_zero:gpu", property="in_order")
    device, context = sycl_queue.locate(library, queue.addressof_ref())
    shared = sycl_queue.SharedQueue(library, queue.addressof_ref(), context, device)
    with shared.turn():
        pass
    end = weakref.ref(shared._ends[0].event)
    del queue, shared
    assert end() is None


def test_a_library_without_sycl_is_refused():
    with pytest.raises(sycl.SyclError, match="has loaded no SYCL"):
        sycl.Library(sycl.__file__)


@pytest.fixture
def xpu(library, queue, monkeypatch):
    """dnnl_lz.torch, which takes the CPU for an Intel GPU with `queue` as its stream."""
    torch, layers = require_module("torch"), require_module("dnnl_lz.torch")
    monkeypatch.setattr(layers._runtime, "_sites", {})
    monkeypatch.setattr(layers._runtime, "_open_portable", layers._runtime._open_xpu)
    monkeypatch.setattr(layers._xpu, "library", lambda: library)
    stream = lambda index: queue.addressof_ref()  # noqa: E731
    monkeypatch.setattr(torch._C, "_xpu_getCurrentRawStream", stream, raising=False)
    monkeypatch.setattr(torch.xpu, "is_current_stream_capturing", lambda: False, raising=False)
    yield torch, layers
    queue.wait()


def test_pytorch_runs_the_layers_of_a_device_that_computes_nothing(xpu):
    torch, layers = xpu
    model, source = layers.MaxPool2d(2), torch.randn(2, 3, 8, 8)
    with pytest.warns(RuntimeWarning, match="trial kernel"), traced() as trace:
        results = model(source), model(source)
    assert all(torch.equal(result, torch.max_pool2d(source, 2)) for result in results)
    assert "differs from PyTorch's result" in layers.report(model).fallbacks[""]
    assert len(trace.work()) == 1


def test_the_layers_run_in_the_queues_order_once_the_trial_passes(xpu, rig, monkeypatch):
    torch, layers = xpu
    run = layers._runtime.XpuSite.run

    def compute_the_trial(site, primitive, tensors):
        run(site, primitive, tensors)
        if isinstance(primitive, lz.EltwiseForward):
            torch.tanh(tensors[0], out=tensors[1])

    monkeypatch.setattr(layers._runtime.XpuSite, "run", compute_the_trial)
    model, source = layers.MaxPool2d(2), torch.randn(2, 3, 8, 8, requires_grad=True)
    with warnings.catch_warnings(action="error"):
        model(source).sum().backward()
    with traced() as trace:
        rig.theirs()
        result = model(source)
        rig.theirs()
        result.sum().backward()
        rig.theirs()
    assert_in_sequence(trace, ["MemoryCopy", "LaunchKernel"] * 2 + ["MemoryCopy"])
    assert trace.host_waits == 0
    assert not layers.report(model).fallbacks
