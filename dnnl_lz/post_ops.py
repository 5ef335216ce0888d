"""Operations that a primitive applies to its float32 result before it stores it."""

from __future__ import annotations

from dataclasses import dataclass

from . import _checks
from .memory_desc import MemoryDesc

__all__ = ["Binary", "Eltwise", "PostOp", "Sum"]

# An algorithm's position is its code in spirv/common/eltwise.h or binary.h.
_ELTWISE_ALGORITHMS = (
    "relu",
    "linear",
    "clip",
    "clip_v2",
    "abs",
    "square",
    "sqrt",
    "round",
    "hardsigmoid",
    "hardswish",
    "exp",
    "log",
    "pow",
    "elu",
    "tanh",
    "logistic",
    "swish",
    "soft_relu",
    "mish",
    "gelu_tanh",
    "gelu_erf",
)
_BINARY_ALGORITHMS = ("add", "sub", "mul", "div", "max", "min", "eq", "ne", "lt", "le", "gt", "ge")


@dataclass(frozen=True)
class Eltwise:
    """``r = f(r)``, with oneDNN's function `algorithm` and its parameters `alpha` and `beta`."""

    algorithm: str
    alpha: float = 0.0
    beta: float = 0.0

    def __post_init__(self) -> None:
        _checks.choice("algorithm", self.algorithm, _ELTWISE_ALGORITHMS)
        is_clip = self.algorithm in ("clip", "clip_v2")
        alpha = _checks.real("alpha", self.alpha, finite=not is_clip)
        _checks.real("beta", self.beta, low=alpha if is_clip else None, finite=not is_clip)
        if self.algorithm == "soft_relu" and alpha == 0:
            raise ValueError("alpha must not be 0 for soft_relu, which divides by it; 1 is usual")


@dataclass(frozen=True)
class Binary:
    """``r = op(r, t)``, where `t` is a tensor like `src1`, broadcast along its axes of extent 1.

    As post-op number ``i`` of a chain, it gives the primitive the input ``post_op_<i>``.
    """

    algorithm: str
    src1: MemoryDesc

    def __post_init__(self) -> None:
        _checks.choice("algorithm", self.algorithm, _BINARY_ALGORITHMS)
        if not isinstance(self.src1, MemoryDesc):
            raise TypeError(
                f"src1 must be a MemoryDesc, such as memory.desc; got {_checks.shown(self.src1)}"
            )


@dataclass(frozen=True)
class Sum:
    """``r += scale * (old - zero_point)``, where `old` is what ``dst`` held before the call."""

    scale: float = 1.0
    zero_point: int = 0

    def __post_init__(self) -> None:
        _checks.real("scale", self.scale)
        _checks.integer("zero_point", self.zero_point, -_checks.INT32_MAX - 1, _checks.INT32_MAX)


PostOp = Eltwise | Binary | Sum
