"""A converted model with the rest of PyTorch."""

import concurrent.futures
import copy
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dnnl_lz as lz
from tests.torch.support import (
    DEVICE,
    assert_close,
    assert_same_state,
    compare,
    lzt,
    needs_cuda,
    nn,
    on_a_cpu,
    pair,
    random,
    small_network,
    torch,
)

pytestmark = pytest.mark.differential
IMAGES = (4, 8, 8, 8)


@pytest.mark.quick(1)
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_compile_makes_one_graph_of_custom_operators(backend, launches):
    torch.compiler.reset()
    model, reference = pair(small_network())
    compiled = torch.compile(model, backend=backend, fullgraph=True)
    steps = [(True, 4)] if backend == "inductor" else [(True, 4), (True, 3), (True, 5), (False, 5)]
    for training, batch in steps:
        launches.clear()
        compare(compiled.train(training), reference.train(training), random(batch, 8, 8, 8))
        assert launches.count("BatchNormForward") == launches.count("BatchNormBackward") == 4
        assert launches.count("PoolingBackward") == 2
        assert launches.count("LRNBackward") == 1


def test_compiled_graphs_are_fused_and_follow_the_layout():
    torch.compiler.reset()
    model, reference = pair(copy.deepcopy(small_network()[:6]))
    targets = []

    def backend(graph, _):
        targets.extend(str(node.target) for node in graph.graph.nodes)
        return graph

    compiled = torch.compile(model, backend=backend, fullgraph=True)
    compare(compiled, reference, random(*IMAGES, channels_last=True))
    assert targets.count("dnnl_lz.batch_norm.default") == 4
    assert not [target for target in targets if "relu" in target]


@pytest.mark.parametrize("channels_last", [False, True])
def test_operators_describe_their_outputs(channels_last):
    source = random(*IMAGES).requires_grad_()
    vector, ops = random(8).requires_grad_(), torch.ops.dnnl_lz
    tests = ("test_schema", "test_autograd_registration", "test_faketensor")
    for operator, arguments in [
        (ops.batch_norm, (vector, vector, source, None, None, 1e-5, True, True, channels_last)),
        (ops.pooling, ([3, 2, 1, 1] * 2, "max", False, channels_last, True)),
        (ops.lrn, (3, 0.5, 0.75, 1.0, channels_last)),
    ]:
        torch.library.opcheck(operator.default, (source, *arguments), test_utils=tests)


@pytest.mark.parametrize("training", [True, False])
def test_second_derivatives(training):
    model, reference = pair(small_network().train(training))
    source = random(*IMAGES)
    for module, x in ((model, source.clone()), (reference, source.double())):
        loss = module(x.requires_grad_()).square().sum()
        (gradient,) = torch.autograd.grad(loss, x, create_graph=True)
        gradient.square().sum().backward()
    assert_same_state(model, reference, 1e-4)


def test_transforms_and_tracers_get_pytorchs_operators():
    model, reference = pair(small_network().eval())
    source = random(*IMAGES)
    expected = reference(source.double())
    assert_close(torch.vmap(model)(source[:, None])[:, 0], expected)
    assert_close(torch.jit.trace(model, source, check_trace=False)(source * 1), expected)
    assert "dnnl_lz." not in str(torch.export.export(model, (source,), strict=False).graph)
    jacobian = torch.autograd.functional.jacobian
    expected = jacobian(reference, source.double(), vectorize=True)
    assert_close(jacobian(model, source, vectorize=True), expected)
    assert_close(torch.func.jacrev(model)(source), expected)
    with torch.autograd.forward_ad.dual_level():
        dual = model(torch.autograd.forward_ad.make_dual(source, torch.ones_like(source)))
        assert_close(
            torch.autograd.forward_ad.unpack_dual(dual).tangent, expected.sum((2, 3, 4, 5))
        )


def test_checkpointing_and_inference_mode(launches):
    from torch.utils.checkpoint import checkpoint

    model, reference = pair(small_network())
    compare(
        lambda x: checkpoint(model, x, use_reentrant=False),
        lambda x: checkpoint(reference, x, use_reentrant=False),
        random(*IMAGES),
    )
    assert_same_state(model, reference)
    with torch.inference_mode():
        source = random(*IMAGES)
        assert_close(model.eval()(source), reference.eval()(source.double()))
    assert launches.count("BatchNormForward") == 12


def test_two_forward_passes_then_one_backward():
    def twice(module):
        return lambda x: module.train()(x) + module(x * 2)

    model, reference = pair(small_network())
    compare(twice(model), twice(reference), random(*IMAGES))
    assert_same_state(model, reference)


