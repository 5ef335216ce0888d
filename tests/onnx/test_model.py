"""Running a model: feeds, outputs, the cache of lists, and threads."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz._graph.player import Player
from dnnl_lz._runtime.exchange import hides_memory
from tests.onnx.support import computed, integers, model_for, model_of, normal

GRAPH = """(float[N, 100] x, float[?, 100] w) => (float[N, 100] sum, float[N, 100] same) {
    sum = Add(x, w) same = Identity(x)
}"""
LOOKUP = "(int64[A, B] ids) => (float[A, B, 100] y) { y = Gather(table, ids) }"
W, X, TABLE = normal(1, 100), normal(2, 100), normal(7, 100)


class Builds(list):
    """A `progress` that has an entry for each list that was built."""

    def __call__(self, done, total):
        self.extend([total] * (done == total))


@pytest.fixture
def model(engine):
    return lz.onnx.load(model_of(GRAPH, {"w": W}), engine)


def test_inputs_and_outputs_are_described_as_by_onnx_runtime(model):
    (x,) = model.get_inputs()
    assert (x.name, x.type, x.shape, x.dtype) == ("x", "tensor(float)", ["N", 100], np.float32)
    assert [output.name for output in model.get_outputs()] == ["sum", "same"]
    x.shape[0] = 1
    assert model.get_inputs()[0].shape == ["N", 100]


def test_outputs_come_as_they_are_asked_for_and_are_never_reused(model):
    first = model.run(["same", "sum", "same"], {"x": X})
    model.run(["same", "sum", "same"], {"x": -X})
    np.testing.assert_array_equal(first, [X, X + W, X])
    np.testing.assert_array_equal(model.run([], input_feed={"x": X}), [X + W, X])


def test_a_weight_that_is_also_an_input_may_be_fed(model):
    for feeds, w in (({"w": 2 * W}, 2 * W), ({}, W)):
        np.testing.assert_array_equal(model.run(["sum"], {"x": X, **feeds})[0], X + w)


@pytest.mark.parametrize("x", [np.asfortranarray(X), X[::-1], X.astype(">f4"), X[:0]])
def test_an_array_may_lie_in_any_way(model, x):
    np.testing.assert_array_equal(model.run(None, {"x": x})[0], x + W)


@pytest.mark.parametrize("layout", ["ab", "ba"])
def test_memory_goes_in_and_comes_out(model, engine, layout):
    once, _ = model.run(None, {"x": engine.from_numpy(X, layout)}, on_device=True)
    twice, _ = model.run(None, {"x": once}, on_device=True)
    assert isinstance(once, lz.Memory)
    np.testing.assert_array_equal([once.numpy(), twice.numpy()], [X + W, X + W + W])


def work_of(engine, function, *arguments):
    """The result of a call, and the kinds of the commands that it gave the device."""
    with lz.Profiler(engine) as profile:
        result = function(*arguments)
    return result, [record.kind for record in profile.records]


@pytest.fixture
def recorded(monkeypatch):
    """It has an entry for each list that is recorded."""
    found, record = [], Player.record
    monkeypatch.setattr(Player, "record", lambda *args: found.append(1) or record(*args))
    return found


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """Kernels cannot reach NumPy's memory, and a list is recorded only if it may run again."""
    monkeypatch.setattr("dnnl_lz._runtime.exchange.hides_memory", lambda device: True)


def swapping(engine, count):
    """Each output is twice the next input, and can be fed back."""
    sides = [", ".join(f"float[2, 100] {x}{n}" for n in range(count)) for x in "xy"]
    nodes = " ".join(f"y{n} = Add(x{(n + 1) % count}, x{(n + 1) % count})" for n in range(count))
    return lz.onnx.load(model_of(f"({sides[0]}) => ({sides[1]}) {{ {nodes} }}"), engine)


@pytest.mark.usefixtures("as_on_a_gpu")
def test_a_loop_on_the_device_copies_nothing_and_replays_a_few_lists(device, recorded):
    engine, count, turns = lz.Engine(device), 5, 20
    model, start = swapping(engine, count), normal(count, 2, 100)
    state, rng = list(map(engine.from_numpy, start)), np.random.default_rng(0)

    def step():
        outputs = model.run(None, {f"x{n}": x for n, x in enumerate(state)}, on_device=True)
        engine.synchronize()
        while state:
            state.pop(rng.integers(len(state)))
        state.extend(outputs)

    for _ in range(turns - 1):
        step()
    assert work_of(engine, step)[1] == ["kernel"] * count
    assert len(recorded) <= 3
    np.testing.assert_array_equal([x.numpy() for x in state], 2**turns * np.roll(start, -turns, 0))


