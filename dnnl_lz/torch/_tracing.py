"""Tracing one module's `forward`, and noting all that the trace assumes about the module."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

from torch import Tensor, fx, nn

from . import _sandbox
from ._normalization import BatchNorm1d, BatchNorm2d, BatchNorm3d, SyncBatchNorm
from ._sandbox import Opaque, Outside, UntraceableError, Value

BATCH_NORMS = (BatchNorm1d, BatchNorm2d, BatchNorm3d, SyncBatchNorm)

Path = tuple[str, ...]
# What was found at each path of attributes. A path comes after its parent.
Assumptions = dict[Path, Any]


def original_class(module: nn.Module) -> Any:
    """The class that `module` had before fusion."""
    return getattr(type(module), "_unfused_class", type(module))


def is_bare(module: nn.Module) -> bool:
    """Whether calling `module` does nothing but run its class's `forward`."""
    return not (
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or module._compiled_call_impl is not None
        or "forward" in module.__dict__
    )


def _summary(value: Any) -> Any:
    """All that a trace can depend on."""
    if isinstance(value, nn.Module):
        return original_class(value), is_bare(value)
    if isinstance(value, Tensor):
        return Tensor
    if isinstance(value, dict):
        return tuple(value)
    if isinstance(value, MethodType):
        return value.__func__
    if isinstance(value, (FunctionType, BuiltinFunctionType)) or _sandbox.is_constant(value):
        return type(value), value
    return None


def holds(assumptions: Assumptions, module: nn.Module) -> bool:
    """Whether `module` is as it was when it was traced."""
    found: dict[Path, Any] = {(): module}
    for path, expected in assumptions.items():
        found[path] = value = getattr(found[path[:-1]], path[-1], None)
        if _summary(value) != expected:
            return False
    return True


class Trace:
    """The graph of a module's `forward` for `arity` tensors, or the `failure` that prevents it.

    A submodule is one node, whose meta["module"] it is, unless it ends in a batch norm that its
    caller might fuse. Then its own `forward` is traced in its place.
    """

    def __init__(self, module: nn.Module) -> None:
        self.graph = fx.Graph()
        self.assumptions: Assumptions = {}
        self.arity = 0
        self.failure: str | None = None
        try:
            forward = original_class(module).forward
            parameters = list(inspect.signature(forward).parameters.values())[1:]
            self.arity = sum(parameter.default is parameter.empty for parameter in parameters)
            inputs = [Value(self.graph.placeholder(f"input_{n}")) for n in range(self.arity)]
            result = _sandbox.confined(forward, self.graph)(_StandIn(self, (), module), *inputs)
            _sandbox.check_graph(self.graph)
            self.graph.output(_sandbox.as_argument(result))
        except UntraceableError as error:
            self.failure = str(error)
        except Exception as error:  # The user's code ran on stand-ins, and may raise anything.
            self.failure = f"it cannot run on stand-ins ({type(error).__name__}: {error})"

    def look_up(self, path: Path, owner: nn.Module) -> Any:
        """The attribute of `owner` at the end of `path`, which becomes an assumption."""
        name = path[-1]
        declared = inspect.getattr_static(type(owner), name, None)
        is_computed = hasattr(declared, "__get__") and not isinstance(declared, FunctionType)
        if is_computed or not name.replace("_", "").isalnum():
            raise UntraceableError(f"it reads the property {name!r}")
        value = getattr(owner, name, None)
        self.assumptions[path] = _summary(value)
        return value

    def call(self, stand_in: _StandIn, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Record a call of a submodule."""
        module = stand_in._real
        is_simple = is_bare(module) and len(args) == 1 and not kwargs
        if is_simple and type(module) is nn.Identity:
            return args[0]
        if is_simple and (inlined := self._inline(stand_in, args[0])) is not None:
            return inlined
        result = _sandbox.record(self.graph, "call_module", ".".join(stand_in._path), args, kwargs)
        result._node.meta.update(module=module, is_simple=is_simple)
        return result

    def _inline(self, stand_in: _StandIn, argument: Any) -> Value | None:
        module = stand_in._real
        if type(module).__call__ is not nn.Module.__call__ or not has_batch_norm(module):
            return None
        kept, assumptions = set(self.graph.nodes), dict(self.assumptions)
        try:
            forward = _sandbox.confined(original_class(module).forward, self.graph)
            result = forward(stand_in, argument)
        except Exception:  # As above.
            result = None
        if isinstance(result, Value) and layer_class(result._node) in BATCH_NORMS:
            return result
        for node in reversed(list(self.graph.nodes)):
            if node not in kept:
                self.graph.erase_node(node)
        self.assumptions = assumptions
        return None


def has_batch_norm(module: nn.Module) -> bool:
    """Whether a batch norm that can be fused lies somewhere below `module`."""
    return any(type(inner) in BATCH_NORMS for inner in module.modules() if inner is not module)


def layer_class(node: Any) -> type | None:
    """The class of the module that `node` calls, if it has no hooks and gets one argument."""
    is_simple = isinstance(node, fx.Node) and node.meta.get("is_simple")
    return type(node.meta["module"]) if is_simple else None


class _StandIn(Opaque):
    """A module as a traced `forward` sees it."""

    _trace: Trace
    _path: Path
    _real: nn.Module

    def __init__(self, trace: Trace, path: Path, real: nn.Module) -> None:
        vars(self).update(_trace=trace, _path=path, _real=real)

    def __getattr__(self, name: str) -> Any:
        trace, path = self._trace, (*self._path, name)
        value = trace.look_up(path, self._real)
        if isinstance(value, nn.Module):
            return _StandIn(trace, path, value)
        if isinstance(value, Tensor):
            return _sandbox.record(trace.graph, "get_attr", ".".join(path))
        if isinstance(value, MethodType) and value.__self__ is self._real:
            return MethodType(_sandbox.confined(value.__func__, trace.graph), self)
        if isinstance(value, FunctionType | BuiltinFunctionType):
            return Outside(trace.graph, value)
        if _sandbox.is_constant(value) and hasattr(self._real, name):
            return value
        raise UntraceableError(f"it uses the attribute {name}, which is no constant")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._trace.call(self, args, kwargs)

    def _items(self) -> list[Any]:
        kind = type(self._real)
        for method in ("__iter__", "__len__", "__getitem__"):
            standard = getattr(nn.Sequential, method), getattr(nn.ModuleList, method)
            if getattr(kind, method, None) not in standard:
                raise UntraceableError(f"it takes items from a {kind.__name__}")
        names = self._trace.look_up((*self._path, "_modules"), self._real)
        return [self.__getattr__(name) for name in names]

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        return iter(self._items())

    def __len__(self) -> int:  # type: ignore[override]
        return len(self._items())

    def __getitem__(self, index: Any) -> Any:
        return self._items()[index]

    def __bool__(self) -> bool:  # type: ignore[override]
        is_sized = hasattr(self._real, "__len__") or hasattr(self._real, "__bool__")
        return not is_sized or len(self) > 0
