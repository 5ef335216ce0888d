"""Tiny versions of the benchmark's networks, from both of PyTorch's exporters, and a real file."""

import importlib
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import dnnl_lz as lz
from benchmarks.networks import NAMES
from tests.onnx.support import assert_agrees, model_of, primitives_of
from tests.tools import require_module

pytestmark = [pytest.mark.differential, pytest.mark.long]


@pytest.fixture(scope="module")
def architectures():
    for name in ("torch", "transformers", "onnxscript"):
        require_module(name)
    return importlib.import_module("benchmarks.architectures")


def feeds_of(network, batch):
    return {name: x.numpy() for name, x in network.feeds(batch).items()}


@pytest.mark.parametrize("dynamo", [True, False], ids=["dynamo", "torchscript"])
@pytest.mark.parametrize("name", NAMES)
def test_a_network_matches_onnx_runtime(architectures, engine, name, dynamo, tmp_path):
    network, path = architectures.make(name, tiny=True), tmp_path / "model.onnx"
    architectures.export(network, path, dynamo=dynamo)
    model, feeds = lz.onnx.load(path, engine), feeds_of(network, 3)
    assert_agrees(model, path, feeds, 1e-4)
    used = primitives_of(model, feeds)
    has_attention = name not in ("resnet50", "efficientnet-b0", "convnext-t")
    assert used.count("AttentionForward") == 2 * has_attention
    assert "SoftmaxForward" not in used


@pytest.mark.parametrize(("name", "opset"), [("convnext-t", 11), ("llama-step", 23)])
def test_the_oldest_opset_and_a_late_one(architectures, engine, name, opset, tmp_path):
    network, path = architectures.make(name, tiny=True), tmp_path / "model.onnx"
    architectures.export(network, path, dynamo=opset > 17, opset=opset)
    assert_agrees(lz.onnx.load(path, engine), path, feeds_of(network, 3), 1e-4)


def test_sixteen_bit_floats(architectures, engine, tmp_path):
    network, path = architectures.make("bert-base", tiny=True), tmp_path / "model.onnx"
    architectures.export(network, path, dtype=architectures.torch.float16)
    assert_agrees(lz.onnx.load(path, engine), path, feeds_of(network, 3), 1e-2)


@pytest.mark.parametrize(("file", "tolerance"), [("model", 1e-4), ("model_quantized", 5e-2)])
def test_optimums_files_of_minilm(engine, file, tolerance):
    hub = require_module("huggingface_hub")
    try:
        path = hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}.onnx")
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")
    # "hello, world! this is a test.", and the same cut short.
    ids = np.int64([[101, 7592, 1010, 2088, 999, 2023, 2003, 1037, 3231, 1012, 102]] * 2)
    ids[1, 5:] = [102, 0, 0, 0, 0, 0]
    feeds = {"input_ids": ids, "attention_mask": np.int64(ids > 0), "token_type_ids": 0 * ids}
    assert_agrees(lz.onnx.load(Path(path).read_bytes(), engine), path, feeds, tolerance)


def test_the_example_classifies_a_photograph(tmp_path, monkeypatch, capsys):
    image = require_module("PIL.Image")
    image.new("RGB", (300, 400), (20, 250, 20)).save(tmp_path / "lawn.png")
    (tmp_path / "labels.txt").write_text("red\ngreen\nblue\n")
    graph = "(float[1, 3, 224, 224] x) => (float[1, 3] y) { y = ReduceMean<keepdims = 0>(x, axes) }"
    (tmp_path / "model.onnx").write_bytes(
        model_of(graph, {"axes": np.int64([2, 3])}).SerializeToString()
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        sys, "argv", ["", "--model", "model.onnx", "--labels", "labels.txt", "lawn.png"]
    )
    runpy.run_path(
        str(Path(__file__).parents[2] / "examples/classify_onnx.py"), run_name="__main__"
    )
    assert capsys.readouterr().out.splitlines()[0].endswith("%  green")
