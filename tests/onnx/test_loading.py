"""Files as people have them, damaged ones, and those that need what is not implemented."""

import os
import pickle
from pathlib import Path

import numpy as np
import pytest

import dnnl_lz as lz
from tests.onnx.support import INT4, model_of, normal, onnx
from tests.ze.support import run_python

WEIGHTS = normal(100)
ADD = "(float[N, 100] x) => (float[N, 100] y) { y = Add(x, w) }"


def assert_adds(model, rows=2):
    x = normal(rows, 100)
    np.testing.assert_array_equal(model.run(None, {"x": x})[0], x + WEIGHTS)


def save_external(folder, **changes):
    """model.onnx and model.data, with `changes` to what the first says of the second."""
    folder.mkdir(exist_ok=True)
    (folder / "model.data").write_bytes(bytes(8) + WEIGHTS.tobytes())
    model = model_of(ADD, {"w": WEIGHTS})
    tensor = model.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = tensor.EXTERNAL
    for key, value in ({"location": "model.data", "offset": 8, "length": 400} | changes).items():
        tensor.external_data.add(key=key, value=str(value))
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def missing_from(graph, weights=None, opset=21):
    with pytest.raises(lz.onnx.UnsupportedError) as caught:
        lz.onnx.load(model_of(graph, weights, opset))
    return caught.value


def test_a_path_bytes_or_a_parsed_model(engine, tmp_path):
    model, path = model_of(ADD, {"w": WEIGHTS}), tmp_path / "named like text.json"
    path.write_bytes(model.SerializeToString())
    for source in (path, str(path), path.read_bytes(), model):
        assert_adds(lz.onnx.load(source, engine))
    assert model == model_of(ADD, {"w": WEIGHTS})


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"path": 3}, TypeError, "a path, bytes or a ModelProto"),
        ({"path": "absent.onnx"}, FileNotFoundError, "absent.onnx"),
        ({"engine": "cpu"}, TypeError, "engine must be an Engine"),
        ({"math": "fast"}, ValueError, "math must be one of"),
        ({"cache_size": 0}, ValueError, "cache_size"),
        ({"progress": True}, TypeError, "progress must be a function"),
    ],
)
def test_a_wrong_argument(options, error, words):
    with pytest.raises(error, match=words):
        lz.onnx.load(**{"path": model_of(ADD, {"w": WEIGHTS}), **options})


def test_a_file_cut_anywhere_is_refused(engine):
    model = model_of(ADD, {"w": WEIGHTS})
    del model.opset_import[1:]
    whole = model.SerializeToString()
    for length in range(len(whole)):
        with pytest.raises(ValueError, match="no ONNX file, or it is cut off"):
            lz.onnx.load(whole[:length], engine)


@pytest.mark.parametrize(
    "content", [b"version https://git-lfs\noid sha256:0\n", b"PK\3\4" + bytes(40), b"<html>"]
)
def test_a_foreign_file_is_named(content, tmp_path):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(ValueError, match=r"model\.onnx: it is no ONNX file"):
        lz.onnx.load(tmp_path / "model.onnx")


def test_a_changed_byte_gives_a_model_or_a_clear_error(engine):
    graph = """(float[N, 4] x) => (float[N, 4] y) {
        s = Shape(x) c = ConstantOfShape<value = float[1] {2}>(s) p = own.Twice(c)
        y = Softmax<axis = 1>(p)
    } <domain: "own", opset_import: ["": 21]> Twice (a) => (b) { b = Add(a, a) }"""
    whole, refusals = model_of(graph, {"w": np.ones(2, np.float32)}).SerializeToString(), []
    for at in range(len(whole)):
        for byte in (0, 0x1B, whole[at] ^ 1, whole[at] ^ 0x80):
            try:
                lz.onnx.load(whole[:at] + bytes([byte]) + whole[at + 1 :], engine)
            except ValueError as error:
                refusals.append(str(error).replace("\n", ""))
    assert len(refusals) > len(whole)
    assert all(map(str.isprintable, refusals))


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ("y = Add(x, nowhere)", "Add y reads 'nowhere', which nothing before it defines"),
        ("z = Relu(x)", "the output 'y'"),
        ("y = Relu(x, x)", "input size 2"),
        ("y = Softmax<axis = 1.5>(x)", "axis"),
        ("y = If<then_branch = 1, else_branch = e () => (x) {}>(x)", "then_branch of If y"),
        ("y = other.Relu(x)", "the domain 'other'"),
    ],
)
def test_a_malformed_graph(nodes, words):
    with pytest.raises(ValueError, match=words):
        lz.onnx.load(model_of(f"(float[2] x) => (float[2] y) {{ {nodes} }}"))


