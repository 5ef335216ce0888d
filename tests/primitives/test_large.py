"""Tensors past 2**31 elements and 4 GiB.

A small batch is checked against the reference, then repeated on the device until it is huge. Its
size is no power of two, so an index that wraps lands on other values. A CPU runs the lighter
cases only, unless DNNL_LZ_TEST_DEPTH is above 1.
"""

import os

import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz._reference import Estimate, assert_within

from . import checks
from .strategies import DENSE_LAYOUTS, DEPTH, dense

pytestmark = pytest.mark.large

BATCH = (3, 48, 36, 40)
REPEATS = 2**31 // np.prod(BATCH).item() + 2
STEM = {"kernel": 3, "strides": 2, "padding": 1}
EVERYTHING = DEPTH > 1 or os.environ["DNNL_LZ_DEVICE"].startswith("gpu")
_SKIP = pytest.mark.skip(reason="needs a GPU, or DNNL_LZ_TEST_DEPTH=2 and 18 GB of memory")
_HEAVY = () if EVERYTHING else _SKIP


def cases(light=()):
    """Run a test in each layout if everything is wanted, else in the `light` ones."""
    layouts = [pytest.param(x, marks=() if x in light else _HEAVY) for x in DENSE_LAYOUTS]
    return pytest.mark.parametrize("layout", layouts)


@pytest.fixture
def engine(device):
    """An engine whose memory pool ends with the test."""
    with lz.Engine(device, large_buffers=True) as engine:
        yield engine


def huge(desc):
    return lz.MemoryDesc((desc.shape[0] * REPEATS, *desc.shape[1:]), desc.dtype, desc.layout)


def repeated(engine, array, desc):
    """`array` over and over along the first axis, made by copies that double in length."""
    memory = engine.empty(desc)
    first = engine.from_numpy(array, desc.layout)

    def part(nbytes, offset=0):
        return memory.view(lz.MemoryDesc((nbytes,), "u8"), offset=offset)

    filled = first.desc.nbytes
    with engine.record() as commands:
        commands.append_copy(part(filled), first.view(lz.MemoryDesc((filled,), "u8")))
        while filled < desc.nbytes:
            nbytes = min(filled, desc.nbytes - filled)
            commands.append_copy(part(nbytes, filled), part(nbytes))
            filled += nbytes
    engine.execute(commands)
    engine.synchronize()
    return memory


