"""Running graphs, and looking at what the passes leave of them."""

import numpy as np

import dnnl_lz as lz
from dnnl_lz._graph import ir, passes
from dnnl_lz._graph.launches import Arguments
from dnnl_lz._graph.lowering import lower
from dnnl_lz._graph.player import Player
from dnnl_lz._graph.program import Program
from dnnl_lz._graph.store import Store

F32 = np.dtype(np.float32)
TARGET = lz.Target.named("x86_64", 2)


def given(*shape, dtype=F32):
    return ir.placeholder("x", shape, np.dtype(dtype))


def graph_of(*outputs):
    nodes = ir.ancestors(outputs)
    return ir.Graph([node.dst for node in nodes if isinstance(node.op, ir.Input)], outputs)


def optimized(*outputs):
    return passes.optimize(graph_of(*outputs))


def primitives_of(*outputs):
    """The names of the primitives that compute `outputs`."""
    return [type(step.primitive).__name__ for step in lower(optimized(*outputs), TARGET).steps]


def run_program(program, arrays):
    engine = program.engine
    inputs, outputs = (list(map(engine.empty, d)) for d in (program.inputs, program.outputs))
    for memory, array in zip(inputs, arrays, strict=True):
        memory.write(array)
    arena, player = engine.empty([program.arena_bytes], "u8"), Player(program)
    for memory in [*outputs, arena]:
        if memory.nbytes:
            memory._fill_bytes(b"\xff")
    arguments = Arguments([*inputs, *outputs, arena])
    arguments.execute(engine, player.record(arguments))
    player.check()
    return [memory.numpy() for memory in outputs]


def run(engine, outputs, feeds):
    """`outputs` for `feeds`, which map placeholders to arrays."""
    return run_program(Program(Store(engine), ir.Graph(list(feeds), outputs)), feeds.values())


def drawn(seed, *values):
    """Feeds of normal random numbers."""
    rng = np.random.default_rng(seed)
    return {x: rng.standard_normal(x.shape).astype(x.dtype) for x in values}


def assert_close(actual, expected, tolerance=2e-5):
    assert actual.shape == expected.shape
    bound = tolerance * np.abs(expected).max(initial=0)
    np.testing.assert_allclose(actual.astype(float), expected, 0, bound, equal_nan=False)
