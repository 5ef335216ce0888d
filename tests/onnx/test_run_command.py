"""`dnnl-lz run`."""

import re
import sys

import ml_dtypes
import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz.cli import main
from tests.onnx.support import model_of, normal, onnx
from tests.tools import require_module

GRAPH = """(float[N, 100] x, int64[N] ids) => (float[N, 100] y) {
    rows = Gather(table, ids) y = Add(x, rows)
}"""
TABLE = np.repeat(np.float32([[0], [10], [20]]), 100, 1)


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(model_of(GRAPH, {"table": TABLE}), "model.onnx")
    np.save("x.npy", np.ones((2, 100)))
    np.save("ids.npy", np.int32([1, 2]))


def run(capsys, *arguments, status=0):
    assert main(["run", *arguments]) == status
    out, err = capsys.readouterr()
    return re.sub(" +", " ", out + err)


@pytest.mark.parametrize("files", [["x.npy", "ids.npy"], ["--runs", "1", "ids=ids.npy", "x.npy"]])
def test_files_by_place_or_by_name(files, capsys):
    text = run(capsys, "model.onnx", *files)
    assert "\nids int64 2 ids.npy\n" in text
    assert "\ny float32 2x100 11 21\n" in text
    assert "\nGather rows Gather " in text
    assert "A run of its 2 primitives takes" in text


@pytest.mark.parametrize(("arguments", "rows"), [([], 1), (["--size", "N=3"], 3), (["x.npy"], 2)])
def test_random_inputs_take_their_sizes_from_options_and_files(arguments, rows, capsys):
    assert f"\nids int64 {rows} random numbers\n" in run(capsys, "model.onnx", *arguments)


def test_an_error_names_the_axes_that_can_be_sized(capsys):
    graph = "(float[1, 1, h, w] x) => (float[1, 1, a, b] y) { y = Conv(x, weights) }"
    onnx.save(model_of(graph, {"weights": np.ones((1, 1, 3, 3), np.float32)}), "model.onnx")
    assert "['h', 'w'] of the random inputs with --size" in run(capsys, "model.onnx", status=2)


def test_a_file_of_bfloat16(capsys):
    onnx.save(model_of("(bfloat16[2] x) => (bfloat16[2] y) { y = Identity(x) }"), "model.onnx")
    np.save("x.npy", np.array([-1.5, 3], ml_dtypes.bfloat16))
    assert "\ny bfloat16 2 -1.5 3\n" in run(capsys, "model.onnx", "x.npy")


def test_an_axis_may_be_the_sum_of_others(capsys):
    model = model_of(GRAPH, {"table": TABLE})
    model.graph.input.append(onnx.helper.make_tensor_value_info("mask", 7, ["N + past + 2"]))
    onnx.save(model, "model.onnx")
    assert "\nmask int64 6 random" in run(capsys, "model.onnx", "--size", "N=3")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["absent.onnx"], "there is no file absent.onnx"),
        (["x.npy"], "cannot load x.npy: it is no ONNX file"),
        (["model.onnx", "model.onnx"], "'model.onnx' is not a .npy file"),
        (["model.onnx", "z=x.npy"], "nor has the model an input of that name"),
        (["model.onnx", "x=x.npy", "x=x.npy"], "given twice"),
        (["model.onnx", "x.npy", "ids.npy", "x.npy"], "a file too many"),
        (["model.onnx", "ids.npy"], "must have the shape ['N', 100]; got [2]"),
        (["model.onnx", "ids=halves.npy"], "holds float64 that the input 'ids' cannot hold"),
        (["model.onnx", "ids=far.npy"], "an index is out of range in Gather rows"),
        (["model.onnx", "--size", "M=2"], "an axis among ['N']"),
        (["model.onnx", "--runs", "0"], "--runs must be at least 1"),
    ],
)
def test_bad_input(arguments, words, capsys):
    np.save("halves.npy", [0.5])
    np.save("far.npy", [0, 3])
    assert words in run(capsys, *arguments, status=2)


@pytest.mark.parametrize(("operator", "status"), [("Add", 0), ("\x1b[2J", 2)])
def test_names_from_the_file_cannot_steer_the_terminal(operator, status, capsys):
    model = model_of(GRAPH, {"table": TABLE})
    node = model.graph.node[1]
    node.op_type, node.name = operator, "\x1b]0;title\a"
    node.output[0] = model.graph.output[0].name = "\x1b[2J\n"
    node.input[0] = model.graph.input[0].name = "\x1b[31m"
    onnx.save(model, "model.onnx")
    text = run(capsys, "model.onnx", status=status)
    assert r"\x1b[2J" in text
    assert text.replace("\n", "").isprintable()


def test_a_terminal_gets_a_progress_bar(capsys, monkeypatch):
    assert "Building" not in run(capsys, "model.onnx")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert re.search(r"Building kernels \[\.+\] 0/2", run(capsys, "model.onnx"))


@pytest.mark.differential
@pytest.mark.quick
@pytest.mark.parametrize(("error", "status"), [(0, 0), (0.1, 1), (np.nan, 1)])
def test_check(error, status, capsys, monkeypatch):
    require_module("onnxruntime")
    np.save("x.npy", np.where(normal(2, 100) > 2, [[np.nan], [np.inf]], 1))
    right = lz.onnx.Model.run
    monkeypatch.setattr(lz.onnx.Model, "run", lambda *given: [right(*given)[0] + error])
    text = run(capsys, "model.onnx", "x.npy", "--check", status=status)
    assert ("DIFFERS" if status else "Every output matches ONNX Runtime") in text


@pytest.mark.differential
@pytest.mark.parametrize(("options", "allowed"), [([], "5.0e-02"), (["--tolerance=0"], "0.0e+00")])
def test_a_model_that_quantizes_is_allowed_more(options, allowed, capsys):
    require_module("onnxruntime")
    graph = "(float[5] x) => (uint8[5] y) { y = QuantizeLinear(x, s, z) }"
    onnx.save(model_of(graph, {"s": np.float32(0.5), "z": np.uint8(127)}), "model.onnx")
    assert f"y 0.0e+00 {allowed} ok" in run(capsys, "model.onnx", "--check", *options)


@pytest.mark.parametrize("package", ["onnx", "onnxruntime"])
def test_a_missing_package(package, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    assert f"needs the package {package}: pip" in run(capsys, "model.onnx", "--check", status=2)
