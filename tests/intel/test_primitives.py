"""Every primitive is created, recorded and executed without an error or a spill."""

import ctypes

import pytest

import dnnl_lz as lz
from dnnl_lz import ze
from dnnl_lz._check.cases import CASES
from dnnl_lz._kernels import compiler
from dnnl_lz._kernels.module_cache import spilled_bytes
from dnnl_lz._planning.reduction.reduction import RECIPES
from dnnl_lz.bench import cases, workload
from dnnl_lz.post_ops import _ELTWISE_ALGORITHMS
from dnnl_lz.primitives.elementwise import _ARITIES
from dnnl_lz.ze import _seal
from tests.driver.headers import CONSTANTS
from tests.driver.raw import record
from tests.kernels import reachable
from tests.tools import require_clang
from tools.kernels.spirv_tools import SPILLING_KERNEL

IMAGES = lz.MemoryDesc((8, 32, 24, 24), "bfloat16")
BENCHMARKS = [case for suite in cases.SUITES for case in cases.select("gpu", suite=suite)]


def exercise(engine, primitive):
    def memory_for(desc):
        return engine.empty(desc) if isinstance(desc, lz.MemoryDesc) else [*map(engine.empty, desc)]

    descs = {**primitive.inputs, **primitive.outputs}
    arguments = {name: memory_for(desc) for name, desc in descs.items()}
    with engine.record() as commands:
        primitive.append(commands, **arguments)
    for _ in range(2):
        engine.execute(commands)
    primitive(**arguments)
    assert engine.synchronize(60)
    for launch in primitive.plan.launches:
        spilled = spilled_bytes(engine._modules.shipped(launch, engine.target))
        assert spilled == 0, f"{launch.kernel} with {launch.constants} spills {spilled} bytes"


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_family(engine, case):
    for step in case.set_up(engine).steps:
        exercise(engine, step.primitive)


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
@pytest.mark.parametrize(
    ("dtype", "kernel", "stride"), [("f16", 3, 2), ("bf16", 3, 1), ("f32", 3, 2), ("f32", 4, 2)]
)
def test_the_gradient_of_overlapping_maxima(engine, layout, dtype, kernel, stride):
    src = lz.MemoryDesc((8, 64, 20, 20), dtype, layout)
    window = {"kernel": kernel, "strides": stride, "padding": 1}
    forward = lz.PoolingForward(engine, src, "max", training=True, **window)
    exercise(engine, lz.PoolingBackward(forward))


