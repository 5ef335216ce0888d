"""Memory's views, copies, fills, text and pickles, against NumPy's."""

import copy
import pickle
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz import MemoryDesc

SHAPE = (3, 5, 4, 6)
INDICES = [
    1,
    -1,
    np.s_[1:, ::2],
    np.s_[..., 1::4],
    np.s_[None, 2, ..., None, -2],
    np.s_[2:2],
    np.s_[:, 9:],
    np.s_[:, 3:2:-1],
    np.s_[np.int64(2), 4, 3, 5],
    np.s_[:: 10**30],
    np.s_[::-1],
    np.s_[None, 2:0:-1, 1, ..., ::-4],
    np.s_[::-1, :0],
    (),
]


def values(dtype="f32", shape=SHAPE):
    numbers = np.random.default_rng(0).uniform(0, 7, shape)
    return numbers.astype(MemoryDesc((), dtype).dtype)


def assert_holds(memory, expected):
    actual = memory.numpy()
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert np.array_equal(actual.astype(np.float64), expected.astype(np.float64))


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_indexing_gives_numpys_views(engine, layout):
    for index in INDICES:
        array = values()
        memory = engine.from_numpy(array, layout)
        view = memory[index]
        assert_holds(view, np.asarray(array[index]))
        view.write(np.full(view.shape, -1, np.float32))
        array[index] = -1
        assert_holds(memory, array)


def test_reshapes_and_transposes_are_views_exactly_where_numpys_are(engine):
    array = values()
    memory = engine.from_numpy(array)
    for axes in [(0, 1, 2, 3), (1, 0, 2, 3), (0, -1, 1, 2), (3, 2, 1, 0)]:
        for index in [..., np.s_[..., ::2], np.s_[:, 1:2]]:
            ours, theirs = (whole.transpose(*axes)[index] for whole in (memory, array))
            for shape in [(-1,), (ours.shape[0], 1, -1), (-1, ours.shape[-1]), (*ours.shape, 1)]:
                if np.shares_memory(theirs.reshape(shape), array):
                    assert ours.reshape(shape).address == ours.address
                    assert_holds(ours.reshape(*shape), theirs.reshape(shape))
                else:
                    with pytest.raises(ValueError, match=r"reshape its copy\('nchw'\)"):
                        ours.reshape(shape)
    assert_holds(memory.T, array.T)
    assert memory[:0].reshape(7, 0, 2).shape == (7, 0, 2)


def test_sizes_items_and_iteration(engine):
    array = values("s32")
    memory = engine.from_numpy(array)
    assert (len(memory), memory.ndim, memory.size, memory.nbytes) == (3, 4, 360, 1440)
    assert [row[1, 2, 3].item() for row in memory] == array[:, 1, 2, 3].tolist()
    assert type(memory[0, 0, 0, :1].item()) is int


def test_a_number_is_the_element_and_not_its_bytes_as_text(engine):
    digit = engine.from_numpy(np.uint8([ord("1")]), kind="host")
    assert (int(digit), float(digit)) == (49, 49.0)


def test_whole_samples_of_a_blocked_layout_are_a_view(engine):
    array = values()
    assert_holds(engine.from_numpy(array, "nChw8c")[1:], array[1:])


