"""From a model's nodes to the values of a graph, for one set of feeds."""

from __future__ import annotations

from collections.abc import Mapping

from .._graph import ir
from .._graph.ir import Value
from ._network import Network, Node
from ._operators import OPERATORS
from ._operators.registry import Context, NotConstant, Quantized
from ._support import UnsupportedError


def translate(network: Network, feeds: Mapping[str, Value], math: str | None) -> dict[str, Value]:
    """The outputs, by name. Raises NotConstant if a shape depends on the values of a feed."""
    outputs = _Walk(math).run(network, {**network.weights, **feeds})
    return {output.name: x for output, x in zip(network.outputs, outputs, strict=True)}


class _Walk:
    def __init__(self, math: str | None) -> None:
        self._math = math
        self._quantized: dict[Value, Quantized] = {}

    def run(self, network: Network, scope: dict[str, Value]) -> list[Value]:
        for node in network.nodes:
            results = self._apply(node, scope)
            if any(name and n not in results for n, name in enumerate(node.outputs)):
                raise ValueError(f"{node.label}: it has only {len(results)} outputs")
            scope.update((name, results[n]) for n, name in enumerate(node.outputs) if name)
        return [scope[output.name] for output in network.outputs]

    def _apply(self, node: Node, scope: dict[str, Value]) -> dict[int, Value]:
        def inline(branch: Network) -> list[Value]:
            return self.run(branch, {**scope, **branch.weights})

        at = Context(node.opset, len(node.outputs), self._math, self._quantized, inline)
        inputs = [scope[name] if name else None for name in node.inputs]
        try:
            with ir.labelled(node.label):
                return OPERATORS[node.operator](at, inputs, node.attributes)
        except NotConstant as error:
            error.reader = error.reader or node.label
            raise
        except NotImplementedError as error:
            raise UnsupportedError({f"{error}, in {node.label}": 1}) from None
        except UnsupportedError:
            raise
        except (TypeError, IndexError) as error:
            kind = TypeError if isinstance(error, TypeError) else IndexError
            raise kind(f"{node.label}: {error}") from error
        except (ValueError, ArithmeticError) as error:
            raise ValueError(f"{node.label}: {error}") from error
