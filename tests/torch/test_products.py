"""`linear` and `matmul` against PyTorch's in float64."""

import random as seeded
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import dnnl_lz as lz
from tests.torch.support import (
    DEVICE,
    TOLERANCE,
    assert_close,
    assert_same_second_derivatives,
    compare,
    lzt,
    needs_cuda,
    nn,
    random,
    torch,
)

pytestmark = pytest.mark.differential
linear, matmul = lzt.functional.linear, lzt.functional.matmul
PYTORCH = {linear: nn.functional.linear, matmul: torch.matmul}
TYPES = [torch.float32, torch.bfloat16, torch.float16]
LAYER = [(2, 7, 9), (6, 9), (6,)]


def layer(**options):
    return [random(*shape, **options) for shape in LAYER]


def check(function, launches, *inputs, gradient=None):
    launches.clear()
    result = compare(function, PYTORCH[function], *inputs, gradient=gradient)
    assert launches == ["MatMul"] * 3
    assert result.dtype == inputs[0].dtype
    assert result.is_contiguous()


def network(x, weight, bias, linear=linear, matmul=matmul):
    hidden = linear(x, weight, bias).tanh()
    return matmul(hidden, hidden[:1].mT)


def reference_network(*inputs):
    return network(*inputs, *PYTORCH.values())


def operators_in(function):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        function()
    return {event.name for event in profile.events()}


@pytest.fixture
def products(on_launch):
    """The primitives that run."""
    primitives = []
    on_launch.append(primitives.append)
    return primitives


@pytest.mark.quick
@pytest.mark.parametrize(
    "shapes",
    [
        [(9,), (9,)],
        [(9,), (9, 6)],
        [(7, 9), (9,)],
        [(7, 9), (9, 6)],
        [(9,), (2, 3, 9, 6)],
        [(2, 3, 7, 9), (9,)],
        [(2, 7, 9), (9, 6)],
        [(7, 9), (2, 9, 6)],
        [(2, 7, 9), (2, 9, 6)],
        [(1, 7, 9), (1, 9, 6)],
        [(2, 1, 7, 9), (3, 9, 6)],
        [(2, 1, 3, 1, 7, 9), (2, 3, 2, 9, 6)],
    ],
    ids=str,
)
def test_matmul(shapes, launches):
    check(matmul, launches, *(random(*shape) for shape in shapes))


@pytest.mark.quick
@pytest.mark.parametrize("batch", [(), (7,), (2, 7), (2, 1, 2, 2, 3)], ids=str)
@pytest.mark.parametrize("others", [[(6, 9), (6,)], [(6, 9)], [(9,)]], ids=str)
def test_linear(batch, others, launches):
    check(linear, launches, random(*batch, 9), *(random(*shape) for shape in others))


@pytest.mark.quick(1)
@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_several_tiles(dtype, launches):
    shapes = [(3, 70, 200), (136, 200), (136,)]
    check(linear, launches, *(random(*shape, dtype=dtype) for shape in shapes))


def scattered(rng, shape, dtype):
    """A tensor with its axes in any order, and some with gaps, an offset, or a stride of 0."""
    order = rng.sample(range(len(shape)), len(shape))
    tensor = random(*[2 * shape[axis] + 1 for axis in order], dtype=dtype)
    if rng.random() < 0.5:
        tensor = random(*[shape[axis] for axis in order], dtype=dtype)
    else:
        cuts = [[slice(shape[axis]), slice(1, None, 2), slice(1, 2)] for axis in order]
        tensor = tensor[tuple(rng.choices(own, (4, 2, 1))[0] for own in cuts)]
    return tensor.permute([order.index(axis) for axis in range(len(shape))]).expand(shape)


@pytest.mark.parametrize("seed", range(40))
def test_random_shapes_and_strides(seed, launches):
    rng = seeded.Random(seed)
    rows, depth, columns = rng.choices((1, 2, 5, 16, 33, 70), k=3)
    batch, dtype = rng.choices((1, 2, 3), k=rng.randrange(4)), rng.choice(TYPES)
    first, second = ([rng.choice((1, n, n)) for n in batch[rng.randrange(2) :]] for _ in range(2))
    for function, shapes in [
        (matmul, [(*first, rows, depth), (*second, depth, columns)]),
        (linear, [(*batch, rows, depth), (columns, depth), (columns,)]),
    ]:
        inputs = [scattered(rng, shape, dtype) for shape in shapes]
        gradient = scattered(rng, PYTORCH[function](*inputs).shape, dtype)
        check(function, launches, *inputs, gradient=gradient)


