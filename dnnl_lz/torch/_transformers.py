"""The RMS norms, activations and linear layers that Hugging Face's transformers defines anew.

A name proves nothing. A class is taken if its code is the library's own, uses nothing but plain
arithmetic, and gives the right values on a trial input.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from . import _eltwise, _matmul, _sample_norm
from ._layer import (
    RMS_NORM_BYTES,
    SEVERAL_OPERATORS_BYTES,
    USUAL_BYTES,
    FusibleLayer,
    Layer,
    unconvert,
)
from ._product_modules import MatrixLayer
from ._replay import setting
from ._runtime import FLOATS
from ._tensors import is_contiguous

_PACKAGE = "transformers."
_LINEAR = "Conv1D"
_LINEAR_NAMES = {"torch", "addmm", "size", "view", "nf", "weight", "bias"}
_EPS_NAMES = ("variance_epsilon", "eps")
# With these alone, a norm's course depends on nothing but types, all of which are tried.
_NORM_NAMES = {
    *("torch", "dtype", "float", "float16", "bfloat16", "float32", "to", "type_as"),
    *("pow", "square", "mean", "rsqrt", "weight", *_EPS_NAMES),
}
# What the classes' code calls or reads, other than a norm's weight and eps.
_PARTS = ("act", "_norm", "precomputed_constant")
# Not the weight's own, which may be an empty shard until the layer is called.
_TRIAL_WIDTH = 24
_GELU_TANH = _eltwise.gelu("tanh")
# Each class's formula, and whether it is one operator in PyTorch.
_ACTIVATIONS: dict[str, tuple[Any, bool]] = {
    "GELUActivation": (_eltwise.gelu("none"), True),
    "GELUTanh": (_GELU_TANH, True),
    "PytorchGELUTanh": (_GELU_TANH, True),
    "SiLUActivation": (_eltwise.SILU, True),
    "MishActivation": (_eltwise.MISH, True),
    "NewGELUActivation": (_GELU_TANH, False),
    "FastGELUActivation": (_GELU_TANH, False),
    "AccurateGELUActivation": (_GELU_TANH, False),
    "QuickGELUActivation": (("swish", 1.702, 0.0), False),
}


class _Foreign(FusibleLayer):
    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in _PARTS:
            unconvert(self)

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        # Each class has its own name for the input.
        if len(args) != 1 or kwargs:
            return super(Layer, self).forward(*args, **kwargs)
        return super().forward(args[0])


class _Activation(_Foreign):
    _formula: ClassVar[_eltwise.Formula]

    def _attempt(self, input: Tensor) -> Tensor | str:
        # Autocast widens some of the operators that spell a function out.
        if torch._C._is_any_autocast_enabled() and self._is_spelled_out():
            return "autocast may change the type of its result"
        return _eltwise.activate(input, self._formula)

    def _is_spelled_out(self) -> bool:
        has_own_method = isinstance(getattr(self, "act", None), MethodType)
        return has_own_method or not _ACTIVATIONS[self._dnnl_lz_original.__name__][1]


class _RMSNorm(_Foreign):
    # On a GPU it saves six launches.
    _worthwhile_bytes = RMS_NORM_BYTES._replace(gpu=0)
    # Whether it multiplies by 1 + weight, as Gemma's does.
    _adds_one: ClassVar[bool]
    _eps_name: ClassVar[str]
    _stock_helper: ClassVar[Any]

    def _attempt(self, input: Tensor) -> Tensor | str:
        if not _has_stock_helper(type(self)):
            return "the _norm of its class was replaced"
        weight: Any = self.weight
        if not isinstance(input, Tensor) or weight.dtype != input.dtype or weight.ndim != 1:
            return "the weight does not suit the input"
        if not is_contiguous(input):
            return "the input is not contiguous, and the result must keep its order"
        if input.dtype != torch.float32 and torch._C._is_any_autocast_enabled():
            return "autocast may change the type of its result"
        scale = 1 + weight.float() if self._adds_one else weight
        eps = getattr(self, self._eps_name)
        return _sample_norm.layer_norm(input, weight.shape, scale, None, eps, True)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _has_stock_helper(kind: Any) -> bool:
    return setting(getattr, kind, "_norm", None) is kind._stock_helper


class _Linear(MatrixLayer, _Foreign):
    """GPT-2's Conv1D, whose weight is the transpose of nn.Linear's."""

    def _attempt(self, input: Tensor) -> Tensor | str:
        weight, bias = self._affine()
        return _matmul.multiply(input, weight, bias, False)


def _eps_name(kind: type) -> str:
    """The one that a norm reads. Tools may add the other."""
    names = _names_in(kind, "forward")
    return next((name for name in _EPS_NAMES if name in names), _EPS_NAMES[0])


@functools.cache
def _layer_class(base: Any, adds_one: bool | None) -> type[Layer]:
    """The subclass of a layer. `adds_one` is None unless that is a norm."""

    def reduce(self: nn.Module, protocol: int) -> Any:
        if type(self) is not layer:
            return base.__reduce_ex__(self, protocol)
        return revive, (base, adds_one), self.__getstate__()  # type: ignore[no-untyped-call]

    members = {"__reduce_ex__": reduce, "__module__": base.__module__, "__doc__": base.__doc__}
    members |= {"_dnnl_lz_original": base, "_adds_one": adds_one}
    parent: type[Layer]
    if base.__name__ == _LINEAR:
        parent = _Linear
    elif adds_one is None:
        parent = _Activation
        members["_formula"], is_one_operator = _ACTIVATIONS[base.__name__]
        sizes = USUAL_BYTES if is_one_operator else SEVERAL_OPERATORS_BYTES
        members["_worthwhile_bytes"] = sizes
    else:
        parent = _RMSNorm
        members |= {"_eps_name": _eps_name(base), "_stock_helper": _stock(base, "_norm")}
    layer: Any = type(base.__name__, (parent, base), members)
    layer._stock_forward = _stock(base, "forward")
    return layer  # type: ignore[no-any-return]


def revive(base: Any, adds_one: bool | None) -> Any:
    """An empty converted layer. Saved models name this function."""
    return base.__new__(_layer_class(base, adds_one))


def is_candidate(kind: type) -> bool:
    """Whether the name of a class of transformers suggests a layer that the kernels have."""
    name = kind.__name__
    is_named = name in (*_ACTIVATIONS, _LINEAR) or name.endswith(("RMSNorm", "T5LayerNorm"))
    return is_named and kind.__module__.startswith(_PACKAGE) and kind.__bases__ == (nn.Module,)


def replacement(module: nn.Module) -> type[Layer] | None:
    """The class to give a module whose own `is_candidate`, if it does what its name says."""
    kind: Any = type(module)
    if module._modules or module._buffers or not _is_the_librarys(kind.forward):
        return None
    if kind.__name__ in _ACTIVATIONS:
        return _layer_class(kind, None) if _passes(_activation_trial, module) else None
    if kind.__name__ == _LINEAR:
        is_known = _names_in(kind, "forward") <= _LINEAR_NAMES and _passes(_linear_trial, module)
        return _layer_class(kind, None) if is_known else None
    if list(module._parameters) != ["weight"] or not _names_in(kind, "forward") <= _NORM_NAMES:
        return None
    if "_norm" in vars(module):
        return None
    fitting = (one for one in (False, True) if _passes(_norm_trial, module, one))
    return next((_layer_class(kind, adds_one) for adds_one in fitting), None)


def _stock(kind: type, name: str) -> Any:
    """A method, unless it is patched, as it may be when a saved model is loaded."""
    method = getattr(kind, name, None)
    return method if _is_the_librarys(method) else None


def _is_the_librarys(function: Any) -> bool:
    is_function = type(function) is FunctionType
    return is_function and function.__globals__.get("__name__", "").startswith(_PACKAGE)


def _names_in(kind: type, name: str) -> set[str]:
    """The globals and attributes that a method uses, with those of its helpers in their place."""
    names = set(vars(kind)[name].__code__.co_names)
    for helper in [own for own in names if _is_the_librarys(vars(kind).get(own))]:
        names = names - {helper} | set(vars(kind)[helper].__code__.co_names)
    return names


def _passes(trial: Callable[..., bool], *arguments: Any) -> bool:
    try:
        with torch.no_grad(), torch.autocast("cpu", enabled=False), torch.device("cpu"):
            return trial(*arguments)
    except Exception:  # A layer that does something else may raise anything.
        return False


def _activation_trial(module: nn.Module) -> bool:
    algorithm, alpha, beta = _ACTIVATIONS[type(module).__name__][0]
    src = torch.linspace(-3, 3, 61, dtype=torch.float64) ** 5
    expected = _eltwise.FUNCTIONS[algorithm](src, alpha, beta)
    return torch.allclose(type(module).forward(module, src), expected, 1e-8, 1e-8)


def _linear_trial(module: Any) -> bool:
    values = torch.arange(9 * _TRIAL_WIDTH, dtype=torch.float64).sin().view(9, -1)
    src, weight, bias = values[:6, :2].reshape(2, 3, 2), values[6:8], values[8]
    twin = copy.copy(module)
    twin._parameters, twin.nf = {"weight": weight, "bias": bias}, _TRIAL_WIDTH
    return torch.allclose(type(module).forward(twin, src), src @ weight + bias)


def _norm_trial(module: Any, adds_one: bool) -> bool:
    length, eps = _TRIAL_WIDTH, getattr(module, _eps_name(type(module)))
    ramp = torch.linspace(0.5, 2, length, dtype=torch.float64)
    # A row with a mean, and one so small that eps decides.
    rows = torch.stack([ramp.flip(0) ** 2, ramp * eps**0.5])
    # The copy gets a table of parameters of its own.
    twin = copy.copy(module)
    for dtype in FLOATS:
        twin._parameters = {"weight": ramp.to(dtype)}
        for src in (rows.to(dtype), rows.to(dtype).expand(2, 3, 2, length)):
            scale = twin.weight.double() + adds_one
            expected = nn.functional.rms_norm(src.double(), [length], scale, eps)
            result = type(module).forward(twin, src)
            tolerance = 8 * torch.finfo(dtype).eps
            if result.dtype != dtype or not torch.allclose(result.double(), expected, tolerance):
                return False
    return module.weight.ndim == 1 and not _sample_norm.eps_refusal(eps)
