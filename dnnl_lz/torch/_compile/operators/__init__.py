"""The rules that turn ATen's operators into those of the graph layer, a family to a module."""

from . import attention, indexing, norms, pointwise, pooling, products, reductions, views
from .rules import RULES, Context
from .views import FACTORIES

__all__ = [
    "FACTORIES",
    "RULES",
    "Context",
    "attention",
    "indexing",
    "norms",
    "pointwise",
    "pooling",
    "products",
    "reductions",
    "views",
]
