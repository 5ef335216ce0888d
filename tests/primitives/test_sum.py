import numpy as np
import pytest

import dnnl_lz as lz

from . import problems, strategies
from .checks import check_sum
from .harness import desc_of, with_specials
from .strategies import DENSE_LAYOUTS, dense


def add(engine, arrays, **options):
    descs = [desc_of(array) for array in arrays]
    return check_sum(engine, descs, given={"srcs": arrays}, **options).results["dst"].tolist()


@strategies.examples(
    24, strategies.combined(problems.sum_problems(), offset=strategies.offsets("srcs", "dst"))
)
def test_random_problems(engine, problem):
    check_sum(engine, **problem)


@pytest.mark.parametrize("layout", DENSE_LAYOUTS)
@pytest.mark.parametrize(("dtype", "count"), [("f32", 2), ("f32", 4), ("bf16", 2)])
def test_layer_sizes(engine, dtype, count, layout):
    for shape in [(4, 64, 28, 28), (3, 67, 7, 7), (1, 1, 1, 1)]:
        check_sum(engine, [dense(shape, layout, dtype)] * count, scales=[0.5, -3, 1, 2][:count])


def test_a_layout_and_type_for_each_tensor(engine):
    shape = (3, 37, 9, 20)
    srcs = [dense(shape), dense(shape, "last", "bf16"), dense(shape, "blocked", "s8")]
    check_sum(engine, srcs, scales=[1, 2, 0.01], dst=dense(shape, "blocked", "f16"))


@pytest.mark.parametrize("count", [8, 9, 16, 17, 100])
def test_many_inputs_are_rounded_once(engine, count):
    scales = np.linspace(-2, 3, count).tolist()
    check_sum(engine, [dense((3, 5, 67), dtype="bf16")] * count, scales=scales)


def test_many_inputs_do_not_saturate_on_the_way(engine):
    assert add(engine, [np.int8([100, -100])] * 20 + [np.int8([-100, 100])] * 19) == [100, -100]


@pytest.mark.parametrize(("count", "overwrite"), [(2, 0), (2, 1), (40, 0), (40, 21), (40, 39)])
def test_in_place(engine, count, overwrite):
    scales = np.linspace(-2, 3, count).tolist()
    check_sum(engine, [dense((3, 5, 670))] * count, scales=scales, overwrite=overwrite)


def test_one_tensor_as_every_input_and_the_output(engine):
    tensor = engine.from_numpy(np.arange(1000, dtype=np.float32))
    lz.Sum(engine, [tensor.desc] * 40)(srcs=[tensor] * 40, dst=tensor)
    assert np.array_equal(tensor.numpy(), 40 * np.arange(1000))


def test_nan_and_infinities_count_unless_their_scale_is_zero(engine):
    check_sum(engine, [dense((5, 400))] * 2, scales=[0.0, -1.0], values=with_specials)


def test_empty(engine):
    assert check_sum(engine, [dense((3, 0, 2))] * 2).results["dst"].shape == (3, 0, 2)


def test_worked_example_of_integers(engine):
    assert add(engine, [np.int8([100]), np.int8([100]), np.int8([-100])]) == [100]


def test_worked_example_written_over_the_second_input(engine):
    arrays = [np.float32([1, 2, 3]), np.float32([10, 20, 30])]
    assert add(engine, arrays, scales=[2, 0.5], overwrite=1) == [7, 14, 21]