def test_autocast_training_step(launches):
    model, reference = pair(small_network())
    source = random(*IMAGES)
    with torch.autocast(DEVICE.type, torch.bfloat16):
        result, expected = model(source), reference.float()(source)
    result.sum().backward()
    assert result.dtype == expected.dtype
    assert_close(result, expected, 0.03)
    assert model[1].weight.grad.dtype == torch.float32
    assert launches.count("BatchNormBackward") == 4


def test_it_copies_nothing():
    model, _ = pair(nn.Sequential(nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1)))
    source, gradient = random(*IMAGES).requires_grad_(), random(4, 8, 4, 4)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        torch.autograd.grad(model(source), source, gradient)
    sized = {event.name for event in profile.events() if event.name.startswith("aten::")}
    assert "aten::add_" in sized  # It counts the batch.
    assert not sized & {"aten::clone", "aten::contiguous", "aten::zeros", "aten::fill_"}


def test_threads_share_primitives():
    model, reference = pair(small_network().eval())
    sources = [random(*IMAGES) for _ in range(16)]
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(model, sources))
    for source, result in zip(sources, results, strict=True):
        assert_close(result, reference(source.double()))
    assert lzt.engine_for(DEVICE).device.type == ("cpu" if DEVICE.type == "cpu" else "gpu")


def test_without_a_driver_pytorch_runs_and_a_warning_says_so(monkeypatch, launches):
    monkeypatch.setattr(lzt._runtime, "_sites", {})
    monkeypatch.setattr(lz.ze, "devices", lambda type: ())
    model, reference = pair(nn.MaxPool2d(3, 2, 1))
    with pytest.warns(RuntimeWarning, match="no driver"):
        compare(model, reference, random(*IMAGES))
    assert "no driver" in lzt.report(model).fallbacks[""]
    assert not launches
    with pytest.raises(ValueError, match="no driver"):
        lzt.engine_for(DEVICE)


def test_a_forked_child_uses_pytorch():
    model, source = lzt.MaxPool1d(2), torch.arange(4.0).view(1, 1, 4)
    model(source.to(DEVICE))
    child = os.fork()
    if child == 0:
        status = 1
        try:
            torch.set_num_threads(1)
            is_right = model(source).tolist() == [[[1, 3]]]
            status = 0 if is_right and "forked" in lzt.report(model).fallbacks[""] else 2
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


@on_a_cpu
def test_a_forked_child_keeps_pytorchs_threads():
    def fork_after_a_long_kernel():
        torch.set_num_threads(2)
        source = torch.from_numpy(np.ones(2**18, np.float32))
        lzt.functional.relu(source)
        if (child := os.fork()) == 0:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(20)
            os._exit(int(source.relu().sum() != 2**18 or torch.get_num_threads() != 2))
        return os.waitpid(child, 0)[1]

    # A new thread has no team of OpenMP's yet.
    threads = torch.get_num_threads()
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        status = thread.submit(fork_after_a_long_kernel).result()
    torch.set_num_threads(threads)
    assert status == 0


def test_the_profiler_sees_the_layers():
    model, source = lzt.MaxPool2d(3, 2, 1), random(*IMAGES)
    with lz.Profiler(lzt.engine_for(DEVICE)) as profile:
        result = model(source)
    assert torch.equal(result, nn.functional.max_pool2d(source, 3, 2, 1))
    (record,) = profile.records
    assert "pool" in record.name.lower()
    assert record.duration_ns > 0


@needs_cuda
def test_it_runs_on_the_current_stream_without_waiting():
    model, reference = pair(small_network())
    values = random(*IMAGES)
    copy.deepcopy(model)(values.clone().requires_grad_()).sum().backward()
    source, stream = torch.zeros_like(values), torch.cuda.Stream()
    with torch.cuda.stream(stream):
        # The first round fills the stream's own pool of memory.
        for module in (copy.deepcopy(model), model):
            torch.cuda.synchronize()
            source.zero_()
            torch.cuda._sleep(2_000_000_000 if module is model else 1)
            source.copy_(values)
            result = module(source)
            result.sum().backward()
        assert not stream.query()
    stream.synchronize()
    expected = reference(values.double())
    expected.sum().backward()
    assert_close(result, expected)
    assert_same_state(model, reference)


@needs_cuda
def test_cuda_graphs_capture_it():
    model, reference = pair(small_network())
    source, graph, stream = random(*IMAGES), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        copy.deepcopy(model)(source).sum().backward()
    with torch.cuda.graph(graph):
        result = model(source)
        result.sum().backward()
    source.copy_(random(*IMAGES))
    graph.replay()
    expected = reference(source.double())
    expected.sum().backward()
    assert_close(result, expected)
    assert_same_state(model, reference)