@pytest.mark.quick
@pytest.mark.parametrize("wanted", range(3))
def test_only_what_a_gradient_needs_is_kept_and_computed(wanted, launches):
    inputs, saved = layer(), []
    exact = [tensor.double().requires_grad_() for tensor in inputs]
    inputs[wanted].requires_grad_()
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        result = linear(*inputs)
    assert [tensor.shape for tensor in saved] == [[LAYER[1][::-1]], [LAYER[0]], []][wanted]
    result.relu_().sum().backward()
    nn.functional.linear(*exact).relu().sum().backward()
    assert_close(inputs[wanted].grad, exact[wanted].grad)
    assert len(launches) == 1 + len(saved)


def test_views_are_not_copied_and_no_product_is_kept_for_each_sample(products):
    x, weight = (tensor.requires_grad_() for tensor in layer()[:2])
    gradient = random(2, 7, 6)
    for product in (lambda: linear(x, weight), lambda: matmul(x, weight.T)):
        products.clear()
        x.grad = weight.grad = None
        names = operators_in(lambda product=product: product().backward(gradient))
        assert "aten::transpose" in names
        assert not names & {"aten::copy_", "aten::clone", "aten::sum", "aten::mm"}
        assert products[-1].outputs["dst"].shape == weight.shape


def test_new_rows_compile_nothing(products):
    weight, bias = (tensor.requires_grad_() for tensor in layer()[1:])

    def step(rows):
        linear(random(rows, 9).requires_grad_(), weight, bias).backward(random(rows, 6))

    step(601)
    step(601)
    assert products[:3] == products[3:]
    with lz.Profiler(lzt.engine_for(DEVICE)) as profile:
        step(603)
    kinds = [span.kind for span in profile.spans]
    assert kinds.count("create") == 3
    assert not {"build", "disk hit"} & set(kinds)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("function", "make"),
    [
        (matmul, lambda: [random(0, 9), random(9, 6)]),
        (matmul, lambda: [random(7, 9), random(0, 9, 6)]),
        (linear, lambda: [random(7, 0), random(6, 0), random(6)]),
        (linear, lambda: [random(7, 9), random(0, 9), random(0)]),
        (linear, lambda: [random(7, 9), random(6, 9), random(7, 1)]),
        (linear, lambda: layer(dtype=torch.float64)),
        (matmul, lambda: [random(7, 9) * 1j, random(9) * 1j]),
        (matmul, lambda: [torch.arange(6).view(2, 3), torch.arange(3)]),
        (matmul, lambda: [random(7, 9).to_sparse(), random(9, 6)]),
        (matmul, lambda: [random(7, 9), torch._neg_view(random(9, 6))]),
        (matmul, lambda: [random(7, 9), random(2, 1, 1, 1, 1, 9, 6)]),
        (linear, lambda: [random(2, 1, 1, 1, 1, 7, 9), random(6, 9)]),
    ],
)
def test_pytorch_runs_the_rest(function, make, launches):
    inputs = make()
    torch.testing.assert_close(function(*inputs), PYTORCH[function](*inputs), rtol=0, atol=0)
    assert not launches


def test_out():
    x, weight, _ = layer()
    out = random(2, 7, 6)
    assert matmul(x, weight.T, out=out) is out
    assert_close(out, x.double() @ weight.double().T)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("function", "make"),
    [
        (matmul, lambda: [random(7, 9), random(8, 6)]),
        (matmul, lambda: [random(7, 9), random(8)]),
        (matmul, lambda: [random(2, 7, 9), random(3, 9, 6)]),
        (matmul, lambda: [random(), random(9)]),
        (matmul, lambda: [random(9), random()]),
        (matmul, lambda: [random(7, 9), random(9, 6).half()]),
        (matmul, lambda: [random(7, 9), None]),
        (matmul, lambda: [2.0, random(9)]),
        (linear, lambda: [random(7, 9), random(9, 6)]),
        (linear, lambda: [random(7, 9), random(1, 6, 9)]),
        (linear, lambda: [random(7, 9), random(6, 9), random(5)]),
        (linear, lambda: [random(7, 9), random(9), random(9)]),
        (linear, lambda: [random(7, 9), random(6, 9), random(6).half()]),
        (linear, lambda: [random(7, 9), random(6, 9), 1.0]),
    ],
)
def test_errors_are_pytorchs(function, make):
    with pytest.raises((RuntimeError, TypeError)) as expected:
        PYTORCH[function](*make())
    with pytest.raises(expected.type, match=re.escape(str(expected.value))):
        function(*make())


@pytest.mark.quick
@pytest.mark.parametrize(
    "change",
    [torch.Tensor.half, torch.Tensor.double, lambda t: t[:2], lambda t: t[:0], lambda t: t[0]],
)
def test_a_weight_that_changes_before_the_backward_pass_is_refused(change):
    x, weight, _ = layer()
    weight = weight.T
    result = matmul(x.requires_grad_(), weight)
    weight.data = change(weight)
    with pytest.raises(RuntimeError, match="after the forward pass"):
        result.sum().backward()


