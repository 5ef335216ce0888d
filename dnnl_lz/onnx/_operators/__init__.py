"""ONNX's operators, each as a function from the values of a graph to others."""

from . import (  # noqa: F401
    attention,
    fused,
    indexing,
    norms,
    pointwise,
    products,
    quantized,
    recurrent,
    reductions,
    resize,
    shapes,
    windows,
)
from .registry import OPERATORS as OPERATORS


def operators() -> list[str]:
    """The names of those that a model may use. Other domains than ONNX's own are a prefix."""
    return sorted(OPERATORS)
