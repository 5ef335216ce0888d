"""Gather and Scatter."""

import re

import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz import MemoryDesc
from dnnl_lz._planning.core import builder

from .checks import check_gather, check_scatter
from .harness import any_bits, desc_of, generator, run
from .strategies import dense, leading
from .strided_problems import TYPES, pick, random_desc, random_shape, rng, seeds

__all__ = ["rng"]

TARGET = lz.Target.named("xe", 1)
# Of these only the first two name one of 5 places. Some would if they were cut to 32 bits.
WILD = np.int64([4, -5, 5, -6, 2**32, 1 - 2**32, 2**31, 2**63 - 1, -(2**63)])


def random_problem(rng, written):
    """A table, indices, the shape of what they name, and the options."""
    shape = random_shape(rng, 1, 4, most=2000)
    axis, elements = int(rng.integers(len(shape))), rng.random() < 0.4
    if elements:
        named = [pick(rng, n, n, max(n - 1, 1)) for n in shape]
        named[axis] = pick(rng, 1, 5, 18)
        own = named
    else:
        own = random_shape(rng, 0, 3, most=40)
        named = (*shape[:axis], *own, *shape[axis + 1 :])
    table = random_desc(rng, shape, pick(rng, *TYPES), written=written)
    options = {"axis": pick(rng, axis, axis - len(shape)), "elements": elements}
    options |= {"check": rng.random() < 0.5, "offset": pick(rng, 0, 0, 1)}
    return table, random_desc(rng, own, pick(rng, "s32", "s64")), named, options


@seeds(24)
def test_random_gathers(engine, rng):
    src, indices, named, options = random_problem(rng, False)
    dst = pick(rng, None, random_desc(rng, named, src.dtype, written=True))
    check_gather(engine, src, indices, dst=dst, **options)


@seeds(24)
def test_random_scatters(engine, rng):
    dst, indices, named, options = random_problem(rng, True)
    if options["elements"]:
        named = [n + pick(rng, 0, 0, 1) for n in named]
    updates = random_desc(rng, named, dst.dtype)
    check_scatter(engine, dst, indices, updates, add=rng.random() < 0.6, **options)


@pytest.mark.parametrize(
    ("dtype", "width"), leading(3, [("f32", 772), ("f16", 300), ("s64", 9001), ("u8", 48)])
)
def test_an_embedding_keeps_every_bit(engine, monkeypatch, dtype, width):
    monkeypatch.setattr(builder, "STREAM_BYTES", 0)
    desc = dense((37, width), dtype=dtype)
    src, indices = any_bits(generator(desc), desc), generator().integers(-37, 37, (3, 11))
    dst = run(lz.Gather(engine, desc, desc_of(indices)), {"src": src, "indices": indices})["dst"]
    assert dst.tobytes() == np.take(src, indices, 0).tobytes()


def test_elements_along_an_axis(engine):
    src = generator().normal(size=(7, 33)).astype(np.float32)
    order = np.argsort(src, 1).astype(np.int32)
    gather = lz.Gather(engine, desc_of(src), desc_of(order), 1, elements=True)
    ranked = run(gather, {"src": src, "indices": order})["dst"]
    assert np.array_equal(ranked, np.sort(src, 1))
    scatter = lz.Scatter(engine, desc_of(src), desc_of(order), desc_of(src), 1, elements=True)
    arrays = {"dst": np.zeros_like(src), "indices": order, "updates": ranked}
    assert np.array_equal(run(scatter, arrays)["dst"], src)


@pytest.mark.quick
def test_an_index_out_of_range_touches_nothing_and_is_noted(engine):
    table = np.arange(1, 21, dtype=np.float32).reshape(5, 4)
    gather = lz.Gather(engine, desc_of(table), desc_of(WILD), check=True)
    rows = -np.ones((len(WILD), 4), np.float32)
    scatter = lz.Scatter(engine, desc_of(table), desc_of(WILD), desc_of(rows), check=True)
    arrays = {"indices": WILD, "faults": np.int32([0])}

    read = run(gather, {"src": table, **arrays})
    assert np.array_equal(read["dst"], [table[4], table[0], *np.zeros((len(WILD) - 2, 4))])
    written = run(scatter, {"dst": table, "updates": rows, **arrays})
    assert np.array_equal(written["dst"], [rows[0], *table[1:4], rows[0]])
    assert read["faults"] == written["faults"] == 1

    for before in (0, 1):
        arrays = {"indices": WILD % 5, "faults": np.int32([before])}
        assert run(gather, {"src": table, **arrays})["faults"] == before
        assert run(scatter, {"dst": table, "updates": rows, **arrays})["faults"] == before


def test_the_gradient_of_an_embedding_adds_in_order(engine):
    random = generator()
    indices = np.minimum(random.geometric(0.1, (8, 125)), 50) - 1
    updates = np.float32(
        random.normal(size=(8, 125, 100)) * 10 ** random.uniform(-3, 3, (8, 125, 1))
    )
    expected = np.zeros((50, 100), np.float32)
    arrays = {"dst": expected.copy(), "indices": indices, "updates": updates}
    np.add.at(expected, indices, updates)
    scatter = lz.Scatter(engine, *map(desc_of, arrays.values()), add=True)
    assert run(scatter, arrays)["dst"].tobytes() == expected.tobytes()