def test_a_weight_with_too_few_bytes():
    model = model_of(ADD, {"w": WEIGHTS})
    model.graph.initializer[0].raw_data = bytes(396)
    with pytest.raises(ValueError, match="the tensor 'w' cannot be read"):
        lz.onnx.load(model)


def test_local_functions_are_expanded_unless_they_call_themselves(engine):
    graph = """(float[N, 100] x) => (float[N, 100] y) {{ y = own.Plus(x, w) }}
    <domain: "own", opset_import: ["": 21, "own": 1]> Plus (a, b) => (c) {{ c = {}(a, b) }}"""
    assert_adds(lz.onnx.load(model_of(graph.format("Add"), {"w": WEIGHTS}), engine))
    with pytest.raises(ValueError, match="the function 'Plus' calls itself"):
        lz.onnx.load(model_of(graph.format("own.Plus"), {"w": WEIGHTS}))


def with_functions(nodes, *functions, opset=21):
    header = f'<domain: "own", opset_import: ["": {opset}, "own": 1]>'
    graph = f"(float[2] x) => (float[2] y) {{ {nodes} }}"
    return model_of(header.join([graph, *functions]))


@pytest.mark.parametrize(
    ("nodes", "slope"),
    [
        ("y = own.Leaky(x)", 0.5),
        ("y = own.Leaky<a = 2.0>(x)", 2),
        ("y = own.Outer(x)", 0.5),
        ("t = own.Outer<b = 3.0>(x) y = own.Outer(t)", 1.5),
    ],
)
def test_a_function_has_its_own_defaults_names_and_opset(engine, nodes, slope):
    leaky = """Leaky <a: float = 0.5> (v, low) => (w, t) {
        t = Clip(v, low) x = Constant<value = bool {1}>()
        w = If<then_branch = p () => (y) { y = LeakyRelu<alpha: float = @a>(t) },
               else_branch = q () => (y) { y = Neg(t) }>(x)
    }"""
    outer = "Outer <b> (y) => (x) { x = own.Leaky<a: float = @b>(y) }"
    model = lz.onnx.load(with_functions(nodes, leaky, outer, opset=18), engine)
    assert model.run(None, {"x": np.float32([-1, 2])})[0].tolist() == [-slope, 2]


@pytest.mark.parametrize(
    ("body", "depth", "words"),
    [("t = own.F{0}(x) y = own.F{0}(t)", 40, "expand to more"), ("y = own.F{0}(x)", 3000, "depth")],
)
def test_functions_that_expand_too_far(body, depth, words):
    functions = (f"F{n} (x) => (y) {{ {body.format(n + 1)} }}" for n in range(depth))
    with pytest.raises(ValueError, match=words):
        lz.onnx.load(with_functions("y = own.F0(x)", *functions))


def test_a_file_for_each_weight_keeps_few_open(engine, tmp_path):
    source = model_of(ADD, {f"unused{n}": WEIGHTS for n in range(60)} | {"w": WEIGHTS})
    options = {"all_tensors_to_one_file": False, "size_threshold": 0}
    onnx.save(source, tmp_path / "model.onnx", save_as_external_data=True, **options)
    before = len([*Path("/proc/self/fd").iterdir()])
    models = [lz.onnx.load(tmp_path / "model.onnx", engine) for _ in range(2)]
    assert len([*Path("/proc/self/fd").iterdir()]) <= before + 32
    assert_adds(models[0])
    (tmp_path / "unused0").replace(tmp_path / "w")
    with pytest.raises(OSError, match="has changed"):
        assert_adds(models[1])


def test_external_data_outlives_its_folder_and_the_current_one(engine, tmp_path, monkeypatch):
    save_external(tmp_path)
    monkeypatch.chdir(tmp_path)
    model = lz.onnx.load("model.onnx", engine)
    monkeypatch.chdir("/")
    (tmp_path / "model.data").unlink()
    assert_adds(model)


def test_external_data_of_four_bits(engine, tmp_path):
    codes = np.resize(np.arange(-8, 8), 99).astype(INT4)
    graph = "() => (float[99] y) { y = DequantizeLinear(codes, scale) }"
    model = model_of(graph, {"codes": codes, "scale": np.float32(2)})
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    (y,) = lz.onnx.load(tmp_path / "model.onnx", engine).run(None, {})
    np.testing.assert_array_equal(y, 2 * codes.astype(np.float32))


def test_external_weights_are_read_whole_only_once(engine, tmp_path, monkeypatch):
    graph = "(float[2, 100] x) => (float[2, 100] y) { p = MatMul(x, w) y = Mul(p, scale) }"
    x, w, sizes, read = normal(2, 100), normal(100, 100), [], os.preadv
    model = model_of(graph, {"w": w, "scale": np.float32(3)})
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True)
    monkeypatch.setattr(os, "preadv", lambda *args: sizes.append(read(*args)) or sizes[-1])
    (y,) = lz.onnx.load(tmp_path / "model.onnx", engine).run(None, {"x": x})
    np.testing.assert_allclose(y, 3 * x.astype(float) @ w, atol=1e-4)
    assert w.nbytes < sum(sizes) < 1.1 * w.nbytes


