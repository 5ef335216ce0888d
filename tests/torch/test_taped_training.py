"""The compiled path of training, which a module's later calls with the same shapes take."""

import copy
import gc
import weakref
from functools import partial

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import dnnl_lz.torch as lzt
from tests.tools import require_module
from tests.torch.support import (
    DEVICE,
    TOLERANCE,
    Block,
    assert_close,
    assert_same_second_derivatives,
    assert_same_state,
    compare,
    forget_replays,
    needs_cuda,
    pair,
    random,
)

SHAPE = (2, 8, 6, 6)
HALF = torch.bfloat16
LOOSE = 3 * TOLERANCE[HALF]
LAYERS = [
    nn.Sequential(nn.BatchNorm2d(8), nn.ReLU()),
    nn.LayerNorm(6),
    nn.BatchNorm2d(8, affine=False),
    nn.BatchNorm2d(8).eval(),
    nn.BatchNorm2d(8, track_running_stats=False),
    nn.GroupNorm(2, 8),
    nn.RMSNorm(6),
    nn.MaxPool2d(3, 2, 1),
    nn.GELU(),
    nn.Softmax(1),
]
PRODUCTS = {
    "linear": (lambda: nn.Linear(16, 8), (2, 3, 16)),
    "convolution": (lambda: nn.Conv2d(8, 16, 3, 2, 1), SHAPE),
    "vector": (lambda: nn.Linear(16, 8), (16,)),
    "gpt2": (lambda: require_module("transformers.pytorch_utils").Conv1D(8, 16), (1, 3, 16)),
    "depthwise": (lambda: nn.Conv1d(8, 8, 3, groups=8, bias=False), (2, 8, 9)),
}


def forbid_python(monkeypatch):
    monkeypatch.setattr(lzt._runtime.Site, "run", lambda *_: pytest.fail("it was planned"))
    monkeypatch.setattr(lzt._obstacles, "obstacle", lambda *_: pytest.fail("it was checked"))
    monkeypatch.setattr(lzt._replay, "call", lambda *_: pytest.fail("a pass took Python"))


def warm(model, reference, make=lambda: random(*SHAPE), check=compare):
    """The first call is taped, and then the backward pass of the second."""
    for _ in range(2):
        check(model, reference, make())
    return model, reference


@pytest.mark.quick(3)
@pytest.mark.parametrize("layer", LAYERS, ids=lambda layer: type(layer).__name__)
def test_later_steps_take_no_python_and_see_new_values(layer, monkeypatch):
    model, reference = warm(*pair(copy.deepcopy(layer), force=True))
    forbid_python(monkeypatch)
    for own, other in zip(model.parameters(), reference.parameters(), strict=True):
        other.data.copy_(own.data.add_(0.5))
    result = compare(model, reference, random(*SHAPE))
    assert result.grad_fn.name().startswith("DnnlLz")
    for gradient in (
        random(*result.shape, channels_last=True),
        random(*result.shape[1:]).expand(result.shape),
    ):
        compare(model, reference, random(*SHAPE), gradient=gradient)


class Reference(nn.BatchNorm2d):
    def forward(self, input, addend=0):
        return (super().forward(input) + addend).relu()


@pytest.mark.parametrize("name", ["BatchNormNd", "BatchNormReLU", "BatchNormAddReLU"])
def test_the_packages_own_batch_norms_are_replayed(name, monkeypatch):
    model = getattr(lzt, name)(8, device=DEVICE)
    reference = (nn.BatchNorm2d if name == "BatchNormNd" else Reference)(8).to(DEVICE).double()
    for step in range(4):
        if step == 2:
            forbid_python(monkeypatch)
        compare(model, reference, *(random(*SHAPE) for _ in range(1 + ("Add" in name))))
    monkeypatch.undo()
    model.momentum = reference.momentum = 0.5
    compare(model, reference, *(random(*SHAPE) for _ in range(1 + ("Add" in name))))


def test_a_users_subclass_is_not_replayed():
    layer = type("Mine", (lzt.BatchNormNd,), {})(8, device=DEVICE)
    assert not any(is_taped(layer(random(*SHAPE))) for _ in range(2))


def test_a_block_with_an_addend_keeps_its_statistics():
    model, reference = warm(*pair(Block(project=True)))
    for _ in range(2):
        compare(model, reference, random(*SHAPE))
        with torch.no_grad():
            source = random(*SHAPE)
            assert_close(model(source), reference(source.double()))
        assert_same_state(model, reference)


