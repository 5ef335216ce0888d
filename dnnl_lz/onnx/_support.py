"""Finds, before any shape is known, all that a model needs and that is not implemented."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, defs

from .. import dtypes
from .._graph.ir import Value
from ..dtypes import DType
from ._network import Network, Node, printable
from ._operators import OPERATORS
from ._operators.registry import ALL, Operator
from ._tensors import dtype_of

# The operators are written for these opsets. Outside them, those are taken that are unchanged.
OPSETS = range(7, 29 + 1)
# What the host takes, in constants that fold away.
_FOLDED = (*dtypes.STORABLE_NAMES, *ALL, "float64", "int16", "uint16", "uint32", "uint64")
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype")


class UnsupportedError(ValueError):
    """A model is well formed, but needs the operators, attributes or types in `missing`."""

    def __init__(self, missing: Mapping[str, int]) -> None:
        super().__init__(dict(missing))
        self.missing: dict[str, int] = dict(missing)

    def __str__(self) -> str:
        lines = (f"  {what}" + f" ({n} times)" * (n > 1) for what, n in self.missing.items())
        return "\n".join(["the model needs what dnnl_lz does not have:", *lines])


class _Tensor(NamedTuple):
    """`dtype` is None if it is not known. One that `varies` depends on the values of a feed."""

    dtype: DType | None
    varies: bool


def check(network: Network) -> None:
    """Raises UnsupportedError with all that is lacking."""
    missing: Counter[str] = Counter()
    fed = [given for given in network.inputs if given.name not in network.weights]
    for side, arguments in (("input", fed), ("output", network.outputs)):
        for argument in arguments:
            is_open = side == "output" and "undefined" in argument.type
            if not is_open and not _is_among(argument.dtype, ALL):
                missing[f"the type {argument.type}, of the {side} {argument.name!r}"] += 1
    _survey(network, {given.name: _Tensor(given.dtype, True) for given in fed}, missing)
    if missing:
        raise UnsupportedError(dict(sorted(missing.items())))


def _survey(network: Network, outer: Mapping[str, _Tensor], missing: Counter[str]) -> list[_Tensor]:
    """Adds to `missing`, and returns the outputs."""
    known = {**outer, **{name: _Tensor(x.dtype, False) for name, x in network.weights.items()}}
    known[""] = _Tensor(None, False)
    for node in network.nodes:
        inputs = [known[name] for name in node.inputs]
        varies = any(x.varies for x in inputs) and node.operator not in ("Shape", "Size")
        outputs = [_Tensor(dtype, varies) for dtype in _types(node, inputs)]
        for branch in node.attributes.values():
            if isinstance(branch, Network):
                own = {given.name: _Tensor(given.dtype, True) for given in branch.inputs}
                results = _survey(branch, known | own, missing)
                pairs = zip(outputs, results, strict=False)
                outputs[: len(results)] = [_Tensor(b.dtype, a.varies or b.varies) for a, b in pairs]
        if operator := OPERATORS.get(node.operator):
            lacking = {*_versions(node, operator), *operator.lacking(node)}
            lacking.update(_lacking_types(operator, inputs, outputs))
            missing.update(f"{node.operator} {what}" for what in lacking)
        else:
            missing[node.operator] += 1
        known.update((name, x) for name, x in zip(node.outputs, outputs, strict=True) if name)
    return [known[output.name] for output in network.outputs]


def _versions(node: Node, operator: Operator) -> Iterator[str]:
    if "." in node.operator:
        return
    nearest = min(max(node.opset, operator.since or OPSETS[0]), OPSETS[-1])
    if nearest != node.opset:
        own, other = (_schema(node.operator, opset) for opset in (node.opset, nearest))
        is_known = own and other and node.opset <= defs.onnx_opset_version()
        if not (is_known and own and other and own.since_version == other.since_version):
            yield f"of opset {node.opset}"


def _lacking_types(
    operator: Operator, inputs: list[_Tensor], outputs: list[_Tensor]
) -> Iterator[str]:
    for n, (dtype, varies) in enumerate([*inputs, *outputs]):
        taken = operator.takes if n == 0 else ALL
        if dtype is not None and not _is_among(dtype, taken if varies else _FOLDED):
            yield f"with {'strings' if dtype.kind == 'O' else printable(str(dtype))}"


def _is_among(dtype: DType | None, names: tuple[str, ...]) -> bool:
    return dtype is not None and dtypes.name(dtype) in names


def _types(node: Node, inputs: list[_Tensor]) -> list[DType | None]:
    """Those of the outputs, as far as an attribute or the operator's schema tells."""
    for name, value in node.attributes.items():
        if name in _TYPE_ATTRIBUTES and value and value in TensorProto.DataType.values():
            return [dtype_of(value)] * len(node.outputs)
        if name == "value" and isinstance(value, Value):
            return [value.dtype] * len(node.outputs)
    schema = _schema(node.operator, node.opset)
    if schema is None:
        return [None] * len(node.outputs)
    bound = {formal.type_str: x.dtype for formal, x in zip(schema.inputs, inputs, strict=False)}
    found = []
    for n in range(len(node.outputs)):
        formal = schema.outputs[min(n, len(schema.outputs) - 1)]
        only = [name[7:-1] for name in formal.types] if len(formal.types) == 1 else []
        is_fixed = only in (["bool"], ["int32"], ["int64"], ["uint8"])
        found.append(np.dtype(only[0]) if is_fixed else bound.get(formal.type_str))
    return found


def _schema(operator: str, opset: int) -> defs.OpSchema | None:
    try:
        return defs.get_schema(operator, opset)
    except defs.SchemaError:
        return None