def test_a_weight_without_storage_is_refused():
    x, weight, _ = layer()
    result = linear(x.requires_grad_(), weight)
    weight.untyped_storage().resize_(0)
    for use in (lambda: linear(x, weight), result.sum().backward):
        with pytest.raises(ValueError, match="no memory"):
            use()


def test_autocast(launches):
    found = []
    inputs = layer()
    for function in (linear, nn.functional.linear):
        leaves = [tensor.clone().requires_grad_() for tensor in inputs]
        with torch.autocast(DEVICE.type, torch.bfloat16):
            result = function(leaves[0].half(), *leaves[1:])
        found.append([result, *torch.autograd.grad(result.square().sum(), leaves)])
    for ours, theirs in zip(*found, strict=True):
        assert ours.dtype == theirs.dtype
        assert_close(ours, theirs, TOLERANCE[torch.bfloat16])
    assert launches == ["MatMul"] * 3


@pytest.fixture
def maths(monkeypatch):
    """The `math` of each product that runs. PyTorch's switches are put back afterwards."""
    seen, plan, backends = [], lzt._matmul._plan, torch.backends

    def record(math, *rest):
        seen.append(math)
        return plan(math, *rest)

    monkeypatch.setattr(lzt._matmul, "_plan", record)
    monkeypatch.setattr(lzt._replay, "call", lambda function, arguments: function(*arguments))
    switches = [backends, backends.cuda.matmul, backends.mkldnn.matmul]
    before = [switch.fp32_precision for switch in switches]
    yield seen
    torch.set_float32_matmul_precision("highest")
    for switch, value in zip(switches, before, strict=True):
        switch.fp32_precision = value
    backends.mkldnn.enabled = True


def setter(owner, name, value):
    return lambda: setattr(owner, name, value)


@pytest.mark.quick
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("switch", "on_cpu", "on_cuda"),
    [
        (lambda: torch.set_float32_matmul_precision("highest"), None, None),
        (lambda: torch.set_float32_matmul_precision("high"), "tf32", "tf32"),
        (lambda: torch.set_float32_matmul_precision("medium"), "bf16", "tf32"),
        (setter(torch.backends.cuda.matmul, "allow_tf32", True), None, "tf32"),
        (setter(torch.backends.cuda.matmul, "fp32_precision", "tf32"), None, "tf32"),
        (setter(torch.backends.mkldnn.matmul, "fp32_precision", "bf16"), "bf16", None),
        (setter(torch.backends, "fp32_precision", "tf32"), "tf32", "tf32"),
    ],
)
def test_each_pass_reads_pytorchs_switches(switch, on_cpu, on_cuda, maths, monkeypatch):
    inputs = [tensor.requires_grad_() for tensor in layer()]
    exact = nn.functional.linear(*(tensor.double() for tensor in inputs))
    result = linear(*inputs)
    switch()
    result.sum().backward()
    assert_close(result, exact)
    assert_close(linear(*inputs), exact, TOLERANCE[torch.bfloat16])
    assert maths == [None, *[on_cpu if DEVICE.type == "cpu" else on_cuda] * 3]
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    assert lzt._products.math_for(inputs[0], "matmul") == on_cuda
    assert lzt._products.math_for(inputs[0].half(), "matmul") is None


def test_the_switches_of_mkldnn_itself(maths, monkeypatch):
    tensor = torch.ones(1)
    torch.set_float32_matmul_precision("medium")
    torch.backends.mkldnn.enabled = False
    assert lzt._products.math_for(tensor, "matmul") is None
    monkeypatch.setattr(torch.Tensor, "is_xpu", True)
    for allowed, math in [(False, None), (True, "tf32")]:
        monkeypatch.setattr(torch._C, "_get_onednn_allow_tf32", lambda allowed=allowed: allowed)
        assert lzt._products.math_for(tensor, "matmul") == math


def test_the_switch_reaches_the_primitive(maths, monkeypatch):
    given = []

    def plan(*descs, math, **options):
        given.append(math)
        return lz.MatMul(*descs, math=math, **options)

    monkeypatch.setattr(lzt._matmul, "MatMul", plan)
    x, weight = random(11, 9), random(6, 9)
    for precision in ("high", "highest", "high"):
        torch.set_float32_matmul_precision(precision)
        linear(x, weight)
    assert given == ["tf32", None]


