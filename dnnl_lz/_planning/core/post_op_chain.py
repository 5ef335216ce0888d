"""A primitive's post-ops: checked once, then bound to each plan as spirv/common/post_ops.h asks."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from ..._base import checks
from ..._kernels.plan import KernelArgument, Table
from ...dtypes import S32
from ...memory_desc import MemoryDesc
from ...post_ops import _BINARY_ALGORITHMS, _ELTWISE_ALGORITHMS, Binary, Eltwise, PostOp, Sum
from .builder import Builder, Call, type_code
from .exact import Integer, exactness, whole_fields
from .space import NO_VIEW, Operand, View

MAX_POST_OPS = 32

_KINDS = (Eltwise, Binary, Sum)
_CENTRES_INTEGERS = 1 << len(_KINDS)


def eltwise_code(algorithm: str) -> int:
    """The code of `algorithm` in spirv/common/eltwise.h."""
    return _ELTWISE_ALGORITHMS.index(algorithm)


def binary_code(algorithm: str) -> int:
    """The code of `algorithm` in spirv/common/binary.h."""
    return _BINARY_ALGORITHMS.index(algorithm)


def check_broadcast(name: str, desc: MemoryDesc, shape: tuple[int, ...]) -> None:
    """Refuses an operand that cannot be broadcast to `shape`."""
    if desc.ndim != len(shape) or any(
        n not in (1, m) for n, m in zip(desc.shape, shape, strict=True)
    ):
        raise ValueError(
            f"{name} has shape {desc.shape}, which does not broadcast to {shape}: "
            "it needs the same rank, and each extent 1 or the same"
        )


class PostOpChain:
    """The post-ops of a primitive whose output has `shape`.

    `ops` leaves out each sum of scale 0, which must not read dst.
    """

    def __init__(self, post_ops: Iterable[PostOp], shape: tuple[int, ...]) -> None:
        given: tuple[PostOp, ...] = checks.sequence("post_ops", post_ops, "post-ops")
        if len(given) > MAX_POST_OPS:
            raise ValueError(f"post_ops has {len(given)} items; the limit is {MAX_POST_OPS}")
        self.inputs: dict[str, MemoryDesc] = {}
        for n, op in enumerate(given):
            if not isinstance(op, _KINDS):
                raise TypeError(
                    f"post_ops[{n}] must be a post_ops.Eltwise, Binary or Sum; "
                    f"got {checks.shown(op)}"
                )
            if isinstance(op, Binary):
                check_broadcast(f"src1 of post_ops[{n}]", op.src1, shape)
                self.inputs[f"post_op_{n}"] = op.src1
        self.ops = tuple(op for op in given if not isinstance(op, Sum) or np.float32(op.scale))

    def __bool__(self) -> bool:
        return bool(self.ops)

    @property
    def accumulated(self) -> tuple[str, ...]:
        """The outputs whose old values are read."""
        return ("dst",) if any(isinstance(op, Sum) for op in self.ops) else ()

    def operands(self, builder: Builder) -> list[Operand]:
        """The tensors that the chain reads."""
        return [builder.operand(name) for name in (*self.inputs, *self.accumulated)]

    def needs_exact(self, result: Integer) -> bool:
        """Whether a kernel that works in float32 could get `result` or its post-ops wrong."""
        return exactness(result, self.ops).is_needed

    def bind(
        self, builder: Builder, view_of: Callable[[Operand], View], exact: Integer | None = None
    ) -> Call:
        """The constants and the last pointers of a launch whose flat index `view_of` knows.

        A kernel of spirv/common/exact_post_ops.h says which `exact` result it has.
        """
        masks = {"POST_KINDS": 0, "POST_ELTWISE": 0, "POST_BINARY": 0}
        records, inputs = [], iter(self.inputs)
        pointers: list[KernelArgument] = [None] * MAX_POST_OPS
        for n, op in enumerate(self.ops):
            algorithm, operand, parameters = 0, None, (0.0, 0.0)
            if isinstance(op, Eltwise):
                algorithm, parameters = eltwise_code(op.algorithm), (op.alpha, op.beta)
                masks["POST_ELTWISE"] |= 1 << algorithm
            elif isinstance(op, Binary):
                algorithm, operand = binary_code(op.algorithm), builder.operand(next(inputs))
                masks["POST_BINARY"] |= 1 << algorithm
            else:
                operand, parameters = builder.operand("dst"), (op.scale, op.zero_point)
                if op.zero_point and operand.dtype == S32:
                    masks["POST_KINDS"] |= _CENTRES_INTEGERS
            kind = next(code for code, cls in enumerate(_KINDS) if isinstance(op, cls))
            masks["POST_KINDS"] |= 1 << kind
            view = view_of(operand) if operand else NO_VIEW
            head = (kind, algorithm, type_code(operand.dtype) if operand else 0, len(view.terms))
            wholes = (half for number in parameters for half in whole_fields(number))
            records.append(builder.pack((*head, *map(float, parameters), *view.fields(), *wholes)))
            pointers[n] = operand.pointer if operand else None
        table = Table(b"".join(records)) if records else None
        counts = {"POST_COUNT": len(records)}
        if exact:
            counts["EXACT_COUNT"] = exactness(exact, self.ops).steps
        return Call(counts | masks, (), (table, *pointers))
