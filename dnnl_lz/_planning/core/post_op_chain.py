"""A primitive's post-ops: checked once, then bound to each plan as spirv/common/post_ops.h asks."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

import numpy as np

from ..._base import checks
from ...dtypes import S32
from ...memory_desc import MemoryDesc
from ...post_ops import Binary, Eltwise, PostOp, Sum
from .builder import Builder, type_code
from .contracts import Call, Pointer, Records, code, limit
from .exact import Integer, exactness, int64_of
from .space import NO_VIEW, Operand, View

# Any kernel with post-ops has the same header.
_KERNEL = "binary_post_ops"
MAX_POST_OPS = limit(_KERNEL, "MAX_POST_OPS")

_KINDS = (Eltwise, Binary, Sum)
_CENTRES_INTEGERS = 1 << limit(_KERNEL, "CENTRES_INTEGERS_SHIFT")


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
        self,
        builder: Builder,
        view_of: Callable[[Operand], View],
        exact: Integer | None = None,
        copies: Mapping[str, Operand] | None = None,
    ) -> Call:
        """The constants and the pointers of a launch whose flat index `view_of` knows.

        A kernel of spirv/common/exact_post_ops.h says which `exact` result it has. `copies` are
        read in place of the arguments of their names.
        """
        masks = {"POST_KINDS": 0, "POST_ELTWISE": 0, "POST_BINARY": 0}
        records, inputs = [], iter(self.inputs)
        pointers: dict[str, Pointer] = {}
        for n, op in enumerate(self.ops):
            algorithm, operand, alpha, beta = 0, None, 0.0, 0.0
            if isinstance(op, Eltwise):
                kind, algorithm = "ELTWISE_KIND", code(_KERNEL, op.algorithm)
                alpha, beta = op.alpha, op.beta
                masks["POST_ELTWISE"] |= 1 << algorithm
            elif isinstance(op, Binary):
                kind, algorithm = "BINARY_KIND", code(_KERNEL, op.algorithm)
                name = next(inputs)
                operand = (copies or {}).get(name) or builder.operand(name)
                masks["POST_BINARY"] |= 1 << algorithm
            else:
                kind, operand = "SUM_KIND", (copies or {}).get("dst") or builder.operand("dst")
                alpha, beta = op.scale, op.zero_point
                if op.zero_point and operand.dtype == S32:
                    masks["POST_KINDS"] |= _CENTRES_INTEGERS
            masks["POST_KINDS"] |= 1 << code(_KERNEL, kind)
            view = view_of(operand) if operand else NO_VIEW
            record = {
                "kind": kind,
                "algorithm": algorithm,
                "type": type_code(operand.dtype) if operand else 0,
                "terms": len(view.terms),
                "alpha": float(alpha),
                "beta": float(beta),
                "view": view.struct(),
                "whole_alpha": int64_of(alpha),
                "whole_beta": int64_of(beta),
            }
            records.append(record)
            pointers[f"post_operand_{n}"] = operand
        pointers["post_table"] = Records("PostOp", records) if records else None
        counts = {"POST_COUNT": len(records)}
        if exact:
            counts["EXACT_COUNT"] = exactness(exact, self.ops).steps
        return Call(counts | masks, pointers=pointers)