REFUSALS = {
    "outside axis 1": lambda m: m[0, 5],
    "names 5 axes": lambda m: m[0, 0, 0, 0, 0],
    "one ellipsis": lambda m: m[..., ...],
    "src has a negative step": lambda m: lz.SoftmaxForward(m.engine, m.desc)(src=m[::-1]),
    "a reversed Memory.* the shape": lambda m: m[::-1].reshape(-1),
    r"needs one element, but the shape is \(3,\)": lambda m: float(m[::-1, 0, 0, 0]),
    "array has shape": lambda m: m[::-1].write(np.float32(1)),
    r"primitive\(src=...\)": lambda m: lz.SoftmaxForward(m.engine, m.desc)(m),
    r"append\(commands, src=..., dst=...\)": lambda m: lz.SoftmaxForward(m.engine, m.desc).append(
        lz.ze.CommandList(m.engine.context, m.engine.device), m, m
    ),
    "needs a type after it": lambda m: m.engine.empty(3, "host"),
    "Gather takes an array": lambda m: m[[0, 1]],
    "got True": lambda m: m[True],
    "the limit is 6": lambda m: m[None, None, None],
    "cannot hold the elements": lambda m: m.reshape(7, -1),
    r"shape \(-1, -1\) cannot": lambda m: m.reshape(-1, -1),
    "each of the 4 axes once": lambda m: m.transpose(0, 1, 1, 2),
    "needs one element": lambda m: m.item(),
    "no length": lambda m: len(m[0, 0, 0, 0]),
    "does not compare": lambda m: 1 in m,
    "along its first axis": lambda m: m.copy("nChw8c")[:, :2],
    "no other shape": lambda m: m.copy("nChw8c").reshape(-1),
    "must start on a byte": lambda m: m.astype("u4")[..., 1:],
    "must be a number": lambda m: m.fill("1"),
    "from 0 to 255": lambda m: m.engine.empty(3, "u8").fill(256),
    "from -8 to 7": lambda m: m.engine.empty(4, "s4").fill(float("nan")),
    "does not broadcast": lambda m: m.__setitem__(0, m[0, :2]),
    "convert it with astype": lambda m: m.__setitem__(0, np.ones(6)),
    "must be a sequence": lambda m: lz.Sum(m.engine, m),
    r"as in \(\(2, 3\), 'f32'\)": lambda m: m.engine.zeros((2, 3)),
    "has its own type and layout": lambda m: m.engine.zeros(m.desc, dtype="f16"),
    "int4; got 100": lambda m: m.engine.empty(2, "s4").__setitem__(..., [1, 100]),
    "uint8; got 300": lambda m: m.engine.empty(1, "u8").__setitem__(..., [300]),
    "number; got None": lambda m: m.__setitem__(..., [None]),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals(engine, message):
    memory = engine.from_numpy(array := values())
    with pytest.raises((ValueError, TypeError, IndexError), match=message):
        REFUSALS[message](memory)
    assert_holds(memory, array)


TYPES = ["f32", "s8", "s64", "bf16", "bool", "e4m3", "u4"]


@pytest.mark.quick(4)
@pytest.mark.parametrize("layout", ["nhwc", "nChw8c"])
@pytest.mark.parametrize("new", TYPES)
@pytest.mark.parametrize("old", TYPES)
def test_astype_converts_as_numpy_does(engine, old, new, layout):
    array = values(old)
    result = engine.from_numpy(array, layout).astype(new)
    assert result.desc == MemoryDesc(SHAPE, new, layout)
    assert_holds(result, array.astype(np.float32).astype(result.dtype))


def test_astype_keeps_all_bits_of_integers(engine):
    array = np.array([2**40 + 2**30 + 1, -(2**24) - 1, 300])
    assert_holds(engine.from_numpy(array).astype("s32"), array.astype(np.int32))


@pytest.mark.quick(3)
@pytest.mark.parametrize("dtype", TYPES)
def test_copies_are_dense_and_apart(engine, dtype):
    array = values(dtype)
    memory = engine.from_numpy(array, kind="host")
    copies = [copy.deepcopy(memory), memory.copy("nChw8c"), memory[:, ::2].copy()]
    memory.fill(0)
    assert [(own.kind, own.desc.layout) for own in copies] == [
        ("host", layout) for layout in ("nchw", "nChw8c", "nchw")
    ]
    for own, expected in zip(copies, [array, array, array[:, ::2]], strict=True):
        assert_holds(own, expected)


@pytest.mark.quick(3)
@pytest.mark.parametrize("dtype", TYPES)
def test_a_fill_spares_gaps_and_padding(engine, dtype):
    array = values(dtype)
    memory = engine.from_numpy(array)
    memory[:, 1::2, :, :3].fill(3)
    array[:, 1::2, :, :3] = 3
    assert_holds(memory, array)
    blocked = engine.zeros(SHAPE, dtype, "nChw8c")
    blocked.fill(1)
    stored = blocked.view(((3, 4, 6, 8), dtype)).numpy().astype(np.float32)
    assert (stored == (np.arange(8) < 5)).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", ["f16", "e4m3", "e5m2"])
def test_numbers_beyond_a_float_are_stored_as_astype_stores_them(engine, dtype):
    numbers = [1e6, -np.inf, np.nan, 3]
    filled, assigned = (engine.zeros(4, dtype) for _ in range(2))
    assigned[:] = numbers
    for element, number in zip(filled, numbers, strict=True):
        element.fill(number)
    converted = engine.from_numpy(np.float32(numbers)).astype(dtype)
    for memory in (filled, assigned):
        np.testing.assert_array_equal(*(m.numpy().astype(float) for m in (memory, converted)))


def test_an_integer_beyond_all_floats_is_infinite(engine):
    memory = engine.empty(1, "f32")
    memory.fill(-(10**400))
    assert memory.item() == -np.inf


def test_views_of_a_reversed_view_are_numpys(engine):
    array = values()
    memory = engine.from_numpy(array, kind="host")
    for view in (
        lambda whole: whole[::-1][1:, ::-2].T[::-1, 1],
        lambda whole: np.flip(whole).reshape(15, -1)[::2],
        lambda whole: whole[:, ::-1].reshape(3, 5, 1, 24).transpose(1, 3, 0, 2),
        lambda whole: list(whole[::-1, ::-1])[2],
    ):
        ours, theirs = view(memory), view(array)
        assert isinstance(ours, lz.ReversedView) and (len(ours), ours.size) == (
            len(theirs),
            theirs.size,
        )
        assert repr(ours).endswith(f"\n{np.array2string(theirs, separator=', ')}>")
        for same in (ours, pickle.loads(pickle.dumps(ours))):
            assert_holds(same, theirs)
        np.asarray(ours)[0] = theirs[0] = -1
        ours[-1].fill(-2)
        theirs[-1] = -2
        assert_holds(memory, array)
    assert (memory[::-1][::-1].desc, memory[::-1][0].address) == (memory.desc, memory[2].address)
    with pytest.raises(BufferError, match="negative step"):
        np.from_dlpack(memory[::-1])


@pytest.mark.quick(3)
@pytest.mark.parametrize("layout", ["nhwc", "nChw8c"])
@pytest.mark.parametrize("dtype", TYPES)
def test_a_reversed_view_is_copied_and_assigned(engine, dtype, layout):
    array = values(dtype)
    memory = engine.from_numpy(array, layout)
    index = np.s_[::-1, :, ::-1] if layout == "nhwc" else np.s_[::-1]
    copied = memory[index].copy()
    assert copied.desc == memory.desc
    assert_holds(copied, array[index])
    memory[index] = memory
    assert_holds(memory, array[index])


def test_assignments(engine):
    array = values()
    memory = engine.from_numpy(array)
    for whole in (memory, array):
        whole[1:] = whole[:-1]
        whole[0, :, 1] = whole[2, 0, 0]
        whole[2, 1:3, ::3] = [1, 2, 3, 4, 5, 6]
        whole[1, 0] = np.arange(4, dtype=np.float32)[:, None]
        whole[..., 5] = -np.inf
        whole[0, 4] = whole[1:2, 2:3, :1]
        whole[1, 1, 1] = np.float32([[[6, 5, 4, 3, 2, 1]]])
        whole[::-1, 0] = whole[:, 1, ::-1]
        whole[2, ::-1, ::-1] = whole[0, 0]
        whole[1, ::-1][:2, ::-1] = np.arange(4, dtype=np.float32)[:, None]
        whole[0, 2, 2, ::-2] = [7, 8, 9]
        whole[1, 2].fill(whole[2, 0, 0, 0])
    assert_holds(memory, array)


def test_the_host_sees_a_fill_of_shared_bytes_at_once(engine):
    memory = engine.zeros(1 << 22, "s32", kind="host")
    shared = np.asarray(memory)
    memory.fill(7)
    assert shared[-1] == 7


def test_zeros_reuses_no_old_values(engine):
    engine.from_numpy(values()).destroy()
    assert_holds(engine.zeros(MemoryDesc(SHAPE, "f32")), np.zeros(SHAPE, np.float32))


def test_a_shape_and_a_type_stand_for_a_descriptor(engine):
    desc = MemoryDesc((2, 3), "f16")
    pair = ((2, 3), np.float16)
    assert engine.empty(pair, "host").desc == engine.empty([2, 3], dtype="f16").desc == desc
    assert lz.post_ops.Binary("add", pair) == lz.post_ops.Binary("add", desc)
    planned = lz.Sum(engine.target, [pair, pair], dst=((2, 3), "f32", "ba"))
    assert planned.inputs["srcs"] == (desc, desc)
    assert planned.outputs["dst"] == MemoryDesc((2, 3), "f32", "ba")
    assert engine.zeros(np.prod([2, 3]), "f16").shape == (6,)
    assert engine.zeros(np.array([2, 3]), "f16").desc == desc


def test_a_users_subclass_gets_its_own_tuples(engine):
    class Named(lz.SoftmaxForward):
        def __init__(self, home, size_and_name):
            super().__init__(home, ((2, size_and_name[0]), "f32"))

    assert Named(engine.target, (3, "scores")).inputs["src"].shape == (2, 3)


@pytest.mark.parametrize(
    ("shape", "dtype", "layout"),
    [
        ((2, 3), "f32", None),
        ((), "s64", None),
        ((2, 21, 9, 3000), "f16", "nChw8c"),
        ((7, 1501), "s4", "ba"),
        ((40, 40), "bf16", None),
    ],
)
def test_repr_has_numpys_text_of_the_values(engine, shape, dtype, layout):
    array = np.asarray(values(dtype, shape))
    shown = array.astype({"s4": np.int8, "bf16": np.float32}.get(dtype, array.dtype))
    memory = engine.from_numpy(array, layout)
    text = np.array2string(shown, separator=", ")
    assert repr(memory) == f"<Memory {memory.desc!r} in device memory\n{text}>"
    memory.destroy()
    assert repr(memory).endswith("memory, destroyed>")


def test_repr_fetches_only_what_it_shows(engine):
    memory = engine.zeros((4000, 4000), "f32")
    with lz.Profiler(engine, copy_gb_per_s=1) as profile:
        repr(memory)
    assert 0 < sum(record.nbytes for record in profile.records) < 10_000


def test_errors_and_probes_fetch_no_values(engine):
    memory = engine.zeros(3, "u8")
    with lz.Profiler(engine, copy_gb_per_s=1) as profile, engine.record() as commands:
        # PyTorch, CuPy and dpctl ask for these, of every object that they are given.
        for name in ("__cuda_array_interface__", "__sycl_usm_array_interface__"):
            hasattr(memory, name)
        for refused in (
            lambda: np.asarray(memory, copy=False),
            lambda: memory.__dlpack__(dl_device=(2, 99)),
            lambda: commands.append_fill(memory, b"ab"),
            lambda: commands.append_timestamp(memory),
            lambda: lz.SoftmaxForward(engine, memory[0]),
        ):
            with pytest.raises((ValueError, TypeError, BufferError)):
                refused()
    assert not profile.records


@pytest.mark.parametrize("dtype", TYPES)
def test_a_pickle_returns_to_its_engine(engine, dtype):
    array, newer = values(dtype), lz.Engine(engine.device)
    loaded = pickle.loads(pickle.dumps(engine.from_numpy(array, "nhwc", kind="host")[:, :, ::2]))
    assert (loaded.engine, loaded.kind, loaded.desc.layout) == (engine, "host", "nhwc")
    assert loaded.engine is not newer
    assert_holds(loaded, array[:, :, ::2])


def test_a_pickle_takes_an_engine_of_another_process(engine):
    script = """
import pickle, sys, dnnl_lz as lz
data = sys.stdin.buffer.read()
first, engine = pickle.loads(data), lz.Engine()
print(first.numpy().astype(float).tolist(), pickle.loads(data).engine is engine)
"""
    data = pickle.dumps(engine.from_numpy(np.array([1.5, -2], ml_dtypes.bfloat16)))
    run = subprocess.run(
        [sys.executable, "-c", script], input=data, capture_output=True, check=True
    )
    assert run.stdout.strip() == b"[1.5, -2.0] True"