@pytest.mark.parametrize(
    "change",
    [
        lambda layer: setattr(layer, "momentum", 0.5),
        lambda layer: setattr(layer, "momentum", None),
        lambda layer: layer.weight.requires_grad_(False),
        lambda layer: layer.eval(),
    ],
)
def test_a_change_between_steps_is_noticed(change):
    model, reference = warm(*pair(nn.BatchNorm2d(8)))
    change(model), change(reference)
    for _ in range(3):
        compare(model, reference, random(*SHAPE))


def test_statistics_with_gaps_are_still_updated():
    model, reference = warm(*pair(nn.BatchNorm2d(8)))
    model.running_var = model.running_var.repeat_interleave(2)[::2]
    for _ in range(3):
        compare(model, reference, random(*SHAPE))


def test_what_else_autograd_can_do_still_works():
    model, reference = warm(*pair(nn.LayerNorm(6), force=True))
    assert_same_second_derivatives(model, reference, random(*SHAPE))
    compare(partial(checkpoint, model, use_reentrant=False), reference, random(*SHAPE))
    source, gradients = random(*SHAPE).requires_grad_(), random(3, *SHAPE)
    results = model(source), reference(source.double())
    pull_back = partial(torch.autograd.grad, inputs=source, retain_graph=True)
    assert_close(*(pull_back(y, grad_outputs=gradients, is_grads_batched=True)[0] for y in results))
    with torch.no_grad():
        model.weight.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        results[0].sum().backward()


def test_a_saved_tensor_that_loses_its_memory_is_refused():
    model, _ = warm(*pair(nn.LayerNorm(6), force=True))
    result = model(random(*SHAPE).requires_grad_())
    model.weight.untyped_storage().resize_(4)
    with pytest.raises(ValueError, match="has no memory"):
        result.backward(random(*SHAPE))


def product(name="linear"):
    """With weights that the narrow type holds. A CPU's `convert` would not use the kernels."""
    make, shape = PRODUCTS[name]
    model, reference = pair(make().to(HALF).float())
    model._is_selective = False
    return model, reference, lambda: random(*shape, dtype=HALF).float()


def autocast(model):
    return torch.autocast(DEVICE.type, HALF)(model)


def compare_in_autocast(model, reference, source):
    ours, theirs = source.detach().requires_grad_(), source.detach().double().requires_grad_()
    result, expected = autocast(model)(ours), reference(theirs)
    assert result.dtype == HALF
    gradient = random(*result.shape, dtype=HALF)
    result.backward(gradient), expected.backward(gradient.double())
    assert_close(result, expected, LOOSE)
    assert_close(ours.grad, theirs.grad, LOOSE)
    # Sums of exact products, which are never rounded to the narrow type.
    assert_same_state(model, reference)


@pytest.mark.quick(2)
@pytest.mark.parametrize("dtype", [torch.float32, HALF], ids=str)
@pytest.mark.parametrize("name", PRODUCTS)
def test_a_product_under_autocast_is_one_node(name, dtype, monkeypatch):
    model, reference, make = product(name)
    warm(model, reference, lambda: make().to(dtype), compare_in_autocast)
    forbid_python(monkeypatch)
    for own, other in zip(model.parameters(), reference.parameters(), strict=True):
        other.data.copy_(own.data.mul_(2))
    compare_in_autocast(model, reference, make().to(dtype))


@pytest.mark.parametrize("name", ["linear", "convolution"])
def test_second_derivatives_get_past_the_casts(name):
    model, reference, make = product(name)
    for _ in range(2):
        source, found = make(), []
        for run, layer, x in (
            (autocast(model), model, source),
            (reference,) * 2 + (source.double(),),
        ):
            inputs = x.requires_grad_(), *layer.parameters()
            first = torch.autograd.grad(run(x).sin().sum(), inputs, create_graph=True)
            found.append(torch.autograd.grad(sum(own.square().sum() for own in first), inputs))
        for own, other in zip(*found, strict=True):
            assert_close(own, other, 2 * LOOSE)


def test_gradients_that_are_not_asked_for_are_skipped_and_not_forgotten(launches):
    model, reference, make = product()
    warm(model, reference, make, compare_in_autocast)
    for _ in range(2):
        source = make().requires_grad_()
        result = autocast(model)(source)
        launches.clear()
        torch.autograd.grad(result.sum(), source)
        assert launches.count("MatMul") == 1
        compare_in_autocast(model, reference, make())