@pytest.mark.quick
@pytest.mark.parametrize(("dtype", "places", "width"), [("f2", 2, 264), ("i4", 3000, 37)])
def test_many_additions_skip_an_index_out_of_range(engine, dtype, places, width):
    indices = generator().integers(-places, places, 333)
    updates = generator().uniform(-50, 50, (333, width)).astype(dtype)
    expected = np.ones((places, width), dtype)
    arrays = {"dst": expected.copy(), "indices": indices, "updates": updates}
    np.add.at(expected, indices[:-1], updates[:-1])
    indices[-1] = places
    scatter = lz.Scatter(engine, *map(desc_of, arrays.values()), add=True, check=True)
    found = run(scatter, {**arrays, "faults": np.int32([0])})
    assert (found["dst"].tobytes(), found["faults"]) == (expected.tobytes(), 1)


def test_one_list_fills_a_cache_and_the_last_update_wins(engine):
    cache = engine.from_numpy(np.zeros((3, 6, 8), np.float16))
    position, new = (
        engine.empty(dense((2,), dtype="s32")),
        engine.empty(dense((3, 2, 8), dtype="f16")),
    )
    scatter = lz.Scatter(engine, cache.desc, position.desc, new.desc, 1)
    with engine.record() as commands:
        scatter.append(commands, dst=cache, indices=position, updates=new)
    steps = generator().normal(size=(6, 3, 2, 8)).astype(np.float16)
    for n, step in enumerate(steps):
        position.write(np.int32([n, n]))
        new.write(step)
        engine.execute(commands)
    assert np.array_equal(cache.numpy(), steps[:, :, 1].swapaxes(0, 1))

    with pytest.raises(TypeError, match="dst"):
        scatter(indices=position, updates=new)
    with pytest.raises(ValueError, match="overlap"):
        scatter(dst=cache, indices=position, updates=cache.view(new.desc))


@pytest.mark.parametrize(("rows", "indices"), [(0, (3,)), (5, (0,)), (5, ())], ids=str)
def test_empty_tensors_and_a_scalar_index(engine, rows, indices):
    table, own = dense((rows, 4)), dense(indices, dtype="s64")
    results = check_gather(engine, table, own, check=True).results
    assert results["dst"].shape == (*indices, 4)
    assert rows or results["faults"] == 1
    check_scatter(engine, table, own, dense((*indices, 4)), check=True)


TABLE, IDS = dense((5, 4)), dense((3,), dtype="s64")


@pytest.mark.quick
@pytest.mark.parametrize(
    ("width", "table_pitch", "pitch", "unit"),
    [(64, 64, 72, 16), (60, 64, 64, 8), (64, 66, 64, 4), (64, 64, 65, 2)],
)
def test_a_gpu_moves_only_units_that_are_aligned(width, table_pitch, pitch, unit):
    """A CPU would forgive any others."""
    table = MemoryDesc((5, width), "f16", strides=(table_pitch, 1))
    rows = MemoryDesc((3, width), "f16", strides=(pitch, 1))
    for primitive in (
        lz.Gather(TARGET, table, IDS, dst=rows),
        lz.Scatter(TARGET, table, IDS, rows, add=True),
        lz.Pad(TARGET, rows, [(1, 1), (0, 0)], dst=table),
    ):
        assert f"UNIT={unit}" in str(primitive.plan).split()
        assert "UNIT=2" in str(primitive._unaligned_plan()).split()


@pytest.mark.quick
@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"indices": dense((3,))}, TypeError, "indices must have type int32, int64; got float32"),
        ({"indices": [0, 1]}, TypeError, "indices must be a MemoryDesc"),
        ({"axis": 2}, ValueError, "axis must be at most 1; got 2"),
        ({"indices": dense((1,) * 6, dtype="s32")}, ValueError, "has 7 axes; the limit is 6"),
        ({"elements": True}, ValueError, "indices of elements must have the rank of"),
        ({"elements": True, "indices": dense((9, 5), dtype="s32")}, ValueError, "got (9, 5)"),
        ({"elements": 1}, TypeError, "elements must be True or False"),
        ({"check": "yes"}, TypeError, "check must be True or False"),
        ({"table": dense(())}, ValueError, "must have rank 1 to 6"),
        ({"table": dense((5, 4), "blocked")}, ValueError, "must not have a blocked layout"),
        ({"named": dense((3, 4), dtype="f16")}, TypeError, "must have type float32; got float16"),
        ({"named": dense((4, 3))}, ValueError, "must have shape (3, 4); got (4, 3)"),
    ],
)
def test_bad_options(change, error, message):
    options = {"indices": IDS, **change}
    table, named = options.pop("table", TABLE), options.pop("named", dense((3, 4)))
    with pytest.raises(error, match=re.escape(message)):
        lz.Gather(TARGET, table, dst=named, **options)
    with pytest.raises(error, match=re.escape(message)):
        lz.Scatter(TARGET, table, updates=named, **options)


@pytest.mark.quick
def test_a_table_that_repeats_elements_cannot_be_written():
    with pytest.raises(ValueError, match="dst must not overlap itself"):
        lz.Scatter(TARGET, MemoryDesc((5, 4), "f32", strides=(0, 1)), IDS, dense((3, 4)))