def test_a_download_cache_links_to_the_model_and_its_data(engine, tmp_path):
    save_external(tmp_path / "blobs")
    (tmp_path / "snapshot").mkdir()
    for name in ("model.onnx", "model.data"):
        blob = (tmp_path / "blobs" / name).rename(tmp_path / "blobs" / f"hash of {name}")
        (tmp_path / "snapshot" / name).symlink_to(blob)
    assert_adds(lz.onnx.load(tmp_path / "snapshot" / "model.onnx", engine))


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_outside_the_folder(way, tmp_path):
    other = save_external(tmp_path / "model2").with_name("model.data")
    location = {"relative": "../model2/model.data", "absolute": other, "link": "link"}[way]
    path = save_external(tmp_path / "model", location=location)
    path.with_name("link").symlink_to(other)
    with pytest.raises(ValueError, match="lies outside the model's folder"):
        lz.onnx.load(path)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"location": "absent"}, "'absent' is not a file"),
        ({"location": "pipe"}, "'pipe' is not a file"),
        ({"offset": 12}, "bytes 12 to 412 of 'model.data', which has only 408"),
        ({"offset": -4}, "the tensor 'w'"),
        ({"length": 200}, "200 bytes are not float32 of shape"),
    ],
)
def test_external_data_that_is_not_there(changes, words, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match=words):
        lz.onnx.load(save_external(tmp_path, **changes))


def test_external_data_needs_a_path_and_must_not_change(engine, tmp_path):
    path = save_external(tmp_path)
    with pytest.raises(ValueError, match="must be loaded by its path"):
        lz.onnx.load(path.read_bytes())
    model = lz.onnx.load(path, engine)
    path.with_name("model.data").write_bytes(b"")
    with pytest.raises(OSError, match="has changed since the model was loaded"):
        assert_adds(model)


def test_all_that_is_lacking_is_in_one_error():
    error = missing_from("""(float[1, 1, 4] x, double[1] d, bool c) => (float y) {
        a = NonZero(x) b = NonZero(x) e = own.Mine(x)
        f, indices = MaxPool<kernel_shape = [2]>(x)
        g = Resize<coordinate_transformation_mode = "tf_crop_and_resize">(x, x, x)
        h = LSTM<clip = 1.0, activations = ["Relu", "Tanh", "Tanh"]>(x, x, x)
        i = Cast<to = 6>(x) j = MatMul(i, i) k = Cast<to = 5>(x)
        y = If<then_branch = t () => (float r) { r = Det(x) },
               else_branch = e () => (float r) { r = Identity(x) }>(c)
    }""")
    assert error.missing == {
        "Cast with int16": 1,
        "Det": 1,
        "LSTM with activations=('Relu', 'Tanh', 'Tanh')": 1,
        "LSTM with the attribute clip": 1,
        "MatMul with int32": 1,
        "MaxPool with output 2": 1,
        "NonZero": 2,
        "Resize with coordinate_transformation_mode='tf_crop_and_resize'": 1,
        "own.Mine": 1,
        "the type tensor(double), of the input 'd'": 1,
    }
    assert "\n  NonZero (2 times)\n" in str(error)
    assert pickle.loads(pickle.dumps(error)).missing == error.missing


@pytest.mark.parametrize(
    ("operator", "opset"), [("Relu(x)", 99), ("Resize(x, x)", 10), ("PRelu(x, x)", 6)]
)
def test_an_opset_in_which_an_operator_may_mean_something_else(operator, opset):
    error = missing_from(f"(float[2] x) => (float[2] y) {{ y = {operator} }}", opset=opset)
    assert list(error.missing) == [f"{operator.partition('(')[0]} of opset {opset}"]


def test_float64_is_taken_only_where_it_folds(engine):
    graph = """(float[4] x) => (float[1] y) {{
        s = {}(x) d = Cast<to = 11>(s) r = Sqrt(d) q = Div(r, d) y = Cast<to = 1>(q)
    }}"""
    model = lz.onnx.load(model_of(graph.format("Shape")), engine)
    assert model.run(None, {"x": normal(4)})[0].tolist() == [0.5]
    assert "Sqrt with float64" in missing_from(graph.format("Relu")).missing


def test_without_the_package_the_error_names_the_extra():
    done = run_python("""
    print("onnx" in sys.modules)
    sys.modules["onnx"] = None
    lz.onnx
    """)
    assert done.stdout == "False\n"
    assert "pip install 'dnnl-lz[onnx]'" in done.stderr