@pytest.mark.usefixtures("as_on_a_gpu")
def test_addresses_that_keep_changing_share_one_list_until_some_come_back(device, recorded):
    engine = lz.Engine(device)
    model, feeds = swapping(engine, 1), [engine.from_numpy(X + n) for n in range(12)]
    kept = [model.run(None, {"x0": x}, on_device=True)[0] for x in feeds]
    assert len(recorded) == 5
    for _ in range(3):
        kinds = work_of(engine, lambda: len(model.run(None, {"x0": kept[0]}, on_device=True)))[1]
    assert (kinds, len(recorded)) == (["kernel"], 6)
    np.testing.assert_array_equal([y.numpy() for y in kept], [2 * (X + n) for n in range(12)])


@pytest.mark.usefixtures("as_on_a_gpu")
@pytest.mark.parametrize("count", [4, 5, 7])
def test_a_round_of_feeds_stops_recording_however_long_it_is(engine, recorded, count):
    model, feeds = swapping(engine, 1), [engine.from_numpy(X + n) for n in range(count)]
    for _ in range(4):
        recorded.clear()
        results = [model.run(None, {"x0": x})[0] for x in feeds]
    assert not recorded
    np.testing.assert_array_equal(results, [2 * (X + n) for n in range(count)])


def test_a_list_keeps_no_feed_and_no_output_from_the_pool(device):
    engine = lz.Engine(device)
    model, x = swapping(engine, 1), engine.from_numpy(X)
    (y,) = model.run(None, {"x0": x}, on_device=True)
    engine.synchronize()
    before = engine.pool.statistics().in_use
    del x, y
    assert engine.pool.statistics().in_use <= before - 2 * X.nbytes
    engine.pool.release()
    (y,) = model.run(None, {"x0": engine.from_numpy(-X)}, on_device=True)
    np.testing.assert_array_equal(y.numpy(), -2 * X)


def test_a_cpu_reads_and_writes_arrays_in_place(engine):
    if engine.device.type != "cpu" or hides_memory(engine.device):
        pytest.skip("only a CPU's kernels reach NumPy's memory")
    model, x = swapping(engine, 1), X.copy()
    model.run(None, {"x0": x})
    (y,), kinds = work_of(engine, model.run, None, {"x0": x})
    assert kinds == ["kernel"]
    (z,) = model.run(None, {"x0": x}, on_device=True)
    x[...] = 0
    np.testing.assert_array_equal([y, z.numpy()], [2 * X, 2 * X])


@pytest.mark.parametrize("kind", ["unaligned", "host", "unaligned array"])
def test_a_feed_that_kernels_cannot_take_is_copied_before_the_run_returns(engine, kind):
    room = np.zeros(X.size + 1, X.dtype)
    x = {
        "unaligned": lambda: engine.from_numpy(room)[1:].reshape(X.shape),
        "host": lambda: engine.from_numpy(X, kind="host"),
        "unaligned array": lambda: room[1:].reshape(X.shape),
    }[kind]()
    target = np.asarray(x) if kind == "host" else x
    target[...] = X
    (y,) = swapping(engine, 1).run(None, {"x0": x}, on_device=True)
    target[...] = 0
    np.testing.assert_array_equal(y.numpy(), 2 * X)


def test_a_destroyed_feed(model, engine):
    x = engine.from_numpy(X)
    x.destroy()
    with pytest.raises(ValueError, match="destroyed"):
        model.run(None, {"x": x})


def test_indices_in_strided_memory(engine):
    ids, model = integers(0, 7, 2, 3), lz.onnx.load(model_of(LOOKUP, {"table": TABLE}), engine)
    (y,) = model.run(None, {"ids": engine.from_numpy(ids, "ba")})
    np.testing.assert_array_equal(y, TABLE[ids])


def test_more_axes_than_a_memory_has(engine):
    x = normal(2, 1, 3, 1, 2, 2, 1, 2)
    np.testing.assert_array_equal(computed(engine, "y = Transpose(x)", {"x": x}), x.T)


@pytest.mark.parametrize(
    ("names", "feeds", "error", "words"),
    [
        (None, {}, ValueError, r"the inputs \['x'\] are not fed"),
        (None, {"x": X, "z": X}, ValueError, r"no input 'z'; its inputs are \['x'\]"),
        (None, [X], TypeError, "must map names to arrays"),
        (None, {"x": X.astype(float)}, TypeError, "'x' must be float32; got float64"),
        (None, {"x": None}, TypeError, "'x' must be float32; got object"),
        (None, {"x": np.ma.masked_less(X, 0)}, TypeError, "'x' has masked elements"),
        (None, {"x": X[0]}, ValueError, r"the shape \['N', 100\]; got \[100\]"),
        (None, {"x": X[:, :5]}, ValueError, r"the shape \['N', 100\]; got \[2, 5\]"),
        (None, {"x": X, "w": normal(3, 100)}, ValueError, "Add sum: the shapes .* do not broad"),
        (["y"], {"x": X}, ValueError, r"no output 'y'; its outputs are \['sum', 'same'\]"),
        ("sum", {"x": X}, TypeError, "output_names must be a list or None"),
    ],
)
def test_a_wrong_call(model, names, feeds, error, words):
    with pytest.raises(error, match=words):
        model.run(names, feeds)


