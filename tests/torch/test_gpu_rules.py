"""Which calls a converted layer takes on a GPU. A CPU's tensors pass for a GPU's here."""

import contextlib
import copy
from functools import partial

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import dnnl_lz.torch as lzt
from dnnl_lz.torch._layer import TOO_SMALL, UNREPLAYABLE, UNREPLAYED
from tests.torch.support import DEVICE, Block, forget_replays, random

SHAPE = (2, 8, 6, 6)
HALF = torch.bfloat16


@pytest.fixture(autouse=True)
def _as_on_hopper(default_sizes, monkeypatch):
    """A fused batch norm of SHAPE gains by a replay, and one of a single image is too small."""
    lzt.engine_for(DEVICE)
    if DEVICE.type == "cpu":
        monkeypatch.setattr(torch.Tensor, "is_cuda", True)
        monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    monkeypatch.setattr(lzt._product_modules, "_has_wgmma", lambda _: True)
    monkeypatch.setattr(lzt._batch_norm_modules, "FUSED_BATCH_NORM_BYTES", random(*SHAPE).nbytes)
    # Modules that are alike share replays, which other tests record under other rules.
    forget_replays()
    yield
    forget_replays()


def autocast(model):
    def run(source):
        with torch.autocast(DEVICE.type, HALF):
            if DEVICE.type == "cuda":
                return model(source)
            dtype = torch.get_autocast_dtype("cuda")
            torch.set_autocast_enabled("cuda", True), torch.set_autocast_dtype("cuda", HALF)
            try:
                return model(source)
            finally:
                torch.set_autocast_enabled("cuda", False), torch.set_autocast_dtype("cuda", dtype)

    return run


@contextlib.contextmanager
def deterministic():
    # cuBLAS would raise without a setting in the environment.
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def converted(*layers):
    return lzt.convert(nn.Sequential(*layers).to(DEVICE))


def fused():
    return converted(nn.BatchNorm2d(8), nn.ReLU())


def source(shape=SHAPE, dtype=torch.float32):
    return random(*shape, dtype=dtype).requires_grad_()


def is_ours(result):
    return result.grad_fn.name().startswith("DnnlLz")


def test_trains_below():
    trains_below, dense = lzt._module_replay.trains_below, random(4, 4)
    assert trains_below(dense, 65)
    assert not trains_below(dense, 64)
    assert not any(trains_below(own, 999) for own in (dense.to_sparse(), nn.Parameter(dense), None))
    with torch.no_grad():
        assert not trains_below(dense, 65)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize(
    "make", [partial(nn.LayerNorm, 6), lambda: nn.BatchNorm2d(8).eval(), partial(nn.Linear, 6, 8)]
)
def test_small_calls_are_taken_only_without_gradients(make, mode, launches):
    model = converted(make()).to(HALF)
    for step in (1, 2):
        for _ in range(2):
            assert not is_ours(model(source(dtype=HALF)))
        with mode():
            model(random(*SHAPE, dtype=HALF))
        assert len(launches) == step


def test_a_product_trains_only_under_autocast_and_if_it_is_replayed():
    model = converted(nn.Linear(6, 8))
    for _ in range(2):
        assert not is_ours(model(source()))
        assert is_ours(autocast(model)(source()))
    results = [autocast(model)(source()) for _ in range(3)]
    assert list(map(is_ours, results)) == [True, True, False]
    assert UNREPLAYED in lzt.report(model).left["0"]
    results.clear()
    assert is_ours(autocast(model)(source()))


def test_a_batch_norm_trains_only_if_fused_and_large_enough():
    model = fused()
    for _ in range(2):
        assert not is_ours(model(source((1, *SHAPE[1:]))))
        assert lzt.report(model).fallbacks["0"] == TOO_SMALL
        assert is_ours(model(source()))
        assert not is_ours(model[0](source()))


@contextlib.contextmanager
def changed(layer, name, value):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(vars(layer), name, value)
        yield


def saved_tensor_hooks():
    return torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda own: own)


@pytest.mark.parametrize(
    "obstacle",
    [
        lambda _: saved_tensor_hooks(),
        lambda _: deterministic(),
        lambda layer: changed(layer, "momentum", None),
        lambda layer: changed(layer, "_is_replica", True),
    ],
)
def test_a_fused_batch_norm_is_taken_again_once_it_can_be_replayed(obstacle):
    model = fused()
    for _ in range(2):
        with obstacle(model[0]):
            assert not any(is_ours(model(source())) for _ in range(2))
        assert lzt.report(model).fallbacks["0"] == UNREPLAYABLE
        assert is_ours(model(source()))


class Projection(Block):
    """Among saved-tensor hooks neither batch norm gets the ReLU."""

    def forward(self, x):
        y = self.bn1(x)
        y += self.downsample(x)
        return self.relu(y)


def test_hooks_that_kept_a_relu_from_its_batch_norm_do_not_end_fusion():
    model = lzt.convert(Projection(project=True).to(DEVICE))
    with saved_tensor_hooks():
        assert not is_ours(model(source()))
    assert is_ours(model(source()))
    model, same = fused(), source()
    with model[1].register_forward_hook(lambda *_: None):
        assert not is_ours(model(same))
    assert any(is_ours(model(same)) for _ in range(300))


CHECKPOINTED = {
    "autocast": (lambda: autocast(converted(nn.Linear(6, 8))), torch.float32),
    "fused": (fused, torch.float32),
    "16 bits": (lambda: converted(nn.Linear(6, 8)).to(HALF), HALF),
    "norm": (lambda: converted(nn.LayerNorm(6)), torch.float32),
    "evaluation": (lambda: fused().eval(), torch.float32),
}


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("name", CHECKPOINTED)
def test_pytorch_has_both_runs_of_a_checkpoint(name, reentrant, launches):
    make, dtype = CHECKPOINTED[name]
    model = make()
    for _ in range(2):
        for mode in (torch.enable_grad, torch.no_grad):
            with mode():
                model(source(dtype=dtype))
        assert launches
        launches.clear()
        checkpoint(model, source(dtype=dtype), use_reentrant=reentrant).sum().backward()
        assert not launches


@pytest.mark.parametrize("reentrant", [False, True])
def test_both_runs_of_a_checkpoint_choose_alike_under_no_grad(reentrant, launches):
    model = converted(nn.LayerNorm(6))

    def run(input):
        with torch.no_grad():
            scale = model(input)
        return input * scale

    checkpoint(run, source(), use_reentrant=reentrant).sum().backward()
    assert len(launches) == (0 if reentrant else 2)


@pytest.mark.filterwarnings("ignore:.*[dD]eterministic")
@pytest.mark.parametrize("make", [nn.Linear, lzt.Linear])
def test_a_product_repeats_its_bits_where_it_must(make):
    layer, same = make(6, 8, device=DEVICE), source()
    run = autocast(layer if make is lzt.Linear else lzt.convert(copy.deepcopy(layer)))
    run(same)
    with deterministic():
        results = [run(same) for _ in range(4)]
    checkpoint(lambda x: results.append(run(x)) or x * 2, same, use_reentrant=True).sum().backward()
    assert len(results) == 6
    assert all(torch.equal(own, results[0]) for own in results)
