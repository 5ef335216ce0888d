import numpy as np
import pytest

import dnnl_lz as lz

from . import problems, strategies
from .checks import check_shuffle
from .harness import any_bits, desc_of, generator, run
from .strategies import DENSE_LAYOUTS, dense, leading


@strategies.examples(
    8, strategies.combined(problems.shuffle_problems(), offset=strategies.offsets("src", "dst"))
)
def test_random_problems(engine, problem):
    check_shuffle(engine, **problem, backward=True)


@pytest.mark.parametrize("layout", DENSE_LAYOUTS)
@pytest.mark.parametrize(
    ("shape", "group_size"),
    leading(2, [((2, 116, 7, 7), 58), ((2, 240, 28, 28), 80), ((3, 64, 8, 8), 8), ((2, 6, 5), 1)]),
    ids=str,
)
def test_layer_sizes(engine, shape, group_size, layout):
    check_shuffle(engine, dense(shape, layout), group_size, backward=True)


@pytest.mark.parametrize("layout", ["plain", "last"])
@pytest.mark.parametrize("dtype", leading(2, ["f16", "f32", "bf16", "s32"]))
def test_every_bit_is_kept(engine, dtype, layout):
    desc = dense((4, 32, 128), layout, dtype)
    src = any_bits(generator(desc), desc)
    dst = run(lz.ShuffleForward(engine, desc, 16), {"src": src})["dst"]
    assert dst.tobytes() == src.reshape(4, 2, 16, 128).swapaxes(1, 2).tobytes()


def test_an_axis_too_long_for_a_table(engine):
    check_shuffle(engine, dense((2, 3 * 25_000)), 3, backward=True)


@pytest.mark.parametrize("shape", [(0, 4, 3), (2, 0, 3)], ids=str)
def test_empty(engine, shape):
    assert check_shuffle(engine, dense(shape), 2, backward=True).results["dst"].shape == shape


def test_worked_example(arithmetic_engine):
    src = np.float32([[0, 1, 2, 3, 4, 5]])
    given = {"src": src, "diff_dst": src}
    results = check_shuffle(arithmetic_engine, desc_of(src), 3, given=given, backward=True).results
    assert results["dst"].tolist() == [[0, 3, 1, 4, 2, 5]]
    assert results["diff_src"].tolist() == [[0, 2, 4, 1, 3, 5]]
