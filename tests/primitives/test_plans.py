"""Plans that only tiny tensors, big tensors or other devices call for."""

from dataclasses import replace

import pytest

from dnnl_lz import MemoryDesc
from dnnl_lz._planning.core import builder
from dnnl_lz._planning.movement import moves

from . import checks
from .matrix_problems import matrix
from .strategies import DENSE_LAYOUTS, DEPTH, dense
from .tour import check_indexing, check_layers

SHAPES = [(5, 48, 20, 36), (7, 37, 13, 11)]
STEM = {"kernel": 3, "strides": 2, "padding": 1}


def check_each_primitive(engine, shape, layout):
    src, other = dense(shape, layout), dense(shape, "last" if layout == "plain" else "plain")
    residual = {"use_scale": True, "use_shift": True, "fuse_add_relu": True}
    checks.check_lrn(engine, src, alpha=2.0, backward=True)
    checks.check_batch_norm(engine, src, training=True, backward=True, **residual)
    checks.check_pooling(engine, src, "max", backward=True, **STEM)
    checks.check_pooling(engine, src, "max", backward=True)
    for axes in [(0,), (1,), (2, 3)]:
        checks.check_reduction(engine, src, "mean", axes=axes)
    checks.check_sum(engine, [src, src], scales=[0.5, -3])
    checks.check_reorder(engine, src, other)
    # Each of these plans compiles some thirty more kernels.
    if DEPTH >= 2:
        check_layers(engine, src)


@pytest.mark.parametrize("layout", DENSE_LAYOUTS)
@pytest.mark.parametrize("units", [1, 132])
def test_other_numbers_of_compute_units(engine, monkeypatch, units, layout):
    monkeypatch.setattr(engine, "_target", replace(engine._target, compute_units=units))
    check_each_primitive(engine, SHAPES[0], layout)


@pytest.mark.parametrize("layout", DENSE_LAYOUTS)
def test_stores_that_bypass_the_caches(engine, monkeypatch, layout):
    monkeypatch.setattr(builder, "STREAM_BYTES", 0)
    for shape in SHAPES:
        check_each_primitive(engine, shape, layout)


@pytest.mark.parametrize(("shape", "layout"), [(SHAPES[0], "last"), (SHAPES[1], "plain")], ids=str)
def test_64_bit_indices(engine, monkeypatch, shape, layout):
    monkeypatch.setattr(builder, "NARROW_LIMIT", 0)
    check_each_primitive(engine, shape, layout)


@pytest.mark.parametrize(
    ("shape", "layout", "dtype"),
    [(SHAPES[0], "last", "s64"), (SHAPES[1], "plain", "f16")],
    ids=["s64", "f16"],
)
@pytest.mark.quick(1)
def test_indexing_with_64_bit_indices_on_many_units(engine, monkeypatch, shape, layout, dtype):
    monkeypatch.setattr(builder, "NARROW_LIMIT", 0)
    monkeypatch.setattr(engine, "_target", replace(engine._target, compute_units=132))
    check_indexing(engine, dense(shape, layout, dtype))


@pytest.mark.parametrize("plan", ["one unit", "many units", "streaming", "wide"])
@pytest.mark.parametrize("types", ["f32 f32", "bf16 bf16", "u8 s8"])
def test_products_in_those_plans(unit_engine, monkeypatch, types, plan):
    engine, (src_type, weights_type) = unit_engine, types.split()
    monkeypatch.setattr(
        *{
            "one unit": (engine, "_target", replace(engine._target, compute_units=1)),
            "many units": (engine, "_target", replace(engine._target, compute_units=132)),
            "streaming": (builder, "STREAM_BYTES", 0),
            "wide": (builder, "NARROW_LIMIT", 0),
        }[plan]
    )
    weights, bias = matrix(1040, 72, weights_type), MemoryDesc((72,), "f32")
    checks.check_matmul(engine, matrix(2, 1040, src_type), weights, bias)
    checks.check_matmul(engine, matrix(45, 1040, src_type), weights, bias, packed=True)
    src, weights = (
        dense((40, 37, 2, 3), "last", src_type),
        dense((19, 37, 2, 3), "plain", weights_type),
    )
    checks.check_inner_product(engine, src, weights, dense((19,)), backward=src_type != "u8")


def test_launches_of_two_dimensions(engine, monkeypatch):
    """Small work-groups can outnumber a dimension while narrow indices still reach the tensors."""
    monkeypatch.setattr(builder, "_MAX_GLOBAL_SIZE", 1024)
    for rows in (2, 6):
        checks.check_matmul(engine, dense((11, rows, 7)), dense((11, 7, 6)))
    checks.check_reorder(engine, dense(SHAPES[0]), dense(SHAPES[0], "last"))


def test_kernels_made_for_one_step(engine, monkeypatch):
    """The workspace's elements are half as large as the others, and share their step."""
    monkeypatch.setattr(builder, "LARGE_BYTES", 0)
    src = dense((8, 37, 13, 11), "last", "bf16")
    checks.check_pooling(engine, src, "max", backward=True, **STEM)
    checks.check_pooling(engine, src, "avg_exclude_padding", backward=True, kernel=3, strides=1)
    checks.check_lrn(engine, dense((2, 37, 13, 11), "plain", "bf16"), alpha=2.0, backward=True)


@pytest.mark.parametrize(
    ("shape", "layout"),
    [((97, 16, 7, 7), "plain"), ((9, 64, 19, 17), "last"), ((3, 5, 47, 45), "plain")],
    ids=["small planes over the batch", "one wave", "long planes in order"],
)
def test_batch_norm_of_large_batches_and_planes(engine, monkeypatch, shape, layout):
    monkeypatch.setattr(engine, "_target", replace(engine._target, compute_units=1))
    options = {"use_scale": True, "use_shift": True, "fuse_relu": shape[-1] == 45}
    checks.check_batch_norm(engine, dense(shape, layout), training=True, backward=True, **options)


@pytest.mark.parametrize("layout", ["plain", "last"])
def test_global_pooling_of_planes_that_vectors_run_across(engine, layout):
    checks.check_pooling(engine, dense((3, 5, 47, 45), layout, "bf16"), "max", backward=True)


@pytest.mark.parametrize("layout", DENSE_LAYOUTS)
def test_work_cut_into_slices(engine, monkeypatch, layout):
    src = dense(SHAPES[1], layout)
    monkeypatch.setattr(moves, "_SMALLEST_SLICE", src.size // 3)
    checks.check_sum(engine, [src] * 10, overwrite=9)
    checks.check_lrn(engine, src, alpha=2.0, algorithm="within_channel", backward=True)


@pytest.mark.parametrize(
    ("shape", "layout"),
    [
        ((1, 1, 1, 1), "plain"),
        ((3, 1, 2, 2), "plain"),
        ((1, 17, 1, 1), "blocked"),
        ((2, 3, 1, 5), "blocked"),
        ((1, 16, 3, 3), "last"),
        ((1, 16, 3, 3), "plain"),
        ((2, 3, 1, 5), "plain"),
        ((3, 1, 2, 2), "blocked"),
    ],
    ids=str,
)
def test_axes_shorter_than_a_vector(engine, shape, layout):
    check_each_primitive(engine, shape, layout)
