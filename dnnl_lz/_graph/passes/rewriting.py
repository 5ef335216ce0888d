"""The walk that all passes share, and what they ask of a value."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable

from ... import dtypes
from ..ir import Graph, Input, Node, Value, labelled
from ..ops.pointwise import Activation, Cast, Pointwise, is_float, scalar
from ..ops.views import Broadcast, Reshape, reshape

# Whether a value has just one reader, which may then take the place of its node.
IsPrivate = Callable[[Value], bool]
Rule = Callable[[Node, IsPrivate], Value | None]


def rewrite(graph: Graph, rule: Rule) -> Graph:
    """Offers `rule` each node whose one output is dst, with its inputs already rewritten."""
    nodes = [node for node in graph.nodes() if node.key is None and not isinstance(node.op, Input)]
    old_readers = Counter(value for node in nodes for value in node.inputs.values())
    old_readers.update(graph.outputs)
    readers: Counter[Value] = Counter()
    new: dict[Value, Value] = {}
    for old in nodes:
        inputs = {name: new.get(value, value) for name, value in old.inputs.items()}
        node = Node(old.op, inputs, old.outputs, old.post, old.label)
        with labelled(node.label):
            is_simple = list(node.outputs) == ["dst"]
            better = rule(node, lambda value: readers[value] <= 1) if is_simple else None
        for name in old.outputs:
            value = better or Value(node, name)
            assert value.type == old.outputs[name]
            new[Value(old, name)] = value
            readers[value] += old_readers[Value(old, name)]
    return Graph(graph.inputs, [new.get(value, value) for value in graph.outputs])


def without_repeats(graph: Graph) -> Graph:
    """Computes once what the graph computes several times."""
    first: dict[Hashable, Node] = {}

    def rule(node: Node, is_private: IsPrivate) -> Value | None:
        inputs = tuple((name, x.node.key or x) for name, x in node.inputs.items())
        # Unlike ==, the text tells 0.0 from -0.0.
        options = node.op, repr((node.op, node.post))
        return first.setdefault((options, inputs, node.dst.type), node).dst

    return rewrite(graph, rule)


def join_reshapes(node: Node, is_private: IsPrivate) -> Value | None:
    """A rule that gives a reshape may leave two in a row, the first of which may take a copy."""
    return reshape(node["src"], node.dst.shape) if isinstance(node.op, Reshape) else None


def operands(x: Value, algorithm: str) -> tuple[Value, Value] | None:
    """Those of `x`, if it is that binary operation on floats and no more."""
    node = x.node
    if node.op == Pointwise(algorithm) and not node.post and is_float(x):
        return node["src0"], node["src1"]
    return None


def either_way(x: Value, algorithm: str) -> list[tuple[Value, Value]]:
    """The `operands` in both orders, or none."""
    pair = operands(x, algorithm)
    return [pair, (pair[1], pair[0])] if pair else []


def filler(x: Value) -> float | None:
    """The one number that a constant repeats."""
    return scalar(x.node["src"] if isinstance(x.node.op, Broadcast) else x)


def before_cast(x: Value) -> Value | None:
    """The floats that `x` is a conversion of, to f32 or from it."""
    node = x.node
    if not isinstance(node.op, Cast) or node.post or not (is_float(x) and is_float(node["src0"])):
        return None
    return node["src0"] if dtypes.F32 in (x.dtype, node["src0"].dtype) else None


def argument(x: Value, algorithm: str, beta: float | None = None) -> Value | None:
    """That of `x`, if it is that function; if a `beta` is given, with that and an alpha of 1."""
    op = x.node.op
    if isinstance(op, Activation) and op.function.algorithm == algorithm:
        matches = beta is None or (op.function.alpha, op.function.beta) == (1, beta)
    else:
        matches = op == Pointwise(algorithm)
    return x.node["src0"] if matches and not x.node.post else None
