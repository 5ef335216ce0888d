"""Putting a batch norm off while a rewritten `forward` runs, in case an add and a ReLU follow.

Each decision is taken when its call is made, from the real objects. The batch norm waits only
across steps that are known not to see or change anything that it uses.
"""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from . import _context
from ._activations import ReLU
from ._batch_norm import finish
from ._batch_norm_modules import BATCH_NORMS, BatchNormLayer
from ._layer import Layer, is_bare, is_called_as_usual, patch_obstacle
from ._pooling_modules import AvgPool2d, MaxPool2d
from ._product_modules import Conv1d, Conv2d, Conv3d, Linear
from ._program import Program
from ._rewriting import FUSER, UnsupportedError

# What shortcuts are made of. These read only their input and their parameters.
_PURE = (
    *(Conv2d, Linear, Conv1d, Conv3d, AvgPool2d, MaxPool2d),
    *(nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.Linear, nn.AvgPool2d),
)
_KINDS: dict[str, Any] = {
    "batch norm": BATCH_NORMS,
    "relu": (nn.ReLU, ReLU),
    "identity": (nn.Identity,),
    "pure": _PURE,
}
_ROLES = {kind: (role, kind.forward) for role, kinds in _KINDS.items() for kind in kinds}
_FUNCTIONAL_RELU, _RELU, _RELU_IN_PLACE, _ADD = (
    nn.functional.relu,
    torch.relu,
    torch.relu_,
    torch.add,
)
_GETATTR, _GETATTRIBUTE = nn.Module.__getattr__, object.__getattribute__
_ITERATORS = (nn.Sequential.__iter__, nn.ModuleList.__iter__, list.__iter__, tuple.__iter__)

SEQUENTIAL: Program | None = None
with contextlib.suppress(UnsupportedError):  # A frozen application has no source.
    SEQUENTIAL = Program(nn.Sequential.forward)


class Deferred:
    """The stand-in for ``layer(input)``, or for that plus `addend`."""

    def __init__(self, layer: BatchNormLayer, input: Tensor) -> None:
        self.layer = layer
        self.input: Any = input
        self.addend: Tensor | None = None
        self.result: Tensor | None = None


class _Method:
    """A stand-in's ``relu``, ``relu_``, ``add`` or ``add_``, which is about to be called."""

    def __init__(self, owner: Deferred, name: str) -> None:
        self.owner, self.name = owner, name


class _Function:
    """A callee that is no module, nor a module's method. The compiler may not know its type."""

    def __init__(self, function: Any, may_be_operator: bool) -> None:
        self.function, self.may_be_operator = function, may_be_operator