def test_second_derivatives():
    inputs, found = layer(), []
    for function, dtype in ((network, torch.float32), (reference_network, torch.float64)):
        leaves = [tensor.to(dtype, copy=True).requires_grad_() for tensor in inputs]
        first = torch.autograd.grad(function(*leaves).sin().sum(), leaves, create_graph=True)
        found.append(torch.autograd.grad(sum(own.square().sum() for own in first), leaves))
    for ours, theirs in zip(*found, strict=True):
        assert_close(ours, theirs, 1e-4)
    assert_same_second_derivatives(lambda x: matmul(x, x), lambda x: x @ x, random(6, 6))


class Passing(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return function(*args, **kwargs or {})


def test_checkpoints_and_hooks(launches):
    def with_a_mode(*inputs):
        with Passing():
            return checkpoint(network, *inputs, use_reentrant=False)

    def with_hooks(*inputs):
        with torch.autograd.graph.saved_tensors_hooks(lambda t: t.mT.contiguous(), lambda t: t.mT):
            return network(*inputs)

    for function in (
        lambda *inputs: checkpoint(network, *inputs, use_reentrant=False),
        lambda *inputs: checkpoint(network, *inputs, use_reentrant=True),
        with_a_mode,
        with_hooks,
    ):
        launches.clear()
        compare(function, reference_network, *layer())
        assert len(launches) >= 6


def test_transforms_get_pytorchs_operators():
    inputs = layer()
    exact, jacobian = [tensor.double() for tensor in inputs], torch.autograd.functional.jacobian
    expected = jacobian(reference_network, tuple(exact))
    for found in (
        jacobian(network, tuple(inputs), vectorize=True),
        torch.func.jacrev(network, (0, 1, 2))(*inputs),
        torch.func.jacfwd(network, (0, 1, 2))(*inputs),
    ):
        for ours, theirs in zip(found, expected, strict=True):
            assert_close(ours, theirs)
    assert_close(torch.vmap(linear, (0, None, None))(*inputs), nn.functional.linear(*exact))
    forward_ad = torch.autograd.forward_ad
    with forward_ad.dual_level():
        dual = linear(inputs[0], forward_ad.make_dual(inputs[1], inputs[1]))
        assert_close(forward_ad.unpack_dual(dual).tangent, exact[0] @ exact[1].T)


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.long)])
def test_compile_makes_one_graph_for_any_batch(backend, launches):
    torch.compiler.reset()
    compiled = torch.compile(network, backend=backend, fullgraph=True, dynamic=True)
    for batch, stance in [((2, 7), "default"), ((3, 5), "fail_on_recompile")]:
        launches.clear()
        with torch.compiler.set_stance(stance):
            compare(compiled, reference_network, random(*batch, 9), *layer()[1:])
        assert launches == ["MatMul"] * 6


@pytest.mark.long
def test_compile_with_autocast_vectors_and_frozen_weights(launches):
    def function(x, weight, vector):
        with torch.autocast(DEVICE.type, torch.bfloat16):
            return matmul(vector, linear(x, weight))

    torch.compiler.reset()
    x, weight, vector = layer()[0].requires_grad_(), random(6, 9), random(7)
    compiled = torch.compile(function, backend="aot_eager", fullgraph=True)
    results = [run(x, weight, vector) for run in (compiled, function)]
    assert results[0].dtype == torch.bfloat16
    assert torch.equal(*results)
    assert torch.equal(*(torch.autograd.grad(result.sum(), x)[0] for result in results))
    assert launches == ["MatMul"] * 8


def test_the_operator_describes_its_outputs():
    x, weight, bias = (tensor.requires_grad_() for tensor in layer())
    tests = ("test_schema", "test_autograd_registration", "test_faketensor")
    for arguments in [(x, weight, bias, True), (x[0, 0], x.mT, None, False)]:
        torch.library.opcheck(torch.ops.dnnl_lz.matmul.default, arguments, test_utils=tests)


def test_threads_share_products():
    _, weight, bias = layer()
    sources = [random(2, 7 + n % 3, 9) for n in range(16)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda x: compare(linear, PYTORCH[linear], x, weight, bias), sources))


@needs_cuda
def test_cuda_graphs_capture_them():
    inputs, graph = [tensor.requires_grad_() for tensor in layer()], torch.cuda.CUDAGraph()
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        torch.autograd.grad(network(*inputs).sum(), inputs)
    with torch.cuda.graph(graph):
        found = torch.autograd.grad(network(*inputs).sum(), inputs)
    inputs[0].detach().copy_(layer()[0])
    graph.replay()
    exact = [tensor.detach().double().requires_grad_() for tensor in inputs]
    expected = torch.autograd.grad(reference_network(*exact).sum(), exact)
    for ours, theirs in zip(found, expected, strict=True):
        assert_close(ours, theirs)