def run_huge(primitive, trial, tensors, in_place=None):
    """Run `primitive` on the repeated inputs of `trial`, and check the repeats that matter."""
    engine = primitive.engine
    for name, desc in primitive.inputs.items():
        if name == "srcs":
            pairs = zip(trial.inputs[name], desc, strict=True)
            tensors[name] = [repeated(engine, *pair) for pair in pairs]
        elif name not in tensors:
            tensors[name] = repeated(engine, trial.inputs[name], desc)
    for name, desc in primitive.outputs.items():
        if name in (in_place or {}):
            tensors[name] = tensors[in_place[name]]
        elif name == "workspace":
            tensors[name] = engine.empty(desc)
        else:
            tensors[name] = repeated(engine, np.full_like(trial.results[name], 107), desc)
    primitive(**{name: tensors[name] for name in (*primitive.inputs, *primitive.outputs)})

    for name in primitive.outputs.keys() - {"workspace"}:
        small, memory = trial.descs[name], tensors[name]
        if memory.desc == small:
            assert_within(memory.numpy(), trial.expected[name], name)
            continue
        for repeat in (0, REPEATS // 2 - 1, REPEATS // 2, REPEATS - 2, REPEATS - 1):
            result = memory.view(small, offset=repeat * small.nbytes).numpy()
            assert_within(result, trial.expected[name], f"repeat {repeat} of {name}")
    return tensors


def loosen(trial, name, factor=1):
    """Expect `factor` times the small result, from a sum of REPEATS times as many terms."""
    value, error = trial.expected[name]
    trial.expected[name] = Estimate(factor * value, 2 * factor * error)


@cases(light=["plain"])
@pytest.mark.parametrize("axes", [(2, 3), (1,), (0, 2, 3)], ids=str)
def test_reduction(engine, axes, layout):
    src, options = dense(BATCH, layout, "bf16"), {"axes": axes, "dst_dtype": "f32"}
    trial = checks.check_reduction(engine, src, "mean", **options)
    loosen(trial, "dst")
    run_huge(lz.Reduction(engine, huge(src), "mean", **options), trial, {})


def test_one_reduction_of_more_than_2_to_the_31_elements(engine):
    count = 3**6 * 2_950_000
    src = repeated(engine, np.ones(count // 3**6, np.uint8), lz.MemoryDesc((count,), "u8"))
    src.view(lz.MemoryDesc((1,), "u8"), offset=count - 1).write(np.uint8([9]))
    assert lz.Reduction(engine, src.desc, "max")(src=src).dst.numpy().item() == 9
    total = lz.Reduction(engine, src.desc, "sum", dst_dtype="f32")(src=src).dst.numpy().item()
    assert total == pytest.approx(count + 8, rel=1e-6)


@cases(light=["last"])
@pytest.mark.parametrize("window", [STEM, {}], ids=["windowed", "global"])
def test_pooling(engine, window, layout):
    src = dense(BATCH, layout, "bf16")
    trial = checks.check_pooling(engine, src, "max", backward=True, **window)
    forward = lz.PoolingForward(engine, huge(src), "max", training=True, **window)
    tensors = run_huge(forward, trial, {})
    if EVERYTHING:
        run_huge(lz.PoolingBackward(forward), trial, {"workspace": tensors["workspace"]})


@cases(light=["plain"])
def test_batch_norm(engine, layout):
    src, options = dense(BATCH, layout, "bf16"), {"training": True, "use_scale": True}
    trial = checks.check_batch_norm(engine, src, backward=True, **options)
    for name in ("mean", "variance", "dst", "diff_src"):
        loosen(trial, name)
    loosen(trial, "diff_scale", REPEATS)
    forward = lz.BatchNormForward(engine, huge(src), **options)
    run_huge(forward, trial, {}, {"dst": "src"})
    if EVERYTHING:
        run_huge(lz.BatchNormBackward(forward), trial, {}, {"diff_src": "diff_dst"})


@cases()
def test_lrn(engine, layout):
    src = dense(BATCH, layout, "bf16")
    trial = checks.check_lrn(engine, src, alpha=2.0, backward=True)
    forward = lz.LRNForward(engine, huge(src), alpha=2.0)
    tensors = run_huge(forward, trial, {})
    del tensors["dst"]
    run_huge(lz.LRNBackward(forward), trial, tensors)


@cases(light=["plain"])
def test_sum(engine, layout):
    src = dense(BATCH, layout, "s8")
    trial = checks.check_sum(engine, [src], scales=[-0.5])
    run_huge(lz.Sum(engine, [huge(src)], scales=[-0.5]), trial, {})


@cases()
def test_reorder(engine, layout):
    src, dst = dense(BATCH, "plain", "s8"), dense(BATCH, layout, "bf16")
    run_huge(lz.Reorder(engine, huge(src), huge(dst)), checks.check_reorder(engine, src, dst), {})


@cases()
def test_eltwise(engine, layout):
    src = dense(BATCH, layout, "bf16")
    trial = checks.check_eltwise(engine, src, "logistic", backward=True)
    forward = lz.EltwiseForward(engine, huge(src), "logistic")
    run_huge(forward, trial, {}, {"dst": "src"})
    run_huge(lz.EltwiseBackward(forward), trial, {}, {"diff_src": "diff_dst"})


@cases()
def test_binary(engine, layout):
    src, gates = dense(BATCH, layout, "s8"), dense((*BATCH[:2], 1, 1))
    trial = checks.check_binary(engine, src, gates, "mul", dst=src)
    run_huge(
        lz.Binary(engine, huge(src), huge(gates), "mul", dst=huge(src)), trial, {}, {"dst": "src0"}
    )


@cases()
def test_prelu(engine, layout):
    src, weights = dense(BATCH, layout, "bf16"), dense((1, BATCH[1], 1, 1))
    trial = checks.check_prelu(engine, src, weights, backward=True)
    loosen(trial, "diff_weights", REPEATS)
    forward = lz.PReLUForward(engine, huge(src), weights)
    run_huge(forward, trial, {}, {"dst": "src"})
    run_huge(lz.PReLUBackward(forward), trial, {})


@cases()
@pytest.mark.parametrize("axis", [1, 3])
def test_softmax(engine, axis, layout):
    src = dense(BATCH, layout, "bf16")
    trial = checks.check_softmax(engine, src, axis=axis, backward=True)
    forward = lz.SoftmaxForward(engine, huge(src), axis=axis)
    run_huge(forward, trial, {}, {"dst": "src"})
    run_huge(lz.SoftmaxBackward(forward), trial, {}, {"diff_src": "diff_dst"})


@cases()
@pytest.mark.parametrize("groups", [None, 12], ids=["layer", "group"])
def test_layer_and_group_norm(engine, groups, layout):
    src, options = dense(BATCH, layout, "bf16"), {"training": True, "use_scale": True}
    if groups:
        trial = checks.check_group_norm(engine, src, groups, backward=True, **options)
        forward = lz.GroupNormForward(engine, huge(src), groups, **options)
    else:
        trial = checks.check_layer_norm(engine, src, backward=True, **options)
        forward = lz.LayerNormForward(engine, huge(src), **options)
    loosen(trial, "diff_scale", REPEATS)
    run_huge(forward, trial, {}, {"dst": "src"})
    backward = (lz.GroupNormBackward if groups else lz.LayerNormBackward)(forward)
    run_huge(backward, trial, {}, {"diff_src": "diff_dst"})


@cases()
def test_concat(engine, layout):
    srcs = [dense(BATCH, layout, "s8"), dense((BATCH[0], 3, *BATCH[2:]), layout, "s8")]
    run_huge(lz.Concat(engine, list(map(huge, srcs))), checks.check_concat(engine, srcs), {})


@cases()
def test_shuffle(engine, layout):
    src = dense(BATCH, layout, "s8")
    run_huge(lz.ShuffleForward(engine, huge(src), 16), checks.check_shuffle(engine, src, 16), {})


@cases()
def test_resampling(engine, layout):
    src = dense((*BATCH[:2], 18, 20), layout, "bf16")
    trial = checks.check_resampling(engine, src, "linear", size=BATCH[2:], backward=True)
    forward = lz.ResamplingForward(engine, huge(src), "linear", size=BATCH[2:])
    run_huge(forward, trial, {})
    run_huge(lz.ResamplingBackward(forward), trial, {})


@pytest.mark.parametrize("columns", [2, pytest.param(40, marks=_HEAVY)])
def test_matmul_of_many_rows(engine, columns):
    src, weights = dense(BATCH, "plain", "s8"), dense((BATCH[-1], columns), "plain", "s8")
    options = {"dst_dtype": "bf16"}
    trial = checks.check_matmul(engine, src, weights, **options)
    run_huge(lz.MatMul(engine, huge(src), weights, **options), trial, {})


@pytest.mark.parametrize("rows", [1, pytest.param(6, marks=_HEAVY)])
def test_matmul_of_many_weights(engine, rows):
    src, weights = dense((rows, BATCH[2]), "plain", "s8"), dense(BATCH, "plain", "s8")
    trial = checks.check_matmul(engine, src, weights)
    run_huge(lz.MatMul(engine, src, huge(weights)), trial, {})


@cases()
def test_inner_product(engine, layout):
    src, weights = dense(BATCH, layout, "bf16"), dense((5, *BATCH[1:]), layout, "bf16")
    trial = checks.check_inner_product(engine, src, weights, dense((5,)), backward=True)
    for name in ("diff_weights", "diff_bias"):
        loosen(trial, name, REPEATS)
    forward = lz.InnerProductForward(engine, huge(src), weights, dense((5,)))
    run_huge(forward, trial, {})
    run_huge(lz.InnerProductBackwardData(forward), trial, {})
    run_huge(lz.InnerProductBackwardWeights(forward), trial, {})


@pytest.mark.parametrize("rows", [3, 6])
def test_a_product_whose_strides_span_more_than_4_gib(engine, rows):
    desc = lz.MemoryDesc((rows, 40), "s8", strides=(2**32 // (rows - 1) + 16, 1))
    memory, row = engine.empty(desc), lz.MemoryDesc((40,), "s8")
    array = np.random.default_rng(0).integers(-128, 128, desc.shape, np.int8)
    for i in range(rows):
        memory.view(row, offset=i * desc.strides[0]).write(array[i])
    turned = memory.view(lz.MemoryDesc(desc.shape[::-1], "s8", strides=desc.strides[::-1]))
    exact = array.astype(np.int32)
    for src, weights, expected in [
        (memory, turned, exact @ exact.T),
        (turned, memory, exact.T @ exact),
    ]:
        dst = lz.MatMul(engine, src.desc, weights.desc)(src=src, weights=weights).dst
        assert np.array_equal(dst.numpy(), expected)


def test_a_small_tensor_whose_strides_span_more_than_4_gib(engine):
    desc = lz.MemoryDesc((3, 40), "s8", strides=(2**31 + 16, 1))
    memory, row = engine.empty(desc), lz.MemoryDesc((40,), "s8")
    array = np.arange(120, dtype=np.int8).reshape(3, 40)
    for i in range(3):
        memory.view(row, offset=i * desc.strides[0]).write(array[i])
    assert np.array_equal(lz.Sum(engine, [desc])(srcs=[memory]).dst.numpy(), array)
    largest = lz.Reduction(engine, desc, "max", axes=[0])(src=memory).dst
    assert np.array_equal(largest.numpy(), array[2:])
