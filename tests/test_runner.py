"""The base class of primitives: its checks, plans, scratch memory and order."""

import weakref

import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz import ze
from dnnl_lz._runtime.overlap import shares_bytes
from tests.affine import Affine, affine, random_values, sample_kernels
from tests.ze.support import driver_calls, held_back, no_leaks

SHAPE = (2, 3, 4, 5)
DESC = lz.MemoryDesc(SHAPE, "f32")
X, Y, TABLE = random_values(3, *SHAPE)


@pytest.fixture(autouse=True)
def _sample_kernels():
    with sample_kernels():
        yield


@pytest.fixture
def primitive(engine):
    return Affine(engine, DESC, TABLE)


@pytest.fixture
def srcs(engine):
    return [engine.from_numpy(X), engine.from_numpy(Y)]


def poisoned(engine, desc=DESC):
    return engine.from_numpy(np.full(desc.shape, np.nan, np.float32), desc.layout)


def test_what_it_shows(engine, primitive):
    assert primitive.engine is engine
    assert primitive.inputs == {"srcs": (DESC, DESC)}
    assert primitive.outputs == {"dst": DESC}
    assert primitive.implementation == "affine:True"
    with pytest.raises(TypeError):
        primitive.outputs["dst"] = None


def test_one_shot_calls(engine, primitive, srcs):
    np.testing.assert_array_equal(primitive(srcs=srcs).dst.numpy(), affine(X, Y, TABLE))
    dst = poisoned(engine)
    assert Affine(engine, DESC)(srcs=tuple(srcs), dst=dst).dst is dst
    np.testing.assert_array_equal(dst.numpy(), affine(X, Y))


def test_a_repeated_call_is_checked_like_the_first(engine, primitive, srcs):
    other = poisoned(engine, lz.MemoryDesc(SHAPE, "f32", "nhwc"))
    for _ in range(2):
        primitive(srcs=srcs, dst=None)
        with pytest.raises(ValueError, match=r"srcs\[1\] has layout"):
            primitive(srcs=[srcs[0], other])
        with pytest.raises(ValueError, match=r"srcs\[1\] has layout"):
            primitive(srcs=[srcs[0], other])
        with pytest.raises(TypeError, match="'dts' is not an argument"):
            primitive(srcs=srcs, dts=None)


def test_a_list_replays_with_new_data_and_outlives_the_primitive(engine, srcs):
    dst = poisoned(engine)
    with engine.record() as commands:
        Affine(engine, DESC, TABLE).append(commands, srcs=srcs, dst=dst)
    srcs.pop().destroy()
    for first in (X, -X):
        srcs[0].write(first)
        engine.execute(commands)
        np.testing.assert_array_equal(dst.numpy(), affine(first, Y, TABLE))


@pytest.mark.parametrize("immediate", [False, True])
def test_it_puts_barriers_in_a_list_that_is_not_in_order(engine, primitive, srcs, immediate):
    commands = ze.CommandList(engine.context, engine.device, immediate=immediate)
    primitive.append(commands, srcs=srcs, dst=srcs[0])
    primitive.append(commands, srcs=srcs, dst=srcs[0])
    if not immediate:
        commands.close()
        engine.execute(commands)
    commands.synchronize()
    np.testing.assert_array_equal(srcs[0].numpy(), affine(affine(X, Y, TABLE), Y, TABLE))


def test_lists_calls_and_writes_run_in_the_order_given(engine, srcs):
    primitive, expected = Affine(engine, DESC), X
    with engine.record() as commands:
        primitive.append(commands, srcs=srcs, dst=srcs[0])
    for step, way in enumerate("LLCCLWCLWL"):
        if way == "W":
            srcs[0].write(expected := X + step)
            continue
        expected = affine(expected, Y)
        if way == "L":
            engine.execute(commands)
        else:
            primitive(srcs=srcs, dst=srcs[0])
        if step in (4, 7, 9):
            np.testing.assert_array_equal(srcs[0].numpy(), expected)


def test_a_launch_sets_only_its_pointers(engine, primitive, srcs):
    dst = engine.empty(DESC)
    with engine.record() as commands:
        primitive.append(commands, srcs=srcs, dst=dst)
        with driver_calls() as calls:
            primitive.append(commands, srcs=srcs, dst=dst)
    assert calls.count("zeKernelSetArgumentValue") == 5
    assert len(calls) == 5 + 2 + 2


