"""Products and convolutions keep to the limit on scratch memory, by going in parts."""

import itertools
import random

import pytest

import dnnl_lz as lz
from dnnl_lz import MemoryDesc, post_ops
from dnnl_lz._kernels.plan import Scratch
from dnnl_lz._planning.convolution.problem import Convolution
from dnnl_lz._planning.core.builder import Builder
from dnnl_lz._planning.core.post_op_chain import PostOpChain
from dnnl_lz._planning.core.space import Operand
from dnnl_lz._planning.matrix import scratch
from dnnl_lz._planning.pooling.window import Window

from . import large_products
from .checks import check_convolution, check_inner_product, check_matmul
from .matrix_problems import matrix
from .strategies import DEPTH, SEED, dense
from .test_matrix_plans import TARGETS

ZERO_POINT = MemoryDesc((1,), "s32")
ZEROS = {"src_zero_points": ZERO_POINT, "weights_zero_points": ZERO_POINT}
on_each_target = pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)


def is_within_limit(primitive):
    descs = (*primitive.inputs.values(), *primitive.outputs.values())
    return primitive.plan.scratch_bytes <= max(sum(desc.nbytes for desc in descs), 32 << 20)


@pytest.fixture
def within(monkeypatch):
    """Runs a check with a limit of so many bytes, which small tensors reach."""

    def run(nbytes, check, *args, **options):
        monkeypatch.setattr(Builder, "argument_bytes", lambda builder: 0)
        monkeypatch.setattr(scratch, "RESERVE", nbytes // 8)
        monkeypatch.setattr(scratch, "SCRATCH_BYTES", nbytes)
        plans = [step.primitive.plan for step in check(*args, **options).steps]
        assert 0 < max(plan.scratch_bytes for plan in plans) <= nbytes

    return run


@pytest.mark.parametrize("kind", large_products.KINDS)
def test_large_random_problems(kind):
    rng = random.Random(SEED)
    for _ in range(int(300 * DEPTH)):
        make, target = large_products.problem(rng, kind), rng.choice(list(TARGETS.values()))
        for primitive in large_products.passes(make(target)):
            launches = primitive.plan.launches
            assert is_within_limit(primitive), (make, target)
            # Only launches that are far longer than their start may be many.
            work = primitive._flops // 10**8 + sum(launch.nbytes for launch in launches) // 10**6
            assert len(launches) <= max(200, work), (make, target)


@on_each_target
def test_views_that_repeat_elements(target):
    src = MemoryDesc((8, 8_000_000), "u8", strides=(0, 1))
    weights = MemoryDesc((8_000_000, 50_000), "s8", strides=(1, 0))
    sliding = MemoryDesc((100_000, 50_000), "s8", strides=(1, 1))
    windows = MemoryDesc((16384, 4, 256), "f32", strides=(1, 20000, 1))
    one_row = MemoryDesc((1, 4096, 4096), "f32", strides=(0, 1, 1))
    for primitive in (
        lz.MatMul(target, src, weights),
        lz.MatMul(target, src, weights, **ZEROS),
        lz.MatMul(target, matrix(1, 100_000, "u8"), sliding, **ZEROS),
        *large_products.passes(lz.InnerProductForward(target, windows, dense((16, 4, 256)))),
        lz.InnerProductForward(target, one_row, one_row),
        lz.InnerProductForward(target, one_row, dense(one_row.shape, dtype="s8"), packed=True),
    ):
        assert is_within_limit(primitive)
        assert len(primitive.plan.launches) <= 72


@on_each_target
@pytest.mark.parametrize(
    ("shape", "outputs"),
    [((1, 64, 1024, 1024), 64), ((1, 2048, 3, 3), 2048), ((2, 16, 3, 3), 2**18)],
)
def test_blocked_bytes(target, shape, outputs):
    src, weights = dense(shape, "blocked", "u8"), dense((outputs, shape[1], 3, 3), "blocked", "s8")
    layer = lz.ConvolutionForward(target, src, weights, padding=1, dst_dtype="u8", **ZEROS)
    assert is_within_limit(layer)
    assert len(layer.plan.launches) <= 48


@on_each_target
def test_blocked_bytes_whose_windows_span_the_image(target):
    src, weights = dense((1, 64, 1024, 1024), "blocked", "u8"), dense((16, 64, 3, 3), dtype="s8")
    options = {"dilation": 512, "padding": 500, "dst_dtype": "u8"}
    layer = lz.ConvolutionForward(target, src, weights, weights_zero_points=ZERO_POINT, **options)
    assert is_within_limit(layer)
    assert len(layer.plan.launches) <= 32


@on_each_target
def test_deep_sums_take_no_launches_for_each_kind_of_edge(target):
    src, weights = dense((1, 128, 40, 40), "last", "u8"), dense((64, 128, 17, 17), "last", "s8")
    assert len(lz.ConvolutionForward(target, src, weights, padding=8, **ZEROS).plan.launches) <= 32


@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_part_of_a_convolution_has_the_terms_of_the_whole(is_transposed):
    def terms(problem):
        """As the offsets in dst and in src, and the tap."""
        (window,), pair = problem.windows, (problem.src, problem.dst)
        image, pooled = pair[::-1] if is_transposed else pair
        assert (image.shape[2], pooled.shape[2]) == (window.image, window.pooled)
        return {
            (image.pointer.offset + at, pooled.pointer.offset + place, tap)
            for place, tap in itertools.product(range(window.pooled), range(window.kernel))
            if 0
            <= (at := place * window.stride + tap * window.dilation - window.before)
            < window.image
        }

    for sizes in itertools.product((1, 6), (1, 3), (1, 4), (1, 2), (0, 1, 7), (-1, 0, 7)):
        window = Window(*sizes)
        if window.image + window.before + window.after < window.span:
            continue
        pair = [
            Operand.of(Scratch(), MemoryDesc((1, 1, n), "u8"))
            for n in (window.image, window.pooled)
        ]
        src, dst = pair[::-1] if is_transposed else pair
        chain, length = PostOpChain((), dst.shape), dst.shape[2]
        whole = Convolution(src, src, dst, (window,), 1, is_transposed, {}, chain, "strict")
        for start, stop in itertools.combinations(range(length + 1), 2):
            own = {term for term in terms(whole) if start <= term[not is_transposed] < stop}
            assert terms(whole.sliced(2, start, stop)) == own


@pytest.mark.parametrize("shape", [(3, 37, 9), (1, 2, 200), (40, 1, 3)], ids=str)
def test_long_exact_sums_by_rows_columns_and_matrices(engine, within, shape):
    batch, rows, columns = shape
    src = MemoryDesc((batch, rows, 33_000), "u8", strides=(5, 3, 1))
    weights = MemoryDesc((batch, 33_000, columns), "s8", strides=(7, 1, 2))
    options = {
        "dst": MemoryDesc(shape, "s32", "acb" if rows > columns else "abc"),
        "bias": MemoryDesc((columns,), "s32"),
        "src_zero_points": MemoryDesc((1, rows, 1), "s32"),
        "weights_zero_points": MemoryDesc((batch, 1, columns), "s32"),
        "post_ops": [post_ops.Binary("add", MemoryDesc(shape, "s32", "aBc4b")), post_ops.Sum()],
    }
    within(4000 + 16 * batch * rows * columns // 2, check_matmul, engine, src, weights, **options)


@pytest.mark.quick(1)
def test_one_sum_serves_a_line_that_is_repeated(engine):
    src = MemoryDesc((2, 7, 50), "u8", strides=(50, 0, 1))
    check_matmul(engine, src, MemoryDesc((2, 50, 9), "s8", strides=(0, 1, 0)), **ZEROS)


@pytest.mark.parametrize("types", ["f32 f32", "u8 s8"])
@pytest.mark.quick(1)
def test_an_inner_product_of_sliding_windows(engine, within, types):
    src_type, weights_type = types.split()
    src = MemoryDesc((700, 3, 20), src_type, strides=(1, 800, 1))
    weights = MemoryDesc((600, 3, 20), weights_type, strides=(2, 1, 1))
    options = {"backward": True} if src_type == "f32" else ZEROS
    nbytes = 56_000 * src.itemsize
    within(nbytes, check_inner_product, engine, src, weights, dense((600,)), **options)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("layout", ["last", "blocked"])
def test_an_inner_product_by_parts_of_its_features(engine, within, layout, packed):
    src = MemoryDesc((2, 48, 9, 10), "f32", strides=(3, 2, 1, 1))
    options = {
        "weights_scales": dense((3, 1, 1, 1)),
        "weights_zero_points": ZERO_POINT,
        "dst_scales": dense((1,)),
        "post_ops": [post_ops.Eltwise("relu"), post_ops.Sum(0.5)],
        "packed": packed,
    }
    weights = dense((3, 48, 9, 10), layout, "s8")
    within(12_000, check_inner_product, engine, src, weights, dense((3,)), **options)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("groups", [1, 20])
@pytest.mark.quick(1)
def test_one_blocked_image_in_parts(engine, within, groups, transposed):
    src, weights = dense((1, 20, 31, 9), "blocked"), dense((20, 20 // groups, 3, 3), "blocked")
    options = {"strides": 2, "padding": 1, "groups": groups, "transposed": transposed}
    nbytes = 90_000 if transposed else 26_000
    within(nbytes, check_convolution, engine, src, weights, dense((20,)), **options)


@pytest.mark.parametrize("groups", [1, 8])
@pytest.mark.quick(1)
def test_the_gradients_of_one_blocked_image_in_parts(engine, within, groups):
    src, weights = dense((1, 8, 90, 20), "blocked"), dense((8, 8 // groups, 3, 3), "blocked")
    options = {"padding": 1, "groups": groups, "backward": True}
    within(100_000, check_convolution, engine, src, weights, **options)


@pytest.mark.quick(1)
def test_blocked_bytes_in_parts(engine, within):
    src, weights = dense((3, 24, 14, 9), "blocked", "u8"), dense((20, 24, 3, 3), "blocked", "s8")
    chain = [post_ops.Binary("add", dense((3, 20, 14, 9), "blocked", "s8")), post_ops.Sum()]
    options = {"padding": 1, "post_ops": chain, "dst_dtype": "s8", **ZEROS}
    within(9000, check_convolution, engine, src, weights, **options)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("groups", [1, 3])
@pytest.mark.quick(1)
def test_blocked_weights_in_parts(engine, within, groups, transposed):
    src, weights = dense((1, 54, 3, 3), "blocked"), dense((54, 54 // groups, 3, 3), "blocked")
    options = {"groups": groups, "transposed": transposed, "backward": True}
    within(95_000 // groups, check_convolution, engine, src, weights, dense((54,)), **options)


@pytest.mark.parametrize(("shape", "outputs"), [((3, 16, 16, 15), 16), ((1, 16, 2, 1), 600)])
@pytest.mark.quick(1)
def test_sums_for_zero_points_in_parts(engine, within, shape, outputs):
    src, weights = dense(shape, "last", "u8"), dense((outputs, 16, 3, 3), "last", "s8")
    zeros = ZEROS | {"weights_zero_points": dense((outputs, 1, 1, 1), dtype="s32")}
    within(4000, check_convolution, engine, src, weights, padding=1, **zeros)


@pytest.mark.parametrize(
    ("options", "nbytes"), [({"packed": True}, 16_000), ({"transposed": True}, 2**25)]
)
@pytest.mark.quick(1)
def test_deep_sums_with_edges(engine, within, options, nbytes):
    src = dense((2, 1400, 7, 8), "last", "u8")
    weights = dense((1400, 6, 5, 5) if "transposed" in options else (6, 1400, 5, 5), "last", "s8")
    within(nbytes, check_convolution, engine, src, weights, padding=[(2, 1), 2], **options, **ZEROS)
