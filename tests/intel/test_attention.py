"""Attention reaches the matrix units of the devices that have them, and spills on none."""

import pytest

import dnnl_lz as lz
from tests.intel.support import SIMULATED
from tests.intel.test_primitives import exercise
from tests.intel.test_products import UNITS, disassembly
from tests.primitives import strategies
from tests.primitives.attention_problems import attention_problems, tensors


def both_passes(engine, **problem):
    forward = lz.AttentionForward(engine, **problem, training=True)
    primitives = forward, lz.AttentionBackward(forward)
    for primitive in primitives:
        exercise(engine, primitive)
    return primitives


@pytest.mark.quick(1)
@pytest.mark.parametrize("dtype", ["bf16", "f16", "f32"])
@pytest.mark.parametrize("width", [64, 128, 256])
def test_the_disassembly_has_dpas_where_the_device_has_xmx(engine, dtype, width, tmp_path):
    unit = UNITS[SIMULATED] if dtype != "f32" else None
    for primitive in both_passes(engine, **tensors(1024, 1024, width, dtype), causal="top_left"):
        assert primitive.implementation == f"gpu:{unit or 'tiled'}"
        launch = next(own for own in primitive.plan.launches if own.kernel != "attention_notes")
        text = disassembly(engine, launch, tmp_path)
        assert "send" in text
        assert ("dpas.8x8" in text) == bool(unit)


@strategies.examples(12, attention_problems())
def test_random_problems(engine, problem):
    del problem["offset"]
    if lengths := problem.pop("lengths", None):
        problem["key_lengths"] = lz.MemoryDesc((len(lengths),), "s32")
    both_passes(engine, **problem)
