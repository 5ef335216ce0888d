"""On a GPU, a program whose tensors come back to the same addresses replays a command list."""

import gc

import pytest

import dnnl_lz as lz
from tests.tools import require_module
from tests.torch.compile.support import assert_all_close, compiled, in_float64
from tests.torch.support import DEVICE, lzt, needs_cuda, nn, random, randomize, torch

pytestmark = [pytest.mark.differential, pytest.mark.quick, needs_cuda]
CALLS = 12


@pytest.fixture
def replays(monkeypatch):
    """For each call that could have replayed a list, whether it did."""
    runner = require_module("dnnl_lz.torch._compile.runners").StreamRunner
    found, list_of = [], runner._list_of

    def spy(*arguments):
        commands = list_of(*arguments)
        found.append(commands is not None)
        return commands

    monkeypatch.setattr(runner, "_list_of", spy)
    return found


def network():
    """The first product is deep enough to be split, which takes scratch memory."""
    return randomize(nn.Sequential(nn.Linear(4096, 16), nn.LayerNorm(16), nn.Linear(16, 16)))


@torch.no_grad()
def test_a_replay_sees_new_inputs_and_weights_without_waiting_for_the_last(replays):
    model, x = network(), random(8, 4096)
    run, inputs, results = compiled(model), random(CALLS, 8, 4096), random(CALLS, 8, 16)
    reference, busy = in_float64(model), torch.cuda.Event()
    for is_delayed in (False, True):
        replays.clear()
        if is_delayed:
            torch.cuda._sleep(2_000_000_000)
            busy.record()
        for n in range(CALLS):
            model[2].bias.fill_(n)
            results[n] = run(x.copy_(inputs[n]))
    assert not busy.query()
    assert all(replays[-CALLS // 2 :])
    for n in range(CALLS):
        reference[2].bias.fill_(n)
        assert_all_close(results[n], reference(inputs[n].double()))


def test_training_replays_both_passes(replays):
    model, x = network(), random(8, 4096)
    run, reference, inputs = compiled(model), in_float64(model), random(CALLS, 8, 4096)
    for n in range(CALLS):
        run(x.copy_(inputs[n])).square().mean().backward()
    assert all(replays[-4:])
    for n in range(CALLS):
        reference(inputs[n].double()).square().mean().backward()
    assert_all_close(*([p.grad for p in each.parameters()] for each in (model, reference)))


@torch.no_grad()
def test_profiles_and_cuda_graphs_get_the_launches_themselves(replays):
    model, x = network(), random(8, 4096)
    run, stream, graph = compiled(model), torch.cuda.Stream(DEVICE), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream(DEVICE))
    with torch.cuda.stream(stream):
        for _ in range(CALLS):
            run(x)
        assert replays[-1]
        replays.clear()
        with lz.Profiler(lzt.engine_for(DEVICE)):
            run(x)
    with torch.cuda.graph(graph, stream=stream):
        y = run(x)
    assert not replays
    x.copy_(random(8, 4096))
    graph.replay()
    assert_all_close(y, in_float64(model)(x.double()))


@torch.no_grad()
def test_a_list_outlives_its_program_until_it_has_run(replays):
    model, x = network(), random(8, 4096)
    run, result = compiled(model), random(8, 16)
    for _ in range(CALLS):
        run(x)
    torch.cuda._sleep(1_000_000_000)
    result.copy_(run(x))
    assert replays[-1]
    del run
    torch.compiler.reset()
    gc.collect()
    assert_all_close(result, in_float64(model)(x.double()))