def test_a_weight_may_change_before_the_backward_pass_as_under_pytorchs_autocast():
    model, reference, make = product()
    warm(model, reference, make, compare_in_autocast)
    source = make().requires_grad_()
    result = autocast(model)(source)
    with torch.no_grad():
        model.weight.zero_()
    result.sum().backward()
    assert_close(source.grad, reference.weight.sum(0).expand(source.shape))


@pytest.mark.parametrize(
    "view", [lambda x: x[:, 0], lambda x: x[:1].expand(x.shape), lambda x: x.transpose(0, 1)]
)
def test_an_input_may_have_any_strides(view):
    model, reference, make = product()
    for _ in range(3):
        compare_in_autocast(model, reference, view(make()))


def test_an_overflow_of_float16_shows_for_a_gradient_scaler():
    model, _, make = product()
    for _ in range(3):
        source = make().half().requires_grad_()
        result = torch.autocast(DEVICE.type, torch.float16)(model)(source)
        result.backward(model.weight[:, 0].sign().half().expand(result.shape) * 65000)
        assert source.grad.isinf().any()


def is_taped(result):
    return hasattr(result.grad_fn, "tape")


def test_a_loop_does_not_tape_a_copy_of_the_weight_for_every_step():
    model, reference, make = product()
    warm(model, reference, make, compare_in_autocast)
    for _ in range(2):
        results = [autocast(model)(make().requires_grad_()) for _ in range(4)]
        assert list(map(is_taped, results)) == [True, True, False, False]
        sum(results).sum().backward()


def test_layers_that_are_alike_each_have_their_copy():
    model, _, make = product()
    layers = [autocast(copy.deepcopy(model)) for _ in range(4)]
    for _ in range(2):
        results = [layer(make().requires_grad_()) for layer in layers]
    assert all(map(is_taped, results))


def test_shapes_that_keep_changing_are_seldom_taped():
    layer = lzt.Tanh()
    sources = [random(n).requires_grad_() for n in range(1, 7)]
    assert [(layer(x), is_taped(layer(x)))[1] for x in sources] == [True] * 4 + [False] * 2
    assert is_taped([layer(sources[-1]) for _ in range(256)][-1])


def test_no_tensor_is_kept_alive():
    # Else an earlier test's replays would stand in for those that these calls record.
    forget_replays()
    model, _, make = product()

    def step(layer):
        source = make().requires_grad_()
        result = autocast(layer)(source)
        gradient = torch.ones_like(result)
        tensors = source, result, gradient, *result.grad_fn.saved_tensors
        result.backward(gradient)
        return [weakref.ref(own.untyped_storage()) for own in tensors]

    watched = [own for _ in range(3) for own in step(model)]
    gc.collect()
    assert all(own() is None for own in watched)
    watched = [weakref.ref(own) for own in (model, model.weight, model.weight.grad)]
    del model
    gc.collect()
    assert all(own() is None for own in watched)


@needs_cuda
def test_a_cuda_graph_can_hold_both_passes():
    model, reference, make = product()
    warm(model, reference, make, compare_in_autocast)
    source, graph = make(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        torch.cuda.synchronize()
        for _ in range(2):
            autocast(model)(source).sum().backward()
    model.zero_grad(), reference.zero_grad()
    with torch.cuda.graph(graph, stream=stream):
        autocast(model)(source).sum().backward()
    source.copy_(make())
    graph.replay()
    reference(source.double()).sum().backward()
    assert_same_state(model, reference)


@needs_cuda
@pytest.mark.usefixtures("default_sizes")
def test_a_gpu_takes_small_training_calls_only_if_they_are_taped(launches, monkeypatch):
    monkeypatch.setattr(lzt._product_modules, "_has_wgmma", lambda _: True)
    monkeypatch.setattr(lzt._batch_norm_modules, "FUSED_BATCH_NORM_BYTES", 0)
    model, _ = pair(nn.Sequential(nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8), nn.ReLU()))
    for _ in range(3):
        launches.clear()
        autocast(model)(random(*SHAPE)).sum().backward()
        assert {"ConvolutionBackwardWeights", "BatchNormBackward"} <= set(launches)
    launches.clear()
    checkpoint(autocast(model), random(*SHAPE), use_reentrant=False).sum().backward()
    assert not launches
    assert "replayed" in lzt.report(model).left["0"]
    model.bfloat16()(random(*SHAPE, dtype=HALF)).sum().backward()
    assert not launches
