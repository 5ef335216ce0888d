"""Small models from ONNX's text format, and their comparison with ONNX Runtime."""

import ml_dtypes
import numpy as np

import dnnl_lz as lz
from tests.tools import require_module

onnx = require_module("onnx")
INT4 = ml_dtypes.int4


def model_of(graph, weights=None, opset=21):
    """`graph` is ``(inputs) => (outputs) { nodes }``, perhaps with functions after it."""
    opsets = f'"": {opset}, "com.microsoft": 1, "own": 1'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{opsets}]> main {graph}")
    for name, values in (weights or {}).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(values), name))
    return model


def model_for(nodes, feeds, weights=None, opset=21):
    """With the inputs that `feeds` suit, and the output y, whose type is left open."""
    model = model_of(f"() => (y) {{ {nodes} }}", weights, opset)
    for name, x in feeds.items():
        code = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, code, x.shape))
    return model


def computed(engine, nodes, feeds, weights=None, opset=21):
    return lz.onnx.load(model_for(nodes, feeds, weights, opset), engine).run(None, feeds)[0]


def runtime_outputs(source, feeds):
    """ONNX Runtime's, without the fusions that change its arithmetic."""
    runtime = require_module("onnxruntime")
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    source = source.SerializeToString() if isinstance(source, onnx.ModelProto) else source
    return runtime.InferenceSession(source, options, ["CPUExecutionProvider"]).run(None, feeds)


def assert_agrees(model, source, feeds, tolerance=1e-5):
    """`model` gives what ONNX Runtime does for `source`, to a share of each largest value."""
    for ours, theirs in zip(model.run(None, feeds), runtime_outputs(source, feeds), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        allowed = tolerance * np.abs(theirs).max(initial=0) if theirs.dtype.kind == "f" else 0
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=allowed)


def compared(engine, nodes, feeds, weights=None, opset=21, tolerance=1e-5):
    """The loaded model, once it has agreed with ONNX Runtime."""
    source = model_for(nodes, feeds, weights, opset)
    model = lz.onnx.load(source, engine)
    assert_agrees(model, source, feeds, tolerance)
    return model


def primitives_of(model, feeds):
    return [layer.primitive for layer in model.time_layers(feeds, 1)]


def normal(*shape, dtype=np.float32):
    """The same values for the same shape."""
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def integers(low, high, *shape, dtype=np.int64):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)
