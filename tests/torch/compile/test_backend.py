"""What a caller of torch.compile can count on, whatever the model."""

import gc
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import dnnl_lz as lz
from tests.torch.compile.support import (
    assert_all_close,
    compare,
    compiled,
    in_float64,
    learning,
    left,
    primitives,
)
from tests.torch.support import (
    DEVICE,
    TOLERANCE,
    lzt,
    needs_cuda,
    nn,
    on_a_cpu,
    random,
    randomize,
    torch,
)

pytestmark = [pytest.mark.differential, pytest.mark.quick]
F = torch.nn.functional


@pytest.fixture(params=["own", "as_on_a_gpu"])
def either_runner(request):
    if request.param != "own":
        request.getfixturevalue(request.param)


def perceptron():
    return randomize(nn.Sequential(nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 16)))


def assert_current(run, model, x):
    assert_all_close(run(x), in_float64(model)(x.double()))


@torch.no_grad()
def test_a_model_becomes_one_program(either_runner):
    (graph,) = compare(perceptron(), random(4, 16)).graphs
    assert (graph.kind, graph.operators, graph.programs) == ("inference", 3, 1)
    assert graph.primitives == ("MatMul", "MatMul")


def test_training(either_runner):
    report = compare(perceptron(), learning(4, 16))
    assert [(graph.kind, graph.programs) for graph in report.graphs] == [
        ("forward", 1),
        ("backward", 1),
    ]


@torch.no_grad()
def test_earlier_outputs_stay_right_and_nothing_keeps_them(either_runner):
    model = perceptron()
    run, inputs = compiled(model), [random(4, 16) for _ in range(7)]
    outputs = [run(x) for x in inputs + inputs]
    assert_all_close(outputs, [in_float64(model)(x.double()) for x in inputs + inputs])
    watched = [weakref.ref(x.untyped_storage()) for x in inputs + outputs]
    del inputs, outputs
    assert not any(storage() for storage in watched)


@pytest.mark.parametrize("offset", [0, 1])
@torch.no_grad()
def test_scratch_memory_takes_no_allocation_of_its_own(as_on_a_gpu, offset):
    from dnnl_lz.torch._runtime import site_of

    x, run = random(offset + (1 << 20)).abs()[offset:], compiled(lambda x: x.sum())
    site = site_of(x.device)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(site, "_guests", {})
        patch.setattr(site, "allocator", lambda nbytes: pytest.fail("a launch allocated"))
        assert_all_close(run(x), x.double().sum())
    assert lz.Reduction(site.engine.target, (x.shape, "f32"), "sum").plan.scratch_bytes


CHANGES = {
    "in_place": lambda model: model[0].weight.mul_(2),
    "state_dict": lambda model: model.load_state_dict(perceptron().state_dict()),
    "new_data": lambda model: setattr(model[2].weight, "data", random(16, 16)),
    "new_parameter": lambda model: setattr(model[0], "bias", nn.Parameter(random(16))),
    "new_strides": lambda model: setattr(model[2].weight, "data", model[2].weight.data.t()),
    "unversioned": lambda model: model[0].weight.data.add_(1),
}


@pytest.mark.parametrize("freeze", [False, True], ids=["default", "frozen"])
@torch.no_grad()
def test_changed_weights(freeze):
    model, x = perceptron(), random(4, 16)
    run = compiled(model, options={"freeze": freeze})
    assert_current(run, model, x)
    for name, change in CHANGES.items():
        if not (freeze and name == "unversioned"):
            change(model)
            assert_current(run, model, x)


def test_a_fused_optimizer_reaches_the_frozen_models_that_it_trains():
    model, teacher, x = perceptron(), perceptron(), random(4, 16)
    optimizer = torch.optim.AdamW(model.parameters(), 0.1, fused=True)
    run = compiled(lambda layers: layers(x), options={"freeze": True})
    with lzt.compile_report() as report:
        for _ in range(2):
            with torch.no_grad():
                assert_all_close([run(model), run(teacher)], [model(x), teacher(x)])
            model(x).sum().backward()
            optimizer.step()
    assert len(report.graphs) == 3


def test_a_graph_checks_its_tensors_itself():
    """Some versions of Dynamo miss that a parameter has other data."""
    from dnnl_lz.torch._compile.compiled import Compiled

    trace = torch.fx.experimental.proxy_tensor.make_fx(lambda x: [x.relu()], tracing_mode="fake")
    x = random(8, 8)
    run = Compiled(trace(x), "inference")
    for other in (x, x.t(), x.half(), x[:2], x):
        assert torch.equal(*run([other]), other.relu())


