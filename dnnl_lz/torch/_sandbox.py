"""Stand-ins for tensors and globals, on which a `forward` can run without any effect.

Every call that leaves the function becomes a node of a graph, also one such as ``random()`` that
takes no tensor. Whatever cannot be recorded faithfully raises.
"""

from __future__ import annotations

import builtins
import dis
import inspect
import itertools
import operator
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any, NoReturn

import torch
from torch import fx

_CONSTANT_TYPES = (type(None), bool, int, float, str, torch.dtype, torch.memory_format)
_BUILTINS = ("enumerate", "len", "list", "range", "reversed", "tuple", "zip")
ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul")
_OTHER_OPERATORS = ("neg", "getitem", "eq", "ne", "lt", "le", "gt", "ge")
_FORBIDDEN_INSTRUCTIONS = ("STORE_GLOBAL", "DELETE_GLOBAL", "IS_OP", "IMPORT_NAME")
_TRUSTED_MODULES = ("_operator", "torch", "torch._C._nn", "torch.functional", "torch.nn.functional")
_NONE_TEST = "it compares a run-time value with None"


class UntraceableError(Exception):
    """A `forward` does something that a graph cannot repeat."""


def is_constant(value: Any) -> bool:
    """Whether `value` cannot change, and a graph can spell it."""
    if type(value) is tuple:
        return all(is_constant(item) for item in value)
    return type(value) in _CONSTANT_TYPES


def as_argument(value: Any) -> Any:
    """`value` as the argument of a node."""
    if isinstance(value, Value):
        return value._node
    if type(value) in (tuple, list):
        return type(value)(map(as_argument, value))
    if type(value) is dict:
        return {as_argument(key): as_argument(item) for key, item in value.items()}
    if type(value) is slice:
        return slice(*as_argument((value.start, value.stop, value.step)))
    if is_constant(value) or value is Ellipsis:
        return value
    raise UntraceableError("it passes on something other than tensors and constants")


def record(graph: fx.Graph, kind: str, target: Any, args: Any = (), kwargs: Any = None) -> Value:
    """Add a node, and return the stand-in for its result."""
    if _may_fill(kind, target) and _has_container((*args, *(kwargs or {}).values())):
        raise UntraceableError("it passes a list or a dict to code that may change it")
    return Value(graph.create_node(kind, target, as_argument(args), as_argument(kwargs or {})))


def _may_fill(kind: str, target: Any) -> bool:
    """Whether a callee may change a container, of which the graph would give it only a copy."""
    if kind == "call_method":
        return not hasattr(torch.Tensor, target)
    home = getattr(target, "__module__", None) if kind == "call_function" else None
    return home not in _TRUSTED_MODULES


def _has_container(value: Any) -> bool:
    return any(map(_has_container, value)) if type(value) is tuple else type(value) in (list, dict)


def check_graph(graph: fx.Graph) -> None:
    """Refuse a run-time attribute that no node uses, as only `is None` can have looked at it."""
    if any(node.target is getattr and not node.users for node in graph.nodes):
        raise UntraceableError(_NONE_TEST)


class Opaque:
    """An object whose value is not known until run time."""

    def _refuse(self, *_: Any) -> NoReturn:
        raise UntraceableError("its control flow depends on run-time values, or it changes them")

    __bool__ = __len__ = __iter__ = __index__ = __contains__ = __hash__ = __eq__ = _refuse
    __repr__ = __setattr__ = __delattr__ = _refuse


class Value(Opaque):
    """The result of a node."""

    _node: fx.Node

    def __init__(self, node: fx.Node) -> None:
        vars(self)["_node"] = node

    def __getattr__(self, name: str) -> Value:
        return record(self._node.graph, "call_function", getattr, (self, name))

    def __call__(self, *args: Any, **kwargs: Any) -> Value:
        method = self._node
        if method.target is not getattr or method.users:
            raise UntraceableError("it calls a run-time value")
        owner, name = method.args
        assert isinstance(owner, fx.Node)
        method.graph.erase_node(method)
        return record(owner.graph, "call_method", name, (Value(owner), *args), kwargs)