@pytest.mark.parametrize(
    ("length", "dtype"),
    [
        (101, "bf16"),
        (37, "f32"),
        (85, "bf16"),
        (20, "f16"),
        (227, "f32"),
        (1029, "f32"),
        (2039, "f16"),
        (3001, "bf16"),
    ],
)
@pytest.mark.parametrize("size", [1 << 16, 1 << 24])
def test_layer_norm_of_odd_rows(engine, size, length, dtype):
    src = lz.MemoryDesc((size // length, length), dtype)
    forward = lz.LayerNormForward(engine, src, training=True, use_scale=True, use_shift=True)
    exercise(engine, forward)
    exercise(engine, lz.LayerNormBackward(forward))


@pytest.mark.parametrize(
    ("shape", "dtype", "layout"),
    [((128, 96, 27, 27), "bf16", "nchw"), ((128, 3, 112, 112), "f32", "nhwc")],
)
def test_tiles(engine, shape, dtype, layout):
    src, size = lz.MemoryDesc(shape, dtype, layout), [2 * extent for extent in shape[2:]]
    passes = [
        (lz.PoolingForward(engine, src, algorithm, training=True, **window), lz.PoolingBackward)
        for algorithm in ("max", "avg_include_padding")
        for window in ({"kernel": 3, "strides": stride, "padding": 1} for stride in (1, 2))
    ]
    passes += [
        (lz.ResamplingForward(engine, src, "linear", size=size), lz.ResamplingBackward),
        (lz.SoftmaxForward(engine, src, axis=1), lz.SoftmaxBackward),
    ]
    for forward, backward in passes:
        exercise(engine, forward)
        exercise(engine, backward(forward))
    exercise(engine, lz.PoolingForward(engine, src, "max", kernel=3, strides=2, padding=1))


@pytest.mark.parametrize("dtype", ["f32", "bf16", "f16"])
def test_lrn_of_planes(engine, dtype):
    forward = lz.LRNForward(engine, lz.MemoryDesc((64, 96, 28, 28), dtype))
    exercise(engine, forward)
    exercise(engine, lz.LRNBackward(forward))


@pytest.mark.parametrize("small", ["e4m3", "e5m2"])
def test_8_bit_floats(engine, small):
    desc, scale = lz.MemoryDesc(IMAGES.shape, small), lz.MemoryDesc((1,), "f32")
    exercise(engine, lz.Reorder(engine, IMAGES, desc, dst_scales=scale))
    exercise(engine, lz.Reorder(engine, desc, IMAGES, src_scales=scale))


@pytest.mark.quick(5)
@pytest.mark.parametrize("algorithm", _ELTWISE_ALGORITHMS)
def test_function(engine, algorithm):
    options = {"alpha": 0.75, "beta": 1.5}
    forward = lz.EltwiseForward(engine, IMAGES, algorithm, **options)
    exercise(engine, forward)
    if algorithm != "round":
        exercise(engine, lz.EltwiseBackward(forward))
    chain = [lz.post_ops.Eltwise(algorithm, **options)]
    exercise(engine, lz.Binary(engine, IMAGES, IMAGES, "add", post_ops=chain))


@pytest.mark.quick(2)
@pytest.mark.parametrize("dtype", ["bf16", "s8", "s64"])
@pytest.mark.parametrize("algorithm", ["sin", "erf", "log1p", "div", "floor_div", "pow", "select"])
def test_elementwise(engine, algorithm, dtype):
    srcs = [lz.MemoryDesc((77, 767), dtype)] * _ARITIES[algorithm]
    exercise(engine, lz.Elementwise(engine, srcs, algorithm))


@pytest.mark.quick(5)
@pytest.mark.parametrize("axes", [(1,), (2, 3)])
@pytest.mark.parametrize("algorithm", RECIPES)
def test_reduction(engine, algorithm, axes):
    options = {"p": 2.5} if algorithm.startswith("norm") else {}
    exercise(engine, lz.Reduction(engine, IMAGES, algorithm, axes=axes, **options))


@pytest.mark.quick(40)
@pytest.mark.parametrize("case", BENCHMARKS, ids=lambda case: f"{case.label} {case.variant}")
def test_benchmark(engine, case):
    exercise(engine, workload.build(engine, case)[1])
    engine.pool.release()


def test_the_families_launch_every_kernel(engine):
    plans = [step.primitive.plan for case in CASES for step in case.set_up(engine.target).steps]
    assert {launch.kernel for plan in plans for launch in plan.launches} == reachable(engine.target)


def test_a_spill_would_be_seen(engine, tmp_path):
    # Its `while (rounds--)` is also what an optimizing back end makes the compiler crash on.
    require_clang()
    (tmp_path / "spills.cl").write_text(SPILLING_KERNEL)
    code = _seal.sealed(compiler.compile_spirv(tmp_path / "spills.cl"))
    assert spilled_bytes(ze.Module(engine.context, engine.device, code).kernel("spills"))


def test_the_validation_layer_is_on(engine):
    # The driver itself takes any type of structure.
    desc, pool = record("event_pool_desc", stype=1, count=1), ctypes.c_void_p()
    result = ctypes.CDLL("libze_loader.so.1").zeEventPoolCreate(
        ctypes.c_void_p(engine.context.handle), ctypes.byref(desc), 0, None, ctypes.byref(pool)
    )
    assert result == CONSTANTS["ZE_RESULT_ERROR_INVALID_ARGUMENT"]