def test_a_seed_on_another_device_keeps_the_graph_ours():
    """As in the backward pass of a GPU's attention with dropout."""
    from dnnl_lz.torch._compile.compiled import Compiled

    trace = torch.fx.experimental.proxy_tensor.make_fx(
        lambda x, seed: [x.relu(), seed.bernoulli()], tracing_mode="fake"
    )
    x, seed = random(8, 8), random()
    with lzt.compile_report() as report:
        result, _ = Compiled(trace(x, seed), "backward")([x, seed.to("meta")])
    assert torch.equal(result, x.relu())
    assert left(report) == {"bernoulli"}


@torch.no_grad()
def test_freezing_folds_a_batch_norm_and_keeps_no_parameter(either_runner):
    model = randomize(nn.Sequential(nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8), nn.ReLU())).eval()
    run, x = compiled(model, options={"freeze": True}), random(2, 8, 4, 4)
    assert primitives(compare(model, x, run=run)) == ["ConvolutionForward"]
    old = weakref.ref(model[0].weight.untyped_storage())
    model[0].weight.data = random(8, 8, 1, 1)
    gc.collect()
    assert old() is None
    assert_current(run, model, x)


def _statistics(norm):
    return norm.running_mean, norm.running_var


def _in_a_graph_break(norm, x):
    step = torch.compiler.disable(lambda: norm(x), recursive=False)
    torch.compile(lambda: step(), backend="eager")()


def _into_outputs(norm, x):
    outputs = tuple(x.new_empty(0) for _ in range(3))
    torch.native_batch_norm(x, None, None, *_statistics(norm), True, 0.5, 1e-5, out=outputs)


def _counted_by_hand(norm, x):
    norm.running_mean.data.add_(1)
    torch.autograd.graph.increment_version(norm.running_mean)


def _converted(norm, x):
    lzt.functional.batch_norm(x, *_statistics(norm), training=True)


def _synchronized(norm, x):
    from dnnl_lz.torch import _sync

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_sync, "_all_reduce", lambda values, group: values)
        _sync.normalize(x, [None, None, *_statistics(norm)], 0.5, 1e-5, None, False, None)


UPDATES = {
    "module": lambda norm, x: norm(x),
    "with_autograd": torch.enable_grad()(lambda norm, x: norm(x).sum().backward()),
    "inference_mode": torch.inference_mode()(lambda norm, x: norm(x)),
    "function": lambda norm, x: F.batch_norm(x, *_statistics(norm), training=True),
    "aliases": lambda norm, x: F.batch_norm(x, *(v.data for v in _statistics(norm)), training=True),
    "statistics_alone": lambda norm, x: torch.batch_norm_update_stats(x, *_statistics(norm), 0.5),
    "instance_norm": lambda norm, x: F.instance_norm(x, *_statistics(norm)),
    "graph_break": _in_a_graph_break,
    "compiled": lambda norm, x: compiled(norm)(x),
    "into_outputs": _into_outputs,
    "counted_by_hand": _counted_by_hand,
    "converted": _converted,
    "converted_and_compiled": lambda norm, x: compiled(_converted)(norm, x),
    "synchronized": _synchronized,
}


@torch.no_grad()
def test_a_frozen_batch_norm_follows_its_running_statistics():
    model = randomize(nn.Sequential(nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8, momentum=0.5))).eval()
    run, x = compiled(lambda x: model(x), options={"freeze": True}), random(2, 8, 4, 4)
    other = randomize(nn.BatchNorm2d(8))
    with lzt.compile_report() as report:
        before = run(x)
        other(x), model(x)
        assert torch.equal(run(x), before)
    assert len(report.graphs) == 1
    for name, update in UPDATES.items():
        update(model[1].train(), 3 * random(2, 8, 4, 4))
        model.eval()
        assert not torch.allclose(model(x), before), name
        assert_current(run, model, x)
        before = run(x)


@torch.no_grad()
def test_a_frozen_model_follows_a_converted_batch_norm():
    model = lzt.convert(randomize(nn.Sequential(nn.BatchNorm2d(8), nn.Tanh())))
    run, x = compiled(lambda x: model(x), options={"freeze": True}), random(2, 8, 4, 4)
    for _ in range(2):
        model.train()(3 * random(2, 8, 4, 4))
        expected = model.eval()(x)
        assert_all_close(run(x), expected)