def _define(method: str, name: str, *, reflected: bool = False) -> None:
    def apply(self: Value, *others: Any) -> Value:
        operands = (*others, self) if reflected else (self, *others)
        return record(self._node.graph, "call_function", getattr(operator, name), operands)

    setattr(Value, f"__{method}__", apply)


for _name in (*ARITHMETIC, *_OTHER_OPERATORS):
    _define(_name, _name)
for _name in ARITHMETIC:
    _define(f"i{_name}", f"i{_name}")
    _define(f"r{_name}", _name, reflected=True)


class Outside(Opaque):
    """A Python module, function or class. Calling it is left to run time."""

    _graph: fx.Graph
    _target: Any

    def __init__(self, graph: fx.Graph, target: Any) -> None:
        vars(self).update(_graph=graph, _target=target)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._target, name)
        if isinstance(value, torch.dtype | torch.memory_format):
            return value
        if not _is_code(value):
            raise UntraceableError(f"it reads the variable {name}")
        return Outside(self._graph, value)

    def __call__(self, *args: Any, **kwargs: Any) -> Value:
        return record(self._graph, "call_function", self._target, args, kwargs)


def _is_code(value: Any) -> bool:
    is_function = callable(value) and hasattr(value, "__name__")
    return isinstance(value, ModuleType) or (is_function and not hasattr(value, "__func__"))


def confined(function: Any, graph: fx.Graph) -> Callable[..., Any]:
    """A copy of `function` that reaches nothing but its arguments and `graph`."""
    if type(function) is not FunctionType or function.__closure__:
        raise UntraceableError("it is decorated, or uses super()")
    keywords = function.__kwdefaults__ or {}
    if not is_constant((function.__defaults__, *keywords.values())):
        raise UntraceableError("it has a mutable default argument")
    scope: dict[str, Any] = {"__builtins__": {name: getattr(builtins, name) for name in _BUILTINS}}
    tested = _check_instructions(function.__code__)
    for code in _with_nested(function.__code__):
        if code is not function.__code__ and _check_instructions(code):
            raise UntraceableError(_NONE_TEST)
        for name in function.__globals__.keys() & code.co_names:
            scope["__builtins__"].pop(name, None)
            if _is_code(function.__globals__[name]):
                scope[name] = Outside(graph, function.__globals__[name])
    copy = FunctionType(function.__code__, scope, argdefs=function.__defaults__)
    copy.__kwdefaults__ = dict(keywords)

    def run(*args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(copy).bind(*args, **kwargs).arguments
        if any(_may_be_none(given.get(name)) for name in tested):
            raise UntraceableError(_NONE_TEST)
        return copy(*args, **kwargs)

    return run


def _may_be_none(value: Any) -> bool:
    return isinstance(value, Value) and value._node.op not in ("placeholder", "get_attr")


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _check_instructions(code: CodeType) -> set[str]:
    """Refuse what Python gives a stand-in no say in: handlers, and tests of identity.

    Returns the parameters that are compared with None.
    """
    if code.co_exceptiontable:
        raise UntraceableError("it uses `with` or `try`")
    instructions = list(dis.get_instructions(code))
    fixed = set(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
    for instruction in instructions:
        if "STORE_FAST" in instruction.opname:
            names = instruction.argval
            fixed -= set(names if isinstance(names, tuple) else (names,))
    tested = set()
    for before, instruction in itertools.pairwise(instructions):
        if instruction.opname.endswith("_NONE") and before.opname != "LOAD_ATTR":
            if before.argval not in tuple(fixed):
                raise UntraceableError(_NONE_TEST)
            tested.add(before.argval)
        if instruction.opname in _FORBIDDEN_INSTRUCTIONS:
            raise UntraceableError("it uses `global`, `import` or `is`")
    return tested