def test_each_list_has_one_scratch_block(engine, primitive, srcs):
    dst = engine.empty(DESC)
    engine.synchronize()
    before = engine.pool.statistics()
    with engine.record() as first, engine.record() as second:
        for commands in (first, second) * 5:
            primitive.append(commands, srcs=srcs, dst=dst)
    after = engine.pool.statistics()
    assert after.hits + after.misses == before.hits + before.misses + 2
    first.reset()
    second.destroy()
    assert engine.pool.statistics().in_use <= before.in_use


def test_scratch_grows_with_a_later_primitive(engine, primitive, srcs):
    values = random_values(50_000)
    large, dst = engine.from_numpy(values), poisoned(engine)
    with engine.record() as commands:
        primitive.append(commands, srcs=srcs, dst=dst)
        Affine(engine, large.desc).append(commands, srcs=[large, large], dst=large)
    engine.execute(commands)
    np.testing.assert_array_equal(dst.numpy(), affine(X, Y, TABLE))
    np.testing.assert_array_equal(large.numpy(), affine(values, values))


def test_the_unaligned_plan_is_built_once_and_only_when_needed(engine, primitive, srcs):
    arena = engine.empty(lz.MemoryDesc((1000,), "f32"))
    for offset, planned in [(16, [True]), (4, [True, False]), (8, [True, False])]:
        dst = primitive(srcs=srcs, dst=arena.view(DESC, offset)).dst
        np.testing.assert_array_equal(dst.numpy(), affine(X, Y, TABLE))
        assert primitive.planned == planned


def test_an_empty_tensor_launches_nothing(engine):
    src = engine.from_numpy(np.empty((0, 3), np.float32))
    assert Affine(engine, src.desc)(srcs=[src, src]).dst.numpy().shape == (0, 3)


def destroyed(memory):
    memory.destroy()
    return memory


def other(engine, *description, **options):
    return engine.empty(lz.MemoryDesc(*description, **options))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda e, s: {"src": s[0]}, TypeError, "'src' is not an argument.* reads srcs .* dst"),
        (lambda e, s: {"srcs": None}, TypeError, "srcs is missing"),
        (lambda e, s: {"srcs": s[0]}, TypeError, "srcs must be a list of 2 .* got Memory"),
        (lambda e, s: {"srcs": s * 2}, ValueError, "srcs must have 2 items; got 4"),
        (lambda e, s: {"srcs": [s[0], X]}, TypeError, r"srcs\[1\] must be a Memory.* got ndarray"),
        (lambda e, s: {"dst": other(e, (2, 3), "f32")}, ValueError, r"dst has shape \(2, 3\), .*5"),
        (lambda e, s: {"dst": other(e, SHAPE, "f16")}, TypeError, "dst has dtype float16.*float32"),
        (lambda e, s: {"dst": other(e, SHAPE, "f32", "nhwc")}, ValueError, "layout nhwc.* nchw"),
        (lambda e, s: {"dst": lz.Engine().empty(DESC)}, ValueError, "dst .* another engine"),
        (lambda e, s: {"dst": destroyed(e.empty(DESC))}, ValueError, "dst is a destroyed Memory"),
        (lambda e, s: {"dst": lz.Memory.__new__(lz.Memory)}, ValueError, "dst is a destroyed"),
    ],
)
def test_wrong_arguments_record_nothing(engine, primitive, srcs, change, error, message):
    arguments = {"srcs": srcs, "dst": engine.empty(DESC), **change(engine, srcs)}
    with engine.record() as commands, driver_calls() as calls:
        with pytest.raises(error, match=message):
            primitive.append(commands, **arguments)
        with pytest.raises(error, match=message):
            primitive(**arguments)
    assert not [name for name in calls if "Append" in name]


def test_outputs_that_must_be_given(engine, primitive, srcs):
    with engine.record() as commands, pytest.raises(TypeError, match="dst is missing"):
        primitive.append(commands, srcs=srcs)
    with pytest.raises(TypeError, match="dst must be given, as its old contents"):
        Affine(engine, DESC, accumulated={"dst"})(srcs=srcs)