@torch.no_grad()
def test_a_buffer_that_the_model_changes_is_not_frozen():
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.total = nn.Buffer(torch.zeros(16, device=DEVICE))

        def forward(self, x):
            return self.total.add_(x) * 2

    run, x = compiled(Counting(), options={"freeze": True}), random(16)
    with lzt.compile_report() as report:
        assert_all_close([run(x) for _ in range(3)], [2 * x, 4 * x, 6 * x])
    assert len(report.graphs) == 1


def test_shapes_change_within_one_trace_and_old_plans_go(monkeypatch):
    monkeypatch.setattr("dnnl_lz.torch._compile.compiled.MOST_PLANS", 2)

    def function(x):
        return x.reshape(-1, 2).relu() * x.shape[0]

    run = compiled(function, dynamic=True)
    first = compare(function, learning(4, 16), run=run).graphs
    with torch.compiler.set_stance("fail_on_recompile"):
        assert compare(function, learning(4, 16), run=run).graphs == first
        for rows in (5, 6):
            compare(function, learning(rows, 16), run=run)
        assert not set(compare(function, learning(4, 16), run=run).graphs) & set(first)


def test_outputs_have_eagers_strides_and_aliases():
    def function(x, y):
        z = x * 2
        y.add_(1)
        return z, z[:, 1:], z.flatten(2), x[0], z.clone(), y

    x, y = random(2, 8, 3, 3, channels_last=True), random(16)
    expected, results = function(x, y.clone()), compiled(function)(x, y)
    assert_all_close(results, expected)
    assert [z.stride() for z in results] == [z.stride() for z in expected]
    owners = [z.untyped_storage().data_ptr() for z in (*results, x, y)]
    assert [owners.index(owner) for owner in owners] == [0, 0, 0, 3, 4, 5, 3, 5]


@torch.no_grad()
def test_inputs_with_gaps_or_off_alignment(either_runner):
    model, values = perceptron(), random(200)
    run = compiled(model)
    for x in (values[:64].view(4, 16), values[1:65].view(4, 16), values.view(4, 50)[:, :16]):
        assert_current(run, model, x)


@on_a_cpu
def test_an_input_that_starts_at_an_odd_byte():
    x = torch.frombuffer(bytearray(257), dtype=torch.float32, offset=1).copy_(random(64))
    compare(lambda x: x.relu(), x)


def test_what_we_lack_stays_with_pytorch_and_is_reported():
    def function(x):
        y = (x * 2).sort(1).values.relu()
        return y + x.double().sqrt().float(), torch.empty(0, 3, device=DEVICE).sum(0)

    with torch.no_grad():
        report = compare(function, random(4, 16).abs(), stays={"sort", "_to_copy", "sqrt", "sum"})
    reasons = {left.operator: left.reason for left in report.left}
    assert reasons["aten.sort.default"] == "dnnl_lz lacks this operator"
    assert reasons["aten.sqrt.default"] == "torch.float64 is not supported"
    assert reasons["aten.sum.dim_IntList"] == "a tensor is empty"
    assert "1 x aten.sort.default, first at sort: dnnl_lz lacks this operator" in str(report)


def test_an_operator_with_an_effect_keeps_its_place():
    """As the recording of an event must, though it reads no tensor."""
    mark = torch.library.custom_op(
        "dnnl_lz_tests::mark", lambda: None, mutates_args=(), schema="() -> ()"
    )
    mark.register_fake(lambda: None)
    torch.fx.node.has_side_effect(torch.ops.dnnl_lz_tests.mark.default)

    def function(x):
        y = x.relu()
        mark()
        return y.relu()

    (graph,) = compare(function, random(4, 16), stays={"dnnl_lz_tests"}).graphs
    assert graph.programs == 2


def test_what_a_primitive_refuses_stays_too():
    def function(x):
        return x.relu().view([2] * 7).softmax(-1)

    report = compare(function, random(128), stays={"_softmax"})
    assert "7 axes" in report.left[0].reason
    assert report.graphs[0].operators == 1


def test_dropout_draws_its_masks_ahead_of_one_program():
    def function(x):
        return F.dropout(F.dropout(x * 2, 0.5), 0.25)

    x = learning(64, 64)
    with lzt.compile_report() as report:
        y = compiled(function)(x)
        y.sum().backward()
    assert left(report) == {"bernoulli"}
    assert [graph.programs for graph in report.graphs] == [1, 1]
    kept = y != 0
    assert abs(kept.float().mean() - 0.375) < 0.04
    assert_all_close([y, x.grad], [kept * x * 16 / 3, kept * 16 / 3])


