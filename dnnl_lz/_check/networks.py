"""Recurrent networks by their sizes, and inputs under which their gates do not saturate."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._reference import Array
from ..memory_desc import MemoryDesc
from . import guarded, values

_GATES = {"vanilla": 1, "lstm": 4}


def network(
    cell: str,
    dtype: str,
    shape: tuple[int, int, int],
    units: int,
    *,
    layers: int = 1,
    projection: int | None = None,
    having: tuple[str, ...] = ("bias", "src_iter"),
    **options: Any,
) -> dict[str, Any]:
    """The arguments of RNNForward for a src of `shape`. `having` names the optional inputs."""
    (_, rows, channels), direction = shape, options.get("direction", "")
    stack = layers, 1 + direction.startswith("bidirectional")
    gates, width = _GATES.get(cell, 3), projection or units
    is_doubled = options.get("merge_layers") and direction == "bidirectional_concat"
    deepest = max(channels, width * (2 if is_doubled else 1) * (layers > 1))
    shapes = {
        "src": shape,
        "weights_layer": (*stack, deepest, gates, units),
        "weights_iter": (*stack, width, gates, units),
        "bias": (*stack, gates + cell.startswith("lbr"), units),
        "src_iter": (*stack, rows, width),
        "src_iter_c": (*stack, rows, units),
        "weights_peephole": (*stack, 3, units),
        "weights_projection": (*stack, units, width),
        "lengths": (rows,),
    }
    names = ["src", "weights_layer", "weights_iter", *having]
    names += ["weights_projection"] * bool(projection)
    descs = {
        name: MemoryDesc(shapes[name], "s32" if name == "lengths" else dtype) for name in names
    }
    return {"cell": cell, **descs, **options}


def inputs_for(descs: Mapping[str, Any]) -> dict[str, Array]:
    """The weights, the attention and the lengths among `descs`. Some lengths are 0, or over T."""
    rng, steps = values.generator(dict(descs)), descs["src_layer"].shape[0]
    sources = {"augru_attention": values.uniform(0, 1), "lengths": values.uniform(-0.4, steps + 1)}
    for name in ("weights_layer", "weights_iter", "weights_projection", "weights_peephole"):
        if name in descs:
            limit = float(np.sqrt(2 / max(descs[name].shape[2], 2)))
            sources[name] = values.uniform(-limit, limit)
    return {
        name: guarded.random_tensor(rng, descs[name], source)
        for name, source in sources.items()
        if name in descs
    }
