"""Convolutions reach the matrix units of the devices that have them, and spill on none."""

import pytest
from hypothesis import strategies as st

import dnnl_lz as lz
from dnnl_lz._check import trials
from tests.intel.support import SIMULATED
from tests.intel.test_primitives import exercise
from tests.intel.test_products import UNITS, disassembly
from tests.primitives import strategies
from tests.primitives.convolution_problems import inference_problems, training_problems
from tests.primitives.matrix_problems import INTEGERS, SAME_FLOATS
from tests.primitives.strategies import dense


@pytest.mark.quick(1)
@pytest.mark.parametrize("layout", ["last", "plain"])
@pytest.mark.parametrize("types", ["bf16 bf16", "u8 s8", "f32 f32"])
def test_the_disassembly_has_dpas_where_the_device_has_xmx(engine, types, layout, tmp_path):
    src_type, weights_type = types.split()
    descs = (
        dense((32, 128, 28, 28), layout, src_type),
        dense((256, 128, 3, 3), layout, weights_type),
    )
    unit = UNITS[SIMULATED] if src_type != "f32" else None
    for step in trials.convolution(engine, *descs, padding=1, backward=src_type != "u8").steps:
        exercise(engine, step.primitive)
        (launch,) = (n for n in step.primitive.plan.launches if n.kernel.startswith("convolution"))
        assert launch.kernel == f"convolution_{unit or 'tiled'}"
        assert ("dpas.8x8" in disassembly(engine, launch, tmp_path)) == bool(unit)


@pytest.mark.quick(1)
@pytest.mark.parametrize("dtype", ["bf16", "f16", "f32"])
@pytest.mark.parametrize(("size", "kernel"), [(7, 5), (7, 7), (14, 7), (15, 9)])
def test_a_wide_depthwise_window_of_planes(engine, size, kernel, dtype):
    shapes = (128, 96, size, size), (96, 1, kernel, kernel)
    descs = (dense(shape, "plain", dtype) for shape in shapes)
    forward = lz.ConvolutionForward(engine, *descs, padding=kernel // 2, groups=96)
    for kind in (lz.ConvolutionBackwardData, lz.ConvolutionBackwardWeights):
        exercise(engine, kind(forward))
    exercise(engine, forward)


@pytest.mark.long
@strategies.examples(
    24, training_problems(SAME_FLOATS) | inference_problems(st.one_of(SAME_FLOATS, INTEGERS))
)
def test_random_problems(engine, problem):
    for step in trials.convolution(engine, **problem).steps:
        exercise(engine, step.primitive)
