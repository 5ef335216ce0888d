"""Error messages stay short, whatever is passed by mistake."""

import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz import ze
from dnnl_lz._base import checks

DESC = lz.MemoryDesc((2, 3, 4), "f32")
WEIGHTS = lz.MemoryDesc((4, 5), "f32")
# Below NumPy's own threshold of 1000 elements, past which it abridges by itself.
ARRAY = np.arange(1, 901)
MISTAKES = {
    "array": ARRAY,
    "floats": ARRAY.reshape(30, 30) / 7,
    "list": ARRAY.tolist(),
    "rows": ARRAY.reshape(9, 10, 10).tolist(),
    "arrays": [ARRAY, ARRAY],
    "bytes": ARRAY.tobytes(),
}
USES = {
    "shape": lambda engine, wrong: lz.MemoryDesc(wrong, "f32"),
    "dtype": lambda engine, wrong: lz.MemoryDesc((2,), wrong),
    "layout": lambda engine, wrong: lz.MemoryDesc((2,), "f32", wrong),
    "strides": lambda engine, wrong: lz.MemoryDesc((2,), "f32", strides=wrong),
    "layout and strides": lambda engine, wrong: lz.MemoryDesc((2,), "f32", "x", strides=wrong),
    "device": lambda engine, wrong: lz.Engine(wrong),
    "flag": lambda engine, wrong: lz.Engine(large_buffers=wrong),
    "kind": lambda engine, wrong: engine.empty(DESC, wrong),
    "timeout": lambda engine, wrong: engine.synchronize(wrong),
    "offset": lambda engine, wrong: engine.empty(DESC).view(DESC, wrong),
    "dl_device": lambda engine, wrong: engine.empty(DESC, "host").__dlpack__(dl_device=wrong),
    "stream": lambda engine, wrong: engine.empty(DESC, "host").__dlpack__(stream=wrong),
    "local memory": lambda engine, wrong: ze.LocalMemory(wrong),
    "profiler": lambda engine, wrong: lz.Profiler(wrong),
    "engine": lambda engine, wrong: lz.SoftmaxForward(wrong, DESC),
    "src": lambda engine, wrong: lz.SoftmaxForward(engine, wrong),
    "forward": lambda engine, wrong: lz.SoftmaxBackward(wrong),
    "src1": lambda engine, wrong: lz.post_ops.Binary("add", wrong),
    "src2": lambda engine, wrong: lz.Binary(engine, DESC, DESC, "add", src2=wrong),
    "post-op": lambda engine, wrong: lz.Binary(engine, DESC, DESC, "add", post_ops=[wrong]),
    "kernel": lambda engine, wrong: lz.PoolingForward(engine, DESC, "max", kernel=wrong),
    "padding": lambda engine, wrong: lz.PoolingForward(
        engine, DESC, "max", kernel=2, padding=wrong
    ),
    "weights": lambda engine, wrong: lz.MatMul(engine, DESC, wrong),
    **{
        option: lambda engine, wrong, option=option: lz.MatMul(
            engine, DESC, WEIGHTS, **{option: wrong}
        )
        for option in ("bias", "weights_scales", "group_size", "math", "packed")
    },
    "pack": lambda engine, wrong: lz.MatMul(engine, DESC, WEIGHTS, packed=True).pack(wrong),
    "inner product": lambda engine, wrong: lz.InnerProductForward(engine, DESC, DESC, wrong),
    "diff_weights_dtype": lambda engine, wrong: lz.InnerProductBackwardWeights(
        lz.InnerProductForward(engine.target, DESC, DESC), diff_weights_dtype=wrong
    ),
    "size": lambda engine, wrong: lz.ResamplingForward(engine, DESC, "linear", size=wrong),
}


@pytest.mark.parametrize("use", USES)
def test_no_message_holds_a_whole_array(engine, use):
    for name, wrong in MISTAKES.items():
        with pytest.raises((TypeError, ValueError)) as caught:
            USES[use](engine, wrong)
        assert len(str(caught.value)) < 400, name


def test_what_is_shown():
    assert checks.shown([ARRAY, "nchw", 1.5]) == "[ndarray of shape (900,), 'nchw', 1.5]"
    assert checks.shown(DESC) == repr(DESC)
    assert checks.shown(np.float32(2)) == repr(np.float32(2))
    assert checks.shown(-(2**20000)) == "an integer of 20001 bits"
