"""What all the modules share."""

from __future__ import annotations

from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules import module as module_internals
from torch.nn.utils import parametrize

from ._context import is_compiling, is_dynamo_compiling, is_tracing
from ._module_replay import is_reentrant, must_repeat, settle, trains_below
from ._replay import is_recording, setting
from ._tensors import is_contiguous, is_dense

_CALL, _CALL_IMPL = nn.Module._wrapped_call_impl, nn.Module._call_impl
_MIB = 2**20
NEVER = 2**63


class Sizes(NamedTuple):
    """The bytes of input from which a kernel outlasts the host time that a call adds to PyTorch's.

    The faster PyTorch's own kernel is, the larger they must be. A CPU's are for two threads.
    """

    cpu: int
    cpu_with_gradient: int
    gpu_replayed: int
    gpu: int


USUAL_BYTES = Sizes(32 * _MIB, 8 * _MIB, 0, 256 * _MIB)
# Its kernel may change with every length of a sequence.
SOFTMAX_BYTES = USUAL_BYTES._replace(gpu_replayed=4 * _MIB, gpu=64 * _MIB)
PRELU_BYTES = Sizes(8 * _MIB, _MIB, 0, 64 * _MIB)
NORM_BYTES = USUAL_BYTES._replace(gpu=32 * _MIB)
RMS_NORM_BYTES = Sizes(_MIB, _MIB // 2, 0, 32 * _MIB)
BATCH_NORM_BYTES = Sizes(8 * _MIB, 2 * _MIB, 0, 32 * _MIB)
LEARNING_BATCH_NORM_BYTES = BATCH_NORM_BYTES._replace(gpu_replayed=32 * _MIB)
# A replay that also does the ReLU costs the host no more than PyTorch's two layers.
FUSED_BATCH_NORM_BYTES = 4 * _MIB
GLOBAL_AVERAGE_BYTES = Sizes(NEVER, 8 * _MIB, 0, 16 * _MIB)
# On a CPU, PyTorch's pooling and upsampling use vectors only along channels.
PLANAR_WINDOW_BYTES = Sizes(_MIB // 4, _MIB // 4, 0, 16 * _MIB)
CHANNELS_LAST_WINDOW_BYTES = Sizes(8 * _MIB, 16 * _MIB, 0, 16 * _MIB)
SEVERAL_OPERATORS_BYTES = Sizes(_MIB // 16, _MIB // 16, 0, 0)
# From this size malloc maps new pages for each result, and huge ones win on any number of threads.
_MAPPED_BYTES = 32 * _MIB
PATCHED = "the forward of PyTorch's class was replaced"
TOO_SMALL = "the input is too small to gain"
UNREPLAYED = "the call would gain only if it were replayed"
UNREPLAYABLE = f"{UNREPLAYED}, which is ruled out"


def replay_shortfall() -> str | None:
    """The shortfall of a call with gradients that gains only by a replay."""
    if setting(must_repeat):
        return UNREPLAYABLE
    return None if is_recording() else UNREPLAYED


def thread_pairs() -> int:
    """More threads shorten the kernels, but not what a call costs the host."""
    return max(setting(torch.get_num_threads) // 2, 1)


class Converted(nn.Module):
    """A module whose class stands in for another.

    That may be the user's, whose own names, of submodules too, must not be hidden.
    """

    # That other class. A subclass does not stand in for it, so only a class's own entry counts.
    _dnnl_lz_original: ClassVar[Any]

    def __setattr__(self, name: str, value: Any) -> None:
        # Quantization passes over classes that it does not know. It starts by setting this.
        if name == "qconfig" and value is not None:
            if isinstance(self, Layer) and self._unquantizable:
                raise TypeError(f"{type(self).__name__} cannot be quantized: {self._unquantizable}")
            if unconvert(self):
                setattr(self, name, value)
                return
        super().__setattr__(name, value)


def unconvert(module: nn.Module) -> bool:
    """Give `module` the class that its own stands in for, and say whether there is one."""
    kind, ours = type(module), parametrize.type_before_parametrizations(module)
    if not isinstance(module, Converted) or "_dnnl_lz_original" not in vars(ours):
        return False
    if isinstance(module, Layer):
        module._drop_state()
    original = module._dnnl_lz_original
    module.__class__ = (
        original if kind is ours else type(kind.__name__, (original,), {**vars(kind)})
    )
    return True


def is_pytorchs(method: Any) -> bool:
    """Whether the code of `method` is that of one of PyTorch's modules."""
    return getattr(method, "__globals__", {}).get("__package__") == nn.modules.__name__


def is_quantizing(module: nn.Module) -> bool:
    """Whether quantization has marked `module`, and so will go by its class."""
    return vars(module).get("qconfig") is not None


def is_bare(module: nn.Module) -> bool:
    """Whether calling `module` does nothing but run its class's `forward`."""
    return not (
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or module._compiled_call_impl is not None
        or "forward" in module.__dict__
        or module_internals._global_forward_hooks
        or module_internals._global_forward_pre_hooks
        or module_internals._global_backward_hooks
        or module_internals._global_backward_pre_hooks
    )


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def is_called_as_usual(kind: Any) -> bool:
    """Whether a class, or a tracer, has left PyTorch's way to call a module as it is."""
    return kind.__call__ is _CALL and kind._call_impl is _CALL_IMPL


class Layer(Converted):
    """A module that needs no state beyond that of PyTorch's, so that `convert` can change a
    module's class and leave the object, with its hooks and parameters, in place.
    """

    # Why the latest call went to PyTorch, if it did.
    _fallback: str | None = None
    # Why quantization cannot simply take the original class, if it cannot.
    _unquantizable: ClassVar[str | None] = None
    # The `forward` of PyTorch's that the kernels match.
    _stock_forward: ClassVar[Any]
    # Set by `convert`: it then leaves to PyTorch the calls that it would slow down.
    _is_selective = False
    _worthwhile_bytes: ClassVar[Sizes] = USUAL_BYTES

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        namesake = getattr(nn, cls.__name__, None)
        if cls.__module__.startswith(f"{__package__}.") and namesake in cls.__bases__:
            cls._dnnl_lz_original = namesake
        inherited = super().forward
        cls._stock_forward = inherited if is_pytorchs(inherited) else None

    def _drop_state(self) -> None:
        """Leave the attributes as the original class has them."""
        for name in ("_fallback", "_is_selective"):
            vars(self).pop(name, None)

    @classmethod
    def _refusal(cls, module: Any) -> str | None:
        """Why the options of `module`, ours or PyTorch's, rule out the kernels for any input."""
        return None

    def _tensors(self, table: dict[str, Any], first: str, second: str) -> tuple[Any, Any]:
        """Two attributes that are usually in `table`, which is ten times as fast to ask."""
        if first in table and second in table:
            return table[first], table[second]
        return getattr(self, first), getattr(self, second)

    def _affine(self) -> tuple[Any, Any]:
        return self._tensors(self._parameters, "weight", "bias")

    def _shortfall(self, input: Tensor) -> str | None:
        """Why PyTorch would be faster."""
        # Sizes may be symbols while something traces.
        if not self._is_selective or type(input) is not Tensor or is_compiling() or is_tracing():
            return None
        sizes, nbytes = self._sizes_for(input), input.numel() * input.itemsize
        if input.is_cpu:
            learns = input.requires_grad or setting(is_reentrant)
            needed = sizes.cpu_with_gradient if learns else sizes.cpu
            if needed <= nbytes < _MAPPED_BYTES:
                needed *= thread_pairs()
        else:
            is_replayed = input.is_cuda and not torch.is_grad_enabled() and is_dense(input)
            needed = sizes.gpu_replayed if is_replayed and not setting(is_reentrant) else sizes.gpu
        return TOO_SMALL if nbytes < needed else None

    def _sizes_for(self, input: Tensor) -> Sizes:
        return self._worthwhile_bytes

    def _hands_over(self, shortfall: str | None) -> bool:
        """Whether a call with `shortfall` can skip `settle`, which alone knows of replays."""
        if shortfall is None or shortfall == UNREPLAYED:
            return False
        if shortfall != self._fallback:
            self._note(shortfall)
        return True

    def _note(self, obstacle: str | None) -> None:
        if not is_compiling() and obstacle != self._fallback:
            self._fallback = obstacle


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def patch_obstacle(kind: Any) -> str | None:
    """Why no layer of a class may use the kernels, as when `nn.ReLU.forward` has been assigned."""
    is_stock = setting(getattr, super(Layer, kind), "forward") is kind._stock_forward
    return None if is_stock else PATCHED


class SimpleLayer(Layer):
    """A layer that either runs on the kernels, or leaves the whole call to PyTorch's class."""

    def _attempt(self, input: Tensor) -> Tensor | str:
        """The result, or why PyTorch must compute it or raise its own error."""
        raise NotImplementedError

    def _outcome(self, input: Tensor) -> Tensor | str:
        return self._shortfall(input) or patch_obstacle(type(self)) or self._attempt(input)

    def _is_still_short(self, input: Tensor) -> bool:
        """Whether the latest call's `_shortfall` holds. A replay would touch more memory."""
        if self._is_selective and trains_below(input, self._worthwhile_bytes.gpu):
            return self._fallback == TOO_SMALL
        return self._fallback == self._shortfall(input)

    def forward(self, input: Tensor) -> Any:
        if is_dynamo_compiling():
            result = self._outcome(input)
        elif self._fallback and self._is_still_short(input):
            return super().forward(input)
        else:
            result = settle(self, SimpleLayer._outcome, (input,))
        return super().forward(input) if isinstance(result, str) else result


class WindowLayer(SimpleLayer):
    """Pooling or upsampling."""

    _worthwhile_bytes = PLANAR_WINDOW_BYTES

    def _sizes_for(self, input: Tensor) -> Sizes:
        return PLANAR_WINDOW_BYTES if is_contiguous(input) else CHANNELS_LAST_WINDOW_BYTES


class FusibleLayer(SimpleLayer):
    """A layer that `torch.compile` does better with as PyTorch's operators."""

    def _shortfall(self, input: Tensor) -> str | None:
        if is_compiling() and self._is_selective:
            return "the compiler can fuse PyTorch's operator with its neighbours"
        return Layer._shortfall(self, input)
