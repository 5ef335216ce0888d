"""Operations that a primitive applies to its result before it stores it."""

from __future__ import annotations

from dataclasses import dataclass

from . import dtypes
from ._base import checks
from .memory_desc import MemoryDesc, described

__all__ = ["Binary", "Eltwise", "PostOp", "Sum"]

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
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_BINARY_ALGORITHMS = ("add", "sub", "mul", "div", "max", "min", *_COMPARISONS)
_SMALLEST_NORMAL = 2.0**-126
# The customary alpha and beta, or None where there is none. All others take 0 and 0.
_DEFAULTS: dict[str, tuple[float | None, float | None]] = {
    "linear": (1.0, 0.0),
    "clip": (None, None),
    "clip_v2": (None, None),
    "hardsigmoid": (1 / 6, 0.5),
    "hardswish": (1 / 6, 0.5),
    "pow": (1.0, None),
    "elu": (1.0, 0.0),
    "swish": (1.0, 0.0),
    "soft_relu": (1.0, 0.0),
}


@dataclass(frozen=True, init=False)
class Eltwise:
    """``r = f(r)``, with oneDNN's function `algorithm` and its parameters `alpha` and `beta`.

    They default to the function's customary values. ``clip`` needs both, and ``pow`` its `beta`.
    """

    algorithm: str
    alpha: float
    beta: float

    def __init__(
        self, algorithm: str, alpha: float | None = None, beta: float | None = None
    ) -> None:
        checks.choice("algorithm", algorithm, _ELTWISE_ALGORITHMS)
        usual_alpha, usual_beta = _DEFAULTS.get(algorithm, (0.0, 0.0))
        alpha = usual_alpha if alpha is None else alpha
        beta = usual_beta if beta is None else beta
        is_clip = algorithm in ("clip", "clip_v2")
        if alpha is None or beta is None:
            needs = "its bounds alpha and beta, either of which may be infinite"
            raise ValueError(f"{algorithm} needs {needs if is_clip else 'its exponent beta'}")
        alpha = checks.real("alpha", alpha, finite=not is_clip)
        beta = checks.real("beta", beta, low=alpha if is_clip else None, finite=not is_clip)
        if algorithm == "soft_relu" and abs(alpha) < _SMALLEST_NORMAL:
            raise ValueError(
                f"alpha must not be 0, or nearly so, for soft_relu, which divides by it; "
                f"got {alpha}"
            )
        vars(self).update(algorithm=algorithm, alpha=alpha, beta=beta)


@dataclass(frozen=True)
class Binary:
    """``r = op(r, t)``, where `t` is a tensor like `src1`, broadcast along its axes of extent 1.

    As post-op number ``i`` of a chain, it gives the primitive the input ``post_op_<i>``.
    """

    algorithm: str
    src1: MemoryDesc

    def __post_init__(self) -> None:
        checks.choice("algorithm", self.algorithm, _BINARY_ALGORITHMS)
        object.__setattr__(self, "src1", described(self.src1))
        if not isinstance(self.src1, MemoryDesc):
            raise TypeError(
                f"src1 must be a MemoryDesc, such as memory.desc; got {checks.shown(self.src1)}"
            )
        if dtypes.name(self.src1.dtype) not in dtypes.NAMES:
            raise TypeError(f"src1 must have type {', '.join(dtypes.NAMES)}; got {self.src1.dtype}")


@dataclass(frozen=True)
class Sum:
    """``r += scale * (old - zero_point)``, where `old` is what ``dst`` held before the call."""

    scale: float = 1.0
    zero_point: int = 0

    def __post_init__(self) -> None:
        checks.real("scale", self.scale)
        checks.integer("zero_point", self.zero_point, -checks.INT32_MAX - 1, checks.INT32_MAX)


PostOp = Eltwise | Binary | Sum
