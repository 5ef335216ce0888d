"""Post-ops on the device: each function, and chains on each primitive that takes them."""

import numpy as np
import pytest

from dnnl_lz import MemoryDesc
from dnnl_lz._reference.post_ops import ARITHMETIC, COMPARISONS
from dnnl_lz.post_ops import Binary, Eltwise, Sum

from .checks import check_batch_norm, check_pooling, check_reduction
from .harness import all_pairs, desc_of, sweep
from .strategies import DENSE_LAYOUTS, FUNCTIONS, dense, function_id


def apply(engine, values, chain, **operands):
    """The maximum over one element is exact, so the chain sees `values` themselves."""
    src = np.float32(values)[None]
    given = {"src": src, **operands}
    return check_reduction(engine, desc_of(src), "max", axes=[0], post_ops=chain, given=given)


def on_reduction(engine, layout, chain_for):
    chain = chain_for((3, 20, 1, 12))
    check_reduction(engine, dense((3, 20, 9, 12), layout), "mean", axes=[2], post_ops=chain)


def on_split_reduction(engine, layout, chain_for):
    chain = chain_for((1, 3, 1, 1))
    check_reduction(engine, dense((2, 3, 211, 199), layout), "max", axes=[0, 2, 3], post_ops=chain)


def on_pooling(engine, layout, chain_for):
    chain = chain_for((3, 20, 5, 20))
    check_pooling(engine, dense((3, 20, 10, 40), layout), "max", kernel=2, post_ops=chain)


def on_global_pooling(engine, layout, chain_for):
    chain = chain_for((3, 20, 1, 1))
    check_pooling(engine, dense((3, 20, 7, 7), layout), "avg_include_padding", post_ops=chain)


def on_batch_norm(engine, layout, chain_for):
    src = dense((3, 20, 7, 7), layout)
    check_batch_norm(engine, src, use_global_stats=True, post_ops=chain_for(src.shape))


@pytest.mark.parametrize("op", FUNCTIONS, ids=function_id)
def test_each_function_from_tiny_to_huge_arguments(engine, op):
    apply(engine, sweep(), [op])


@pytest.mark.parametrize("algorithm", [*ARITHMETIC, *COMPARISONS])
def test_each_binary_operation_on_all_pairs(engine, algorithm):
    left, right = all_pairs()
    apply(engine, left, [Binary(algorithm, desc_of(right[None]))], post_op_0=right[None])


@pytest.mark.parametrize("layout", DENSE_LAYOUTS)
@pytest.mark.parametrize(
    "host", [on_reduction, on_split_reduction, on_pooling, on_global_pooling, on_batch_norm]
)
def test_a_chain_of_every_kind(engine, host, layout):
    """The chain maps 0 to something else, which block padding must not show."""

    def chain_for(shape):
        return [
            Binary("mul", MemoryDesc((1, shape[1], 1, 1), "f32")),
            Sum(0.5),
            Eltwise("linear", 2, 1),
            Binary("sub", dense(shape, "last", "bf16")),
        ]

    host(engine, layout, chain_for)


def test_the_longest_chain(engine):
    def chain_for(shape):
        operand = MemoryDesc((1, *shape[1:]), "f32")
        steps = [Binary("add", operand), Eltwise("linear", -0.75, 0.5), Binary("sub", operand)]
        return [*steps, Eltwise("relu", 0.5)] * 8

    on_pooling(engine, "plain", chain_for)


def test_32_binary_operands(engine):
    on_reduction(engine, "last", lambda shape: [Binary("add", dense(shape))] * 32)


def test_the_sum_post_op_removes_its_zero_point(engine):
    src, old = np.int8([[10, 20, 30]]), np.uint8([[100, 130, 255]])
    options = {"dst_dtype": "u8", "post_ops": [Sum(2, 100)], "given": {"src": src, "dst": old}}
    trial = check_reduction(engine, desc_of(src), "sum", axes=[0], **options)
    assert trial.results["dst"].tolist() == [[10, 80, 255]]


def test_the_chain_runs_before_the_store_saturates(engine):
    src = np.int8([100, 100, 100])
    options = {"post_ops": [Eltwise("linear", 0.25)], "given": {"src": src}}
    assert check_reduction(engine, desc_of(src), "sum", **options).results["dst"].item() == 75


def test_the_chain_runs_on_the_result_of_an_empty_reduction(engine):
    trial = check_reduction(
        engine, dense((0, 2)), "sum", axes=[0], post_ops=[Eltwise("linear", 1, 7)]
    )
    assert trial.results["dst"].tolist() == [[7, 7]]
