"""ONNX's own tests of its operators: each case passes, or is refused as unsupported."""

import functools
import importlib
import pkgutil
import re
import warnings
from pathlib import Path

import numpy as np
import pytest

import dnnl_lz as lz
from tests.onnx.support import onnx, runtime_outputs

GENERATORS = importlib.import_module("onnx.backend.test.case.node")
# Importing one of these modules makes its cases, and all of them take ten seconds.
MODULES = [module.name for module in pkgutil.iter_modules(GENERATORS.__path__)]
MODULES = [name for name in MODULES if not name.startswith("_") and name != "ai_onnx_ml"]
SAMPLE = {"clip", "conv", "gathernd", "reshape", "slice", "split", "where"}
# The manual explains these. Each pattern has the (rtol, atol) that its cases are held to.
LOOSER = {
    r"test_logsoftmax_small_log_probability_float32": (1e-3, 1e-7),
    r"test_attention_4d_causal_fp16_expanded": (2e-3, 1e-7),
}
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
# Whether these drop anything depends on a feed, so it is their run that is refused.
RANDOM = r"test_training_dropout(_default)?(_mask)?"
MANUAL = (Path(__file__).parents[2] / "docs" / "onnx.md").read_text(encoding="utf-8")


@functools.cache
def cases_of(module):
    before = len(GENERATORS._NodeTestCases)
    with warnings.catch_warnings(action="ignore"):
        importlib.import_module(f"{GENERATORS.__name__}.{module}")
    return GENERATORS._NodeTestCases[before:]


def loaded(case, engine):
    try:
        return None if re.fullmatch(RANDOM, case.name) else lz.onnx.load(case.model, engine)
    except lz.onnx.UnsupportedError:
        return None


def as_array(x):
    return onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)


def assert_passes(case, model):
    looser = (pair for pattern, pair in LOOSER.items() if re.match(pattern, case.name))
    rtol, atol = next(looser, (case.rtol, case.atol))
    for inputs, outputs in case.data_sets:
        names = [given.name for given in model.get_inputs()]
        feeds = dict(zip(names, map(as_array, inputs), strict=True))
        if case.name == DISPUTED:
            outputs = runtime_outputs(case.model, feeds)
        for ours, theirs in zip(model.run(None, feeds), map(as_array, outputs), strict=True):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
            if ours.dtype.kind in "biu":
                np.testing.assert_array_equal(ours, theirs)
                continue
            # ONNX's runner allows bf16 as much.
            share = max(rtol, 2**-6) if ours.dtype.name == "bfloat16" else rtol
            np.testing.assert_allclose(ours.astype(float), theirs.astype(float), share, atol)


@pytest.mark.parametrize(
    "module",
    [pytest.param(name, marks=[] if name in SAMPLE else pytest.mark.long) for name in MODULES],
)
def test_the_cases_of_an_operator(engine, module):
    assert cases_of(module)
    failures = []
    for case in cases_of(module):
        try:
            if model := loaded(case, engine):
                assert_passes(case, model)
        except Exception as error:
            failures.append(f"{case.name}: {type(error).__name__}: {error}")
    assert not failures, "\n".join(failures)


@pytest.mark.long
def test_the_manual_counts_the_cases_that_are_not_refused(engine):
    version, *counts = re.search(r"onnx (\S+) has (\d+) .*? (\d+) of them", MANUAL).groups()
    if version != onnx.__version__:
        pytest.skip(f"the manual counts the cases of onnx {version}")
    cases = [case for module in MODULES for case in cases_of(module)]
    taken = [case for case in cases if loaded(case, engine)]
    assert [len(cases), len(taken)] == list(map(int, counts))


def test_the_manual_lists_the_operators():
    table = MANUAL.partition("## Operators")[2].partition("###")[0]
    listed = re.findall(r"`([A-Z]\w*)`", table)
    assert sorted(listed) == sorted(name.rpartition(".")[2] for name in lz.onnx.operators())