def test_wrong_lists_are_refused(engine, primitive, srcs):
    with engine.record() as closed:
        pass
    with lz.Engine().record() as foreign:
        for commands, error, message in [
            (closed, ValueError, "commands is closed"),
            (foreign, ValueError, "commands belongs to another engine"),
            (engine, TypeError, "commands must be a CommandList; got Engine"),
        ]:
            with pytest.raises(error, match=message):
                primitive.append(commands, srcs=srcs, dst=srcs[0])


def test_a_partial_overlap_is_refused(engine, primitive, srcs):
    arena = engine.empty(lz.MemoryDesc((2 * DESC.size,), "f32"))
    srcs[1] = arena.view(DESC)
    with pytest.raises(ValueError, match=r"dst overlaps srcs\[1\]; .* the very same tensor"):
        primitive(srcs=srcs, dst=arena.view(DESC, DESC.nbytes - 4))
    primitive(srcs=srcs, dst=arena.view(DESC, DESC.nbytes))


@pytest.mark.parametrize("distance", range(-130, 130, 2))
def test_overlap_is_decided_by_the_bytes_that_are_shared(distance):
    def occupied(desc, start):
        elements = [np.dot(index, desc.strides) for index in np.ndindex(desc.shape)]
        return {start + at * desc.itemsize + i for at in elements for i in range(desc.itemsize)}

    first = lz.MemoryDesc((3, 2), "f32", strides=(10, 2))
    second = lz.MemoryDesc((3, 3), "f16", strides=(20, 1))
    expected = bool(occupied(first, 0) & occupied(second, distance))
    assert shares_bytes(first, second, distance) == expected


def test_an_uninitialized_primitive_refuses_to_run():
    with pytest.raises(TypeError, match="not initialized"):
        Affine.__new__(Affine)()
    with pytest.raises(TypeError, match=r"engine must be an Engine, or a Target; got 'cpu'"):
        Affine("cpu", DESC)


def test_a_chain_of_calls_reuses_a_few_blocks(device):
    engine = lz.Engine(device)
    primitive, zeros = Affine(engine, DESC), engine.from_numpy(0 * X)
    value = engine.from_numpy(X)
    for _ in range(50):
        value = primitive(srcs=[zeros, value]).dst
    assert engine.pool.statistics().misses <= 4
    np.testing.assert_array_equal(value.numpy(), X.astype(np.float64) * 2.0**50)


def test_a_recycled_block_is_safe_on_another_queue(device):
    engine = lz.Engine(device)
    values = random_values(1 << 20)
    src = engine.from_numpy(values)
    primitive, queue = Affine(engine, src.desc), ze.CommandQueue(engine.context, device)
    dst, address = primitive(srcs=[src, src]).dst, src.address
    src.destroy()
    recycled = engine.empty(dst.desc)
    assert recycled.address == address
    with engine.record() as commands:
        commands.append_fill(recycled)
    assert engine.synchronize(0)
    queue.execute(commands)
    queue.synchronize()
    np.testing.assert_array_equal(dst.numpy(), affine(values, values))


def test_host_memory_is_not_recycled_under_a_call(device):
    engine = lz.Engine(device)
    src = engine.from_numpy(X, kind="host")
    dst = Affine(engine, DESC)(srcs=[src, src]).dst
    idle = engine.pool.statistics().idle
    del src
    assert engine.pool.statistics().idle == idle
    np.testing.assert_array_equal(dst.numpy(), affine(X, X))
    assert engine.pool.statistics().idle > idle


def test_recording_does_not_wait_for_queued_lists(engine, primitive, srcs):
    dst = poisoned(engine)
    with held_back(engine):
        with engine.record() as commands:
            primitive.append(commands, srcs=srcs, dst=dst)
        engine.execute(commands)
        assert not engine.synchronize(0)
    np.testing.assert_array_equal(dst.numpy(), affine(X, Y, TABLE))


def test_dropping_everything_with_calls_in_flight_frees_everything(device):
    with no_leaks():
        engine = lz.Engine(device)
        src = engine.from_numpy(X, kind="host")
        primitive = Affine(engine, DESC, TABLE)
        primitive(srcs=[src, src])
        alive = weakref.ref(engine)
        del engine, src, primitive
        assert alive() is None