class Fuser:
    """The public methods are the requests of rewritten code. At most one batch norm is pending."""

    def __init__(self) -> None:
        self.pending: Deferred | None = None
        # All that it has put off.
        self.layers: list[BatchNormLayer] = []

    def flush(self) -> None:
        """Run the pending batch norm, unfused."""
        deferred = self.pending
        if deferred is not None:
            deferred.result = self._take(deferred, False)()

    def force(self, value: Any) -> Any:
        """What `value` stands for."""
        if type(value) is not Deferred:
            return value
        if value is self.pending:
            self.flush()
        return value.result

    def close(self, value: Any) -> Any:
        """The same, with nothing left pending."""
        if self.pending is not None:
            self.flush()
        return value.result if type(value) is Deferred else value

    def test(self, value: Any) -> Any:
        """`value`, as the condition of an `if`."""
        return value if value is None or type(value) is bool else self.close(value)

    def read(self, owner: Any, name: str) -> Any:
        """``owner.name``."""
        if type(owner) is Deferred or (self.pending is not None and not is_stored(owner, name)):
            owner = self.close(owner)
        return getattr(owner, name)

    def method(self, owner: Any, name: str) -> Any:
        """``owner.name``, for `bind`."""
        if isinstance(owner, nn.Module):
            if name in owner.__dict__:
                return _Function(self.read(owner, name), True)
            if name in owner._modules and _is_undeclared(type(owner), name):
                return owner._modules[name]  # Module.__getattr__ takes three times as long.
            return self.read(owner, name)
        if self._is_pending(owner):
            return _Method(owner, name)
        return _Function(self.read(owner, name), type(owner) is ModuleType)

    def iterate(self, items: Any) -> Iterable[Any]:
        """`items`, for a `for` statement."""
        items = self.force(items)
        if is_plain_sequence(type(items)):
            return items  # type: ignore[no-any-return]
        self.flush()
        return self._flushing(items)

    def _flushing(self, items: Any) -> Iterator[Any]:
        for item in items:
            yield item
            self.flush()

    def add(self, left: Any, right: Any, in_place: bool) -> Any:
        """``left + right``, or with `in_place` ``left += right``."""
        if self._absorb(left, right, in_place):
            return self.pending
        return self._opaque(operator.iadd if in_place else operator.add, (left, right), {})()

    def bind(self, callee: Any, /, *args: Any, **kwargs: Any) -> Callable[[], Any]:
        """``callee(*args, **kwargs)``, to be called at once."""
        if isinstance(callee, nn.Module):
            is_idle = self.pending is None and type(callee) in _PURE
            call = None if is_idle else self._bind_module(callee, args, kwargs)
        elif type(callee) is _Method:
            call = self._bind_operator(callee.name, (callee.owner, *args), kwargs)
            callee = None if call is not None else self.read(callee.owner, callee.name)
        elif type(callee) is _Function:
            is_tried, callee = callee.may_be_operator and self.pending is not None, callee.function
            call = self._bind_operator(_operator_name(callee), args, kwargs) if is_tried else None
        elif isinstance(callee, MethodType):
            call = self._bind_method(callee.__self__, callee.__func__, args, kwargs)
        else:
            call = self._bind_operator(_operator_name(callee), args, kwargs)
        return self._opaque(callee, args, kwargs) if call is None else call

    def _bind_module(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        kind = type(module)
        role = _role(kind)
        if role is None:
            program = self._program(module, getattr(kind, "forward", None))
            if program is None or not (is_bare(module) and is_called_as_usual(kind)):
                return None
            return self._enter(program, module, args, kwargs)
        if self.pending is None and role != "batch norm":
            return None
        if len(args) != 1 or kwargs or not (is_bare(module) and is_called_as_usual(kind)):
            return None
        input = args[0]
        if role == "relu":
            return self._take(input, True) if self._is_pending(input) and _relu_is_stock() else None
        if role == "identity":
            return partial(_same, input)
        input = self.force(input)
        if not self._is_tensor(input):
            return None
        if self.pending is not None:
            if _commute(self.pending.layer, module) and not self._is_statistic(input):
                return self._pure(module, input)
            self.flush()
        return partial(_same, self._defer(module, input)) if role == "batch norm" else None

    def _bind_method(self, owner: Any, function: Any, args: Any, kwargs: Any) -> Any:
        program = self._program(owner, function) if isinstance(owner, nn.Module) else None
        return None if program is None else self._enter(program, owner, args, kwargs)

    def _bind_operator(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if name == "functional relu":
            options = (*args[1:], *kwargs.values())
            if len(options) == 1 and type(options[0]) is bool and list(kwargs) in ([], ["inplace"]):
                args, kwargs = args[:1], {}
            name = "relu"
        if kwargs:
            return None
        if name in ("relu", "relu_") and len(args) == 1 and self._is_pending(args[0]):
            return self._take(args[0], True)
        if name in ("add", "add_") and len(args) == 2 and self._absorb(*args, name == "add_"):
            return partial(_same, self.pending)
        return None

    def _is_pending(self, value: Any) -> bool:
        return type(value) is Deferred and value is self.pending

    def _absorb(self, left: Any, right: Any, in_place: bool) -> bool:
        """Make an addition part of the pending batch norm, if it can be."""
        deferred, is_first = self.pending, self._is_pending(left)
        # An addition in place changes its first operand, which must be the one that vanishes.
        if deferred is None or not (is_first or (self._is_pending(right) and not in_place)):
            return False
        addend = self.force(right if is_first else left)
        if deferred.addend is not None or not self._can_add(deferred, addend, is_first):
            return False
        if self._is_statistic(addend):
            return False
        deferred.addend = addend
        return True

    # A dry run replaces the rest, which is all that touches tensors or runs the user's code.

    def _is_tensor(self, value: Any) -> bool:
        return type(value) is Tensor

    def _is_statistic(self, value: Tensor) -> bool:
        """Whether the pending batch norm may be about to change `value`."""
        if self.pending is None or not self.pending.layer.training:
            return False
        mean, variance = self.pending.layer._statistics()
        return _overlap(value, mean) or _overlap(value, variance)

    def _can_add(self, deferred: Deferred, addend: Any, is_first: bool) -> bool:
        # A sum has the layout of its first operand.
        return deferred.layer._can_add(deferred.input, addend) and (
            is_first or addend.stride() == deferred.input.stride()
        )

    def _defer(self, layer: BatchNormLayer, input: Tensor) -> Deferred:
        self.layers.append(layer)
        self.pending = Deferred(layer, input)
        return self.pending

    def _take(self, deferred: Deferred, relu: bool) -> Callable[[], Any]:
        layer, input, addend = deferred.layer, deferred.input, deferred.addend
        self.pending = deferred.input = deferred.addend = None
        if relu:
            return partial(layer._normalize, input, addend, True)
        return partial(finish, layer._normalize(input, None, False), addend, False)

    def _pure(self, module: nn.Module, input: Tensor) -> Callable[[], Any]:
        return partial(module, input)

    def _opaque(self, callee: Any, args: Any, kwargs: dict[str, Any]) -> Callable[[], Any]:
        if len(args) == 1:
            return partial(callee, self.close(args[0]), **kwargs)
        self.flush()
        return partial(callee, *[self.force(arg) for arg in args], **kwargs)

    def _program(self, module: nn.Module, function: Any) -> Program | None:
        """The twin of `function`, which is a method of the class of `module`."""
        kind: Any = type(module)
        if kind is nn.Sequential:
            return (
                SEQUENTIAL if SEQUENTIAL is not None and SEQUENTIAL.stands_for(function) else None
            )
        if not hasattr(kind, "_dnnl_lz_programs"):
            return None
        if function is kind._dnnl_lz_forward:
            function = kind._dnnl_lz_original.forward
        return program_for(kind._dnnl_lz_programs, function)

    def _enter(self, program: Program, module: Any, args: Any, kwargs: Any) -> Callable[[], Any]:
        values = [self.force(arg) for arg in args]
        return partial(program.run, module, *values, **kwargs, **{FUSER: self})


def program_for(programs: Iterable[Program], function: Any) -> Program | None:
    """The one among `programs` that stands for `function`."""
    for program in programs:
        if program.stands_for(function):
            return program
    return None


def _same(value: Any) -> Any:
    return value


def _operator_name(function: Any) -> str:
    if function is _FUNCTIONAL_RELU:
        return "functional relu"
    if function is _RELU or function is _RELU_IN_PLACE:
        return "relu"
    return "add" if function is _ADD else ""


def _overlap(value: Tensor, statistic: Tensor | None) -> bool:
    if statistic is None:
        return False
    if _context.is_compiling():  # The compiler shows no storage.
        return value is statistic or value._base is statistic
    return torch._C._is_alias_of(value, statistic)  # type: ignore[attr-defined, no-any-return]


def _commute(waiting: BatchNormLayer, module: Any) -> bool:
    """Whether a layer of a stock class may run before the batch norm that came first."""
    if _context.has_saved_tensor_hooks():  # A checkpoint goes by the order of saving.
        return False
    if isinstance(module, BatchNormLayer):
        pairs = (
            (module.running_mean, waiting.running_mean),
            (module.running_var, waiting.running_var),
        )
        if any(own is not None and own is other for own, other in pairs):
            return False
    return all(own is None or type(own) is nn.Parameter for own in module._parameters.values())


def is_stored(owner: Any, name: str) -> bool:
    """Whether reading an attribute runs none of the user's code."""
    if isinstance(owner, nn.Module):
        return bool(_stores(type(owner), name))
    return owner is torch or owner is nn or owner is nn.functional


def _looks_up_as_usual(kind: Any) -> bool:
    return kind.__getattr__ is _GETATTR and kind.__getattribute__ is _GETATTRIBUTE


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _is_undeclared(kind: Any, name: str) -> bool:
    return _looks_up_as_usual(kind) and not hasattr(kind, name)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _stores(kind: Any, name: str) -> bool:
    if not _looks_up_as_usual(kind):
        return False
    for base in kind.__mro__:
        if name in base.__dict__:
            member = type(base.__dict__[name])
            return member is FunctionType or not hasattr(member, "__get__")
    return True


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def is_plain_sequence(kind: type) -> bool:
    """Whether a loop over an instance of `kind` runs none of the user's code."""
    return getattr(kind, "__iter__", None) in _ITERATORS


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _role(kind: Any) -> str | None:
    """What a class is known to do, for as long as its `forward` is not replaced."""
    role, forward = _ROLES.get(kind, (None, None))
    if role is None or kind.forward is not forward:
        return None
    return None if issubclass(kind, Layer) and patch_obstacle(kind) else role


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _relu_is_stock() -> bool:
    return nn.functional.relu is _FUNCTIONAL_RELU and torch.relu is _RELU
