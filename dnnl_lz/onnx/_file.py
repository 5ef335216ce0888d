"""Reads a model, and checks that it is well formed."""

from __future__ import annotations

import os
from collections.abc import Iterable, Set
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import checker, defs, helper

from ._functions import Attributes, Functions, Scope, domain_of, opsets_of
from ._network import Argument, Network, Node, printable
from ._tensors import Tensors, dtype_of

Source = str | os.PathLike[str] | bytes | onnx.ModelProto


def read(source: Source) -> Network:
    """The graph of a file, of its bytes or of a parsed model. Raises ValueError for a bad one."""
    if not isinstance(source, str | os.PathLike | bytes | onnx.ModelProto):
        raise TypeError(f"a model is a path, bytes or a ModelProto; got {type(source).__name__}")
    path = None if isinstance(source, bytes | onnx.ModelProto) else Path(source).absolute()
    try:
        model = _parsed(source)
        reader = _Reader(Functions(model), Tensors(path))
        return reader.network(model.graph, Scope(opsets_of(model.opset_import)), set())
    except (ValueError, RecursionError, checker.ValidationError) as error:
        name = "the model" if path is None else printable(str(source))
        reason = printable(" ".join(str(error).split()))
        raise ValueError(f"cannot load {name}: {reason}") from None


def _parsed(source: Source) -> onnx.ModelProto:
    try:
        if isinstance(source, onnx.ModelProto):
            model = source
        elif isinstance(source, bytes):
            model = onnx.load_model_from_string(source)
        else:
            model = onnx.load(source, format="protobuf", load_external_data=False)
    except DecodeError:
        raise ValueError("it is no ONNX file, or it is cut off") from None
    if not model.graph.output or not model.opset_import:
        raise ValueError("it has no outputs or no opset, so it is no ONNX file, or it is cut off")
    return model


class _Reader:
    def __init__(self, functions: Functions, tensors: Tensors) -> None:
        self._functions, self._tensors = functions, tensors

    def network(self, graph: onnx.GraphProto, scope: Scope, outer: Set[str]) -> Network:
        """`outer` has the names that the graphs around it define."""
        if graph.sparse_initializer:
            raise ValueError("it has sparse weights, which are not supported")
        weights = {scope.name(x.name): self._tensors.constant(x) for x in graph.initializer}
        inputs, outputs = (
            [_argument(scope.name(x.name), x) for x in side] for side in (graph.input, graph.output)
        )
        defined, nodes = {"", *outer, *weights, *(x.name for x in inputs)}, []
        for proto, own in self._functions.expanded(graph.node, scope):
            nodes.append(node := self._node(proto, own, defined))
            _require(node.inputs, defined, f"{node.label} reads")
            defined.update(node.outputs)
        _require((x.name for x in outputs), defined - {""}, "it has the output")
        return Network(inputs, outputs, weights, nodes)

    def _node(self, node: onnx.NodeProto, scope: Scope, defined: Set[str]) -> Node:
        domain, kind = domain_of(node.domain), printable(node.op_type)
        inputs, outputs = (list(map(scope.name, side)) for side in (node.input, node.output))
        label = f"{kind} {printable(scope.name(node.name) or next(filter(None, outputs), ''))}"
        if domain not in scope.opsets:
            raise ValueError(f"{label} is of the domain {domain!r}, for which it has no opset")
        opset, given = scope.opsets[domain], scope.attributes(node)
        if not domain:
            _check(node, label, opset, given)
        attributes = {name: self._attribute(*pair, defined) for name, pair in given.items()}
        operator = f"{printable(domain)}.{kind}" if domain else kind
        return Node(operator, opset, label, inputs, outputs, attributes)

    def _attribute(self, attribute: onnx.AttributeProto, scope: Scope, defined: Set[str]) -> Any:
        def plain(value: Any) -> Any:
            if isinstance(value, onnx.TensorProto):
                return self._tensors.constant(value)
            if isinstance(value, onnx.GraphProto):
                return self.network(value, scope, defined)
            if isinstance(value, list):
                return tuple(map(plain, value))
            return value.decode(errors="replace") if isinstance(value, bytes) else value

        return plain(helper.get_attribute_value(attribute))


def _check(node: onnx.NodeProto, label: str, opset: int, attributes: Attributes) -> None:
    """Against its schema, if it has one: ONNX Runtime's tools put their own among ONNX's."""
    try:
        schema = defs.get_schema(printable(node.op_type), opset)
    except defs.SchemaError:
        return
    for name, formal in schema.attributes.items():
        kind: Any = formal.type
        if name in attributes and attributes[name][0].type != kind.value:
            raise ValueError(f"the attribute {name} of {label} must be of the type {kind.name}")
    # The checker would look for external data in the current folder, and knows no outer names.
    is_plain = not any(
        a.HasField("g") or a.t.external_data or a.ref_attr_name for a in node.attribute
    )
    if is_plain and not node.domain and not schema.deprecated:
        context = checker.C.CheckerContext()
        context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": opset}
        checker.check_node(node, context)


def _require(names: Iterable[str], defined: Set[str], use: str) -> None:
    for name in names:
        if name not in defined:
            raise ValueError(f"{use} {name!r}, which nothing before it defines")


def _argument(name: str, value: onnx.ValueInfoProto) -> Argument:
    if not value.type.HasField("tensor_type"):
        kind = value.type.WhichOneof("value") or "undefined"
        return Argument(name, kind.removesuffix("_type"), None, None)
    tensor = value.type.tensor_type
    dtype = dtype_of(tensor.elem_type) if tensor.elem_type else None
    shape: list[int | str | None] = [
        axis.dim_value
        if axis.HasField("dim_value") and axis.dim_value >= 0
        else axis.dim_param or None
        for axis in tensor.shape.dim
    ]
    kind = onnx.TensorProto.DataType.Name(tensor.elem_type).lower()
    return Argument(name, f"tensor({kind})", shape if tensor.HasField("shape") else None, dtype)
