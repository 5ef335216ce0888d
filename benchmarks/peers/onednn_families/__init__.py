"""The benchmark's operations in oneDNN: a module for each of dnnl_lz.bench.families.

Each has ``calls(operation, case, inputs)``, which gives the calls to time, on tensors of their own.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping
from typing import Any

from dnnl_lz.bench.operation import Case

from ..onednn import Call, Primitive

# Arrays or oneDNN's tensors, by name.
Inputs = Mapping[str, Any]


def calls_for(case: Case, inputs: Inputs) -> list[Call]:
    module = importlib.import_module(f".{case.operation.family}", __name__)
    calls: list[Call] = module.calls(case.operation, case, inputs)
    return calls


def bind(primitive: Primitive, inputs: Inputs) -> Call:
    """A call of `primitive` on those of `inputs` that it takes."""
    return primitive.bind(**{name: inputs[name] for name in primitive.arguments if name in inputs})


def timed_pass(
    case: Case, inputs: Inputs, forward: Primitive, backward: Callable[[Primitive], Primitive]
) -> Call:
    """The forward pass; or for a backward case, the gradient after one run of it."""
    call = bind(forward, inputs)
    return bind(backward(forward), {**inputs, **call()}) if case.is_backward else call
