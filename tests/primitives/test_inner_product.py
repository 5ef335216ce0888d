import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz import MemoryDesc

from . import matrix_problems as problems, strategies
from .checks import check_inner_product
from .matrix_problems import inner_product_problems
from .strategies import dense


@strategies.examples(24, inner_product_problems(problems.SAME_FLOATS))
def test_random_floats(engine, problem):
    check_inner_product(engine, **problem)


@strategies.examples(12, inner_product_problems(problems.INTEGERS))
def test_random_integers(engine, problem):
    check_inner_product(engine, **problem)


def test_a_layer_on_each_unit(unit_engine):
    src, weights, bias = (MemoryDesc(shape, "bf16") for shape in [(72, 136), (40, 136), (40,)])
    check_inner_product(unit_engine, src, weights, bias, backward=True)


@pytest.mark.parametrize(("rows", "channels", "outputs"), [(0, 3, 4), (2, 0, 4), (2, 3, 0)])
def test_empty_axes(engine, rows, channels, outputs):
    src, weights = dense((rows, channels, 2)), dense((outputs, channels, 2))
    trial = check_inner_product(engine, src, weights, dense((outputs,)), backward=True)
    if not rows:
        assert not np.any(trial.results["diff_weights"])
        assert not np.any(trial.results["diff_bias"])


@pytest.mark.parametrize("layout", strategies.DENSE_LAYOUTS)
def test_tensors_that_lie_alike_are_not_copied(layout):
    src, weights = dense((40, 32, 3, 3), layout), dense((50, 32, 3, 3), layout)
    forward = lz.InnerProductForward(lz.Target.named("x86_64", 1), src, weights)
    backward = lz.InnerProductBackwardData(forward), lz.InnerProductBackwardWeights(forward)
    assert [len(primitive.plan.launches) for primitive in (forward, *backward)] == [1, 1, 1]
