"""Converted layers hand small inputs to PyTorch, which most other tests switch off."""

import copy
import warnings
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import dnnl_lz.torch as lzt
from tests.torch.support import DEVICE, Block, compare, on_a_cpu, pair, random, saved_and_loaded
from tests.ze.support import run_python

pytestmark = pytest.mark.usefixtures("default_sizes")
SHAPE = (2, 8, 6, 6)


@pytest.mark.parametrize(
    "wrap",
    [
        saved_and_loaded,
        lambda model: partial(checkpoint, model, use_reentrant=False),
        lambda model: partial(checkpoint, model, use_reentrant=True),
    ],
)
def test_fused_blocks_train_as_pytorchs(wrap, launches):
    model, reference = pair(nn.Sequential(Block(project=True), Block(), nn.MaxPool2d(2)))
    assert lzt.report(model).fused
    compare(wrap(model), reference, random(*SHAPE))
    assert not launches


@on_a_cpu
def test_both_runs_of_a_reentrant_checkpoint_go_by_the_sizes_for_gradients(monkeypatch, launches):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(lzt._product_modules, "_outruns_mkl", lambda: True)
    model = lzt.convert(nn.Sequential(nn.Linear(256, 256), nn.RMSNorm(256)))
    for rows, runs in ((128, []), (512, ["MatMul", "LayerNormForward"] * 2)):
        source = random(rows, 256).requires_grad_()
        checkpoint(model, source, use_reentrant=True).sum().backward()
        assert launches[:4] == runs


@on_a_cpu
@pytest.mark.parametrize(("threads", "images", "runs"), [(2, 1, 1), (16, 7, 0), (16, 8, 1)])
def test_more_threads_need_a_larger_input(monkeypatch, launches, threads, images, runs):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    lzt.convert(nn.Sequential(nn.MaxPool2d(2)))(random(images, 16, 64, 64))
    assert len(launches) == runs


def test_fusion_rests_while_pytorch_runs_all_of_a_blocks_norms(monkeypatch, launches):
    model, reference = pair(Block())
    fusers, fuser = [], lzt._fusion.Fuser
    monkeypatch.setattr(lzt._fusion, "Fuser", lambda: fusers.append(None) or fuser())
    for images in (2, 2, 3, 2, 3):
        compare(model, reference, random(images, *SHAPE[1:]))
    assert (len(fusers), launches) == (2, [])
    compare(lzt.convert(model, force=True), reference, random(3, *SHAPE[1:]))
    assert launches.count("BatchNormForward") == 2
    assert "EltwiseForward" not in launches


@pytest.mark.parametrize("name", ["bn1", "bn2"])
@pytest.mark.parametrize("undo", [lzt.restore, lambda layer: setattr(layer, "qconfig", object())])
def test_a_norm_may_get_its_class_back_while_fusion_rests(undo, name):
    model, reference = pair(Block())
    compare(model, reference, random(*SHAPE))
    undo(getattr(model, name))
    assert type(getattr(model, name)) is nn.BatchNorm2d
    compare(model, reference, random(*SHAPE))


def test_the_tracer_is_not_warned_of_a_resting_fuser():
    model, source = lzt.convert(Block().to(DEVICE).eval()), random(*SHAPE)
    expected = model(source)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.simplefilter("error", torch.jit.TracerWarning)
        assert torch.equal(torch.jit.trace(model, source, check_trace=False)(source), expected)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(
    "options", [{}, {"momentum": None}, {"affine": False, "track_running_stats": False}], ids=str
)
def test_a_small_batch_norm_is_exactly_pytorchs(options, training):
    reference = nn.BatchNorm2d(8, **options, device=DEVICE).train(training)
    model = lzt.convert(copy.deepcopy(reference))
    for _ in range(3):
        source = random(*SHAPE)
        assert torch.equal(model(source), reference(source))
    torch.testing.assert_close(model.state_dict(), reference.state_dict(), rtol=0, atol=0)
    with pytest.raises(ValueError, match="expected 4D input"):
        model(source[0])


def test_a_patch_of_batch_norm_is_noticed_after_a_small_call(monkeypatch):
    layer, source = lzt.convert(nn.BatchNorm2d(8, device=DEVICE)), random(*SHAPE)
    layer(source)
    monkeypatch.setattr(nn.BatchNorm2d, "forward", lambda _, x: x + 1)
    assert torch.equal(layer(source), source + 1)


def test_an_output_size_may_be_an_array():
    layer, source = nn.AdaptiveAvgPool2d(np.array([2, 2])), random(*SHAPE)
    assert torch.equal(lzt.convert(copy.deepcopy(layer))(source), layer(source))


def test_tracers_see_no_test_of_an_addend():
    source, addend, ones = random(*SHAPE), random(*SHAPE), torch.ones(8, device=DEVICE)

    def add(input):
        return lzt.functional.batch_norm_add_relu(input, addend, ones, ones)

    expected = (nn.functional.batch_norm(source, ones, ones) + addend).relu()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.simplefilter("error", torch.jit.TracerWarning)
        # The check would be a first run, after which a GPU's fuser may round otherwise.
        assert torch.equal(torch.jit.trace(add, source, check_trace=False)(source), expected)
    assert torch.equal(torch.fx.symbolic_trace(add)(source), expected)


@on_a_cpu
@pytest.mark.long
def test_bound_openmp_threads_leave_the_kernels_all_cores():
    script = """
    import os, torch, dnnl_lz.torch
    torch.ones(1 << 20).sum()
    print(dnnl_lz.torch.engine_for("cpu").target.compute_units, len(os.sched_getaffinity(0)))
    """
    units = lzt.engine_for("cpu").target.compute_units
    assert run_python(script, OMP_PROC_BIND="true", OMP_PLACES="threads").stdout == f"{units} 1\n"
