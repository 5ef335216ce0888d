"""What all the modules share."""

from __future__ import annotations

from typing import Any, ClassVar

import torch
from torch import Tensor

_MIB = 2**20
# The sizes of input, on a CPU and on a GPU, from which a kernel outlasts the host time that a call
# adds to PyTorch's. The faster PyTorch's own kernel is, the larger they must be.
ELEMENTWISE_BYTES = (8 * _MIB, 32 * _MIB)
USUAL_BYTES = (4 * _MIB, 32 * _MIB)
SLOW_IN_PYTORCH_BYTES = (_MIB, 32 * _MIB)
ENLARGING_BYTES = (_MIB, 8 * _MIB)


class Layer(torch.nn.Module):
    """A module that needs no state beyond that of PyTorch's, so that `convert` can change a
    module's class and leave the object, with its hooks and parameters, in place.
    """

    # Why the latest call went to PyTorch, if it did.
    _fallback: str | None = None

    @classmethod
    def _refusal(cls, module: Any) -> str | None:
        """Why the options of `module`, ours or PyTorch's, rule out the kernels for any input."""
        return None

    def _note(self, obstacle: str | None) -> None:
        if not torch.compiler.is_compiling() and obstacle != self._fallback:
            self._fallback = obstacle


class SimpleLayer(Layer):
    """A layer that either runs on the kernels, or leaves the whole call to PyTorch's class."""

    def _attempt(self, input: Tensor) -> Tensor | str:
        """The result, or why PyTorch must compute it or raise its own error."""
        raise NotImplementedError

    def _shortfall(self, input: Tensor) -> str | None:
        """Why PyTorch would be faster."""
        return None

    def forward(self, input: Tensor) -> Any:
        result = self._shortfall(input) or self._attempt(input)
        if isinstance(result, str):
            self._note(result)
            return super().forward(input)
        self._note(None)
        return result


class SelectiveLayer(SimpleLayer):
    """A layer that, when `convert` made it, leaves to PyTorch the calls that it would slow down."""

    _worthwhile_bytes: ClassVar[tuple[int, int]] = USUAL_BYTES
    _is_selective = False

    def _shortfall(self, input: Tensor) -> str | None:
        if not self._is_selective:
            return None
        if torch.compiler.is_compiling():
            return "the compiler can fuse PyTorch's operator with its neighbours"
        if type(input) is not Tensor or torch._C._is_tracing():  # Sizes may be symbols then.
            return None
        is_small = input.numel() * input.itemsize < self._worthwhile_bytes[not input.is_cpu]
        return "the input is too small to gain" if is_small else None
