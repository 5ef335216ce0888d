import numpy as np
import pytest

import dnnl_lz as lz

from . import problems, strategies
from .checks import check_concat
from .harness import any_bits, desc_of, generator, run
from .strategies import DENSE_LAYOUTS, dense, leading


def parts(shape, axis, extents, *args):
    return [dense((*shape[:axis], n, *shape[axis + 1 :]), *args) for n in extents]


@strategies.examples(
    10, strategies.combined(problems.concat_problems(), offset=strategies.offsets("srcs", "dst"))
)
def test_random_problems(engine, problem):
    check_concat(engine, **problem)


@pytest.mark.parametrize("layout", DENSE_LAYOUTS)
@pytest.mark.parametrize(
    ("axis", "extents"),
    leading(4, [(1, (64, 32, 16)), (1, (19, 3, 16, 1)), (0, (1, 3)), (2, (5, 1)), (3, (7, 16, 2))]),
    ids=str,
)
def test_layer_sizes(engine, axis, extents, layout):
    check_concat(engine, parts((3, 21, 7, 7), axis, extents, layout), axis)


def test_a_layout_and_type_for_each_tensor(engine):
    srcs = [dense((3, 5, 20), "last", "bf16"), dense((3, 18, 20), "blocked", "s8")]
    check_concat(engine, srcs, dst=dense((3, 23, 20), "blocked", "f16"))


def test_many_sources(engine):
    check_concat(engine, parts((3, 1, 16), 1, [1, 2, 0, 3] * 25))


@pytest.mark.parametrize("dtype", leading(4, ["f32", "f16", "bf16", "s32"]))
def test_every_bit_is_kept(engine, dtype):
    descs = parts((4, 1, 512), 1, (3, 5), "plain", dtype)
    srcs = [any_bits(generator(desc), desc) for desc in descs]
    dst = run(lz.Concat(engine, descs), {"srcs": srcs})["dst"]
    assert dst.tobytes() == np.concatenate(srcs, 1).tobytes()


def test_empty_sources(engine):
    assert check_concat(engine, parts((2, 1, 3), 1, (0, 0))).results["dst"].shape == (2, 0, 3)
    assert check_concat(engine, parts((0, 1, 3), 1, (2, 5))).results["dst"].shape == (0, 7, 3)


def test_worked_example(arithmetic_engine):
    srcs = [np.int8([[1], [2]]), np.float32([[2.5, 300], [np.nan, -3.5]])]
    trial = check_concat(
        arithmetic_engine,
        [desc_of(src) for src in srcs],
        -1,
        dst=lz.MemoryDesc((2, 3), "s8"),
        given={"srcs": srcs},
    )
    assert trial.results["dst"].tolist() == [[1, 2, 127], [2, 0, -4]]


def test_blocks_that_would_move_too_far_are_refused():
    huge = lz.MemoryDesc((1, 4194305, 64, 17), "f32", "aBcd16b")
    with pytest.raises(ValueError, match=r"more than 2\*\*31 places"):
        lz.Concat(lz.Target.named("x86_64", 2), [huge, huge])