@on_a_cpu
@pytest.mark.parametrize("index", [-1, 5])
def test_an_index_out_of_range_raises(index, either_runner):
    run, table = compiled(lambda rows, table: F.embedding(rows, table)), random(5, 16)
    with pytest.raises((IndexError, RuntimeError), match="an index is out of range in embedding"):
        run(torch.tensor([0, index]), table)
    assert torch.equal(run(torch.tensor([4, 0]), table), table[[4, 0]])


@needs_cuda
@pytest.mark.long
def test_an_index_out_of_range_is_an_assertion_on_a_gpu():
    script = (
        "import torch\n"
        f"table, rows = torch.ones(5, 4, device='{DEVICE}'), torch.tensor([5], device='{DEVICE}')\n"
        "torch.compile(lambda: table[rows], backend='dnnl_lz')().cpu()"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode and "device-side assert" in result.stderr


def test_a_tensor_without_memory_raises():
    run, x = compiled(lambda x: x.relu()), random(4, 16)
    run(x)
    x.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="has no memory"):
        run(x)


def test_threads_share_a_model(either_runner):
    model = perceptron().requires_grad_(False)
    run, inputs = compiled(model), [random(4, 16) for _ in range(200)]
    run(inputs[0])
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(run, inputs))
    assert_all_close(torch.stack(outputs), in_float64(model)(torch.stack(inputs).double()))


@torch.no_grad()
def test_the_precision_follows_pytorchs_switch(monkeypatch):
    from dnnl_lz._graph import ops

    asked, matmul = [], ops.matmul
    monkeypatch.setattr(ops, "matmul", lambda *x, math: asked.append(math) or matmul(*x))
    switch = (torch.backends.mkldnn if DEVICE.type == "cpu" else torch.backends.cuda).matmul
    run, x = compiled(perceptron()), random(4, 16)
    run(x)
    before, switch.fp32_precision = switch.fp32_precision, "tf32"
    try:
        run(x)
    finally:
        switch.fp32_precision = before
    assert (asked[0], asked[-1]) == (None, "tf32")


@on_a_cpu
@pytest.mark.long
def test_the_name_needs_no_import_and_a_forked_child_uses_pytorch():
    script = (
        "import os, sys, torch\n"
        "run, x = torch.compile(lambda x: x.relu(), backend='dnnl_lz'), torch.arange(-2.0, 2)\n"
        "assert run(x).tolist() == [0, 0, 0, 1] and 'dnnl_lz.torch._compile' in sys.modules\n"
        "if not os.fork():\n"
        "    os._exit(run(x).tolist() != [0, 0, 0, 1])\n"
        "assert os.wait()[1] == 0"
    )
    subprocess.run([sys.executable, "-c", script], check=True, timeout=300)


@pytest.mark.long
def test_autocast():
    model = randomize(nn.Sequential(nn.Linear(16, 16), nn.GELU(), nn.LayerNorm(16)))
    x, run = learning(4, 16), compiled(model)
    with torch.autocast(DEVICE.type, torch.bfloat16):
        assert run(x).dtype == model(x).dtype
    narrow = torch.autocast(DEVICE.type, torch.bfloat16)(run.forward)
    compare(model, x, run=narrow, tolerance=4 * TOLERANCE[torch.bfloat16])


@needs_cuda
@torch.no_grad()
def test_streams_and_cuda_graphs():
    model, x = perceptron(), random(4, 16)
    run, stream, graph = compiled(model), torch.cuda.Stream(DEVICE), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream(DEVICE))
    with torch.cuda.stream(stream):
        assert_current(run, model, x)
    with torch.cuda.graph(graph, stream=stream):
        y = run(x)
    x.copy_(random(4, 16))
    graph.replay()
    assert_current(lambda _: y, model, x)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "max-autotune"}, "has no modes"),
        ({"options": {"fuse": True}}, "only the option 'freeze'"),
        ({"options": {"freeze": "yes"}}, "freeze must be"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match=message):
        compiled(lambda x: x + 1, **options)(random(4))


def test_a_scatter_keeps_the_offset_that_as_strided_counts_from():
    def function(x, part):
        return torch.slice_scatter(x, part, 0, 0, 2).as_strided((3,), (1,), 4) + 1

    x, part = torch.arange(12.0, device=DEVICE)[3:], torch.tensor([50.0, 60.0], device=DEVICE)
    assert compiled(function)(x, part).tolist() == [61, 6, 7]