def test_memory_of_another_engine(model, device):
    with pytest.raises(ValueError, match="'x' is Memory of another engine"):
        model.run(None, {"x": lz.Engine(device).from_numpy(X)})


@pytest.mark.parametrize("index", [7, -8, 2**40])
def test_an_index_out_of_range_is_reported_and_then_forgotten(engine, index):
    model = lz.onnx.load(model_of(LOOKUP, {"table": TABLE}), engine)
    with pytest.raises(IndexError, match="out of range in Gather y"):
        model.run(None, {"ids": np.int64([[0, index]])})
    (y,) = model.run(None, {"ids": np.int64([[6, -7]])})
    np.testing.assert_array_equal(y, TABLE[[[6, 0]]])


def test_the_least_recently_used_list_is_dropped(engine):
    builds = Builds()
    model = lz.onnx.load(model_of(GRAPH, {"w": W}), engine, cache_size=2, progress=builds)
    for rows, count in [(1, 1), (2, 2), (1, 2), (3, 3), (1, 3), (2, 4)]:
        x = normal(rows, 100)
        np.testing.assert_array_equal(model.run(None, {"x": x})[0], x + W)
        assert len(builds) == count


def test_lists_share_their_weights_and_give_their_memory_back(device):
    engine, table = lz.Engine(device), normal(10_000, 100)
    model = lz.onnx.load(model_of(LOOKUP, {"table": table}), engine)
    for length in range(2, 6):
        model.run(None, {"ids": integers(0, 7, 1, length)})
    assert table.nbytes <= engine.pool.statistics().in_use < 1.5 * table.nbytes
    del model
    engine.synchronize()
    assert engine.pool.statistics().in_use < table.nbytes / 2


def test_only_feeds_that_decide_a_shape_or_a_branch_are_kept_by_value(engine):
    builds = Builds()
    graph = """(float[2, 100] x, int64[2] shape, bool turn) => (float[?, ?] y) {
        r = Reshape(x, shape)
        y = If<then_branch = t () => (float[?, ?] a) { a = Transpose(r) },
               else_branch = e () => (float[?, ?] b) { b = Identity(r) }>(turn)
    }"""
    model = lz.onnx.load(model_of(graph), engine, progress=builds)
    for x, shape, turn in [(X, (4, 50), False), (X, (50, 4), False), (X, (4, 50), True)] * 2:
        x = x + len(builds)
        feeds = {"x": x, "shape": engine.from_numpy(np.int64(shape)), "turn": np.bool_(turn)}
        (y,) = model.run(None, feeds)
        np.testing.assert_array_equal(y, x.reshape(shape).T if turn else x.reshape(shape))
    assert len(builds) == 3
    assert model.operators == ["Identity", "If", "Reshape", "Transpose"]


def test_a_shape_that_depends_on_a_kernel_is_refused(engine):
    with pytest.raises(lz.onnx.UnsupportedError, match=r"of Expand y .* the result of ArgMax n"):
        computed(engine, "n = ArgMax(x) y = Expand(x, n)", {"x": normal(4)})


@pytest.mark.parametrize("copies_arrays", [False, True])
def test_threads_share_a_model_while_its_lists_come_and_go(engine, request, copies_arrays):
    if copies_arrays:
        request.getfixturevalue("as_on_a_gpu")
    graph = "(float[N, 100] x) => (float[N, 100] y) { s = Softmax(x) y = Add(s, x) }"
    model = lz.onnx.load(model_of(graph), engine, cache_size=2)

    def work(seed):
        rng = np.random.default_rng(seed)
        for turn in range(40):
            x = rng.standard_normal((rng.integers(2, 5), 100), np.float32)
            feed = engine.from_numpy(x) if turn % 3 == 0 else x
            (y,) = model.run(None, {"x": feed}, on_device=turn % 2 == 0)
            np.testing.assert_allclose(y, x + np.exp(x) / np.exp(x).sum(1)[:, None], atol=1e-6)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_layers_have_the_names_of_their_nodes(model):
    layers = model.time_layers({"x": X})
    assert layers[0][:2] == ("Add sum", "Binary")
    assert all(0 <= layer.seconds < 1 for layer in layers)


def test_a_profile_names_the_nodes(engine):
    feeds = {"x": normal(2, 8)}
    model = lz.onnx.load(model_for("a = Softmax(x) y = Softmax(a)", feeds), engine)
    model.run(None, feeds)
    with lz.Profiler(engine) as profile:
        model.run(None, feeds)
    layers = [record.layer for record in profile.records if record.kind == "kernel"]
    assert layers == ["Softmax a", "Softmax y"] == [own.label for own in model.time_layers(feeds)]
