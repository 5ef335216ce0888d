"""The benchmark cases: what each one computes, and the memory traffic that it is credited with.

A case says nothing of how it is run, so the peers' runners in benchmarks/ share these.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Literal

from .. import dtypes

Shape = tuple[int, ...]

BATCH = {"cpu": 32, "gpu": 256}
DTYPES = ("f32", "bf16", "f16")
LAYOUTS = ("nchw", "nhwc", "nChw16c")
_DEFAULT_DTYPES = {"cpu": ("f32",), "gpu": ("f32", "bf16")}
_DEFAULT_LAYOUTS = {"cpu": LAYOUTS, "gpu": ("nchw", "nhwc")}
_VOLUME_LAYOUTS = {"nchw": "ncdhw", "nhwc": "ndhwc", "nChw16c": "nCdhw16c"}
# Batches of volumes are this many times smaller than batches of images.
_IMAGES_PER_VOLUME = 16


@dataclass(frozen=True)
class LRN:
    """Across channels. With the customary alpha of 1e-4 a plain copy would pass the check."""

    mode: Literal["forward", "backward"]
    size: int = 5
    alpha: float = 1.0
    beta: float = 0.75
    k: float = 1.0


@dataclass(frozen=True)
class BatchNorm:
    """With scale and shift. Inference is given its statistics; "add-relu" is in training."""

    mode: Literal["inference", "training", "add-relu", "backward"]
    eps: float = 1e-5


@dataclass(frozen=True)
class Pooling:
    """The same window on each spatial axis, or global if `kernel` is None."""

    mode: Literal["forward", "training", "backward"]
    algorithm: Literal["max", "avg_include_padding"]
    kernel: int | None = None
    stride: int = 1
    padding: int = 0

    def window(self, shape: Shape) -> Shape:
        return shape[2:] if self.kernel is None else (self.kernel,) * len(shape[2:])

    def output_shape(self, shape: Shape) -> Shape:
        spans = zip(shape[2:], self.window(shape), strict=True)
        return shape[:2] + tuple((n + 2 * self.padding - k) // self.stride + 1 for n, k in spans)


@dataclass(frozen=True)
class Reduction:
    """The norm is the L2 norm."""

    algorithm: Literal["mean", "sum", "norm_lp_sum", "max"]
    axes: tuple[int, ...]


@dataclass(frozen=True)
class Sum:
    """Of `count` tensors named src0, src1 and so on, unscaled."""

    count: int


@dataclass(frozen=True)
class Reorder:
    """Between nchw and nhwc, or from f32 to bf16 in the same layout."""

    change: Literal["layout", "bf16"]


Operation = LRN | BatchNorm | Pooling | Reduction | Sum | Reorder


@dataclass(frozen=True)
class Case:
    """One operation on one shape, type and layout."""

    name: str
    operation: Operation
    shape: Shape
    dtype: str = "f32"
    layout: str = "nchw"

    @property
    def label(self) -> str:
        """The name and shape, which the cases that differ only in type and layout share."""
        return f"{self.name} {'x'.join(map(str, self.shape))}"

    @property
    def variant(self) -> str:
        return f"{self.dtype} {self.layout}"

    @property
    def is_backward(self) -> bool:
        return getattr(self.operation, "mode", None) == "backward"

    @property
    def src_layout(self) -> str:
        """The layout's name at this case's rank."""
        return _VOLUME_LAYOUTS[self.layout] if len(self.shape) == 5 else self.layout

    @property
    def dst_layout(self) -> str:
        if self.operation == Reorder("layout"):
            return "nhwc" if self.layout == "nchw" else "nchw"
        return self.src_layout

    @property
    def dst_dtype(self) -> str:
        return "bf16" if self.operation == Reorder("bf16") else self.dtype

    @property
    def dst_shape(self) -> Shape:
        match self.operation:
            case Pooling() as pooling:
                return pooling.output_shape(self.shape)
            case Reduction(axes=axes):
                return tuple(1 if axis in axes else n for axis, n in enumerate(self.shape))
        return self.shape

    @property
    def tensor_inputs(self) -> dict[str, Shape]:
        """The full-size inputs, all of the case's type and layout."""
        if isinstance(self.operation, Sum):
            return {f"src{index}": self.shape for index in range(self.operation.count)}
        inputs = {"src": self.shape}
        if self.operation == BatchNorm("add-relu"):
            inputs["addend"] = self.shape
        if self.is_backward:
            inputs["diff_dst"] = self.dst_shape
        return inputs

    @property
    def channel_inputs(self) -> tuple[str, ...]:
        """The inputs that hold one f32 value a channel."""
        if not isinstance(self.operation, BatchNorm):
            return ()
        given = ("mean", "variance") if self.operation.mode == "inference" else ()
        return ("scale", "shift", *given)

    @property
    def nbytes(self) -> int:
        """The bytes counted: the same for every library, whatever it really moves.

        Batch norm's statistics cost a second read. A workspace counts at its least useful size,
        and block padding does not count.
        """
        src, dst = self._tensor_bytes()
        match self.operation:
            case LRN(mode="backward") | BatchNorm(mode="training"):
                return 3 * src
            case BatchNorm(mode="add-relu"):
                return 4 * src + math.prod(self.shape) // 8
            case BatchNorm(mode="backward"):
                return 5 * src
            case Pooling(mode="training" | "backward", algorithm="max") as pooling:
                index_size = 1 if math.prod(pooling.window(self.shape)) <= 256 else 2
                return src + dst + index_size * math.prod(self.dst_shape)
            case Sum(count=count):
                return count * src + dst
        return src + dst

    @property
    def footprint(self) -> int:
        """No more than the distinct bytes that one call touches."""
        return sum(self._tensor_bytes())

    def enlarged(self, factor: int) -> Case:
        """The same case on a batch `factor` times as large."""
        return replace(self, shape=(self.shape[0] * factor, *self.shape[1:]))

    def _tensor_bytes(self) -> tuple[int, int]:
        return (
            math.prod(self.shape) * dtypes.as_dtype(self.dtype).itemsize,
            math.prod(self.dst_shape) * dtypes.as_dtype(self.dst_dtype).itemsize,
        )


@dataclass(frozen=True)
class _Layers:
    """The shapes of a suite, without the batch axis."""

    lrn: tuple[Shape, ...]
    batch_norm: tuple[Shape, ...]
    max_pool: Shape
    avg_pool: Shape
    volume: Shape
    global_pool: tuple[Shape, ...]
    reduction: Shape
    elementwise: Shape


SUITES = {
    "standard": _Layers(
        lrn=((96, 55, 55), (256, 27, 27)),
        batch_norm=((64, 112, 112), (256, 56, 56), (2048, 7, 7)),
        max_pool=(64, 112, 112),
        avg_pool=(192, 35, 35),
        volume=(64, 64, 64, 64),
        global_pool=((2048, 7, 7), (144, 56, 56)),
        reduction=(144, 56, 56),
        elementwise=(256, 56, 56),
    ),
    # No extent is even, as in pruned and width-scaled networks and those with unpadded stems.
    "odd": _Layers(
        lrn=((75, 57, 57), (227, 29, 29)),
        batch_norm=((27, 149, 149), (185, 57, 57), (1173, 9, 9)),
        max_pool=(61, 111, 111),
        avg_pool=(151, 37, 37),
        volume=(45, 63, 75, 75),
        global_pool=((1173, 9, 9), (117, 65, 65)),
        reduction=(117, 65, 65),
        elementwise=(185, 65, 65),
    ),
}


def _operations(layers: _Layers) -> Iterator[tuple[str, Operation, Shape]]:
    passes: tuple[Literal["forward", "backward"], ...] = ("forward", "backward")
    for shape in layers.lrn:
        for mode in passes:
            yield f"lrn-{mode}", LRN(mode), shape
    for shape in layers.batch_norm:
        for use in ("inference", "training", "add-relu", "backward"):
            yield f"batch-norm-{use}", BatchNorm(use), shape
    for step in ("forward", "training", "backward"):
        yield f"max-pool-3x3-{step}", Pooling(step, "max", 3, 2, 1), layers.max_pool
    for mode in passes:
        yield f"avg-pool-3x3-{mode}", Pooling(mode, "avg_include_padding", 3, 1, 1), layers.avg_pool
    yield "max-pool-2x2x2-forward", Pooling("forward", "max", 2, 2), layers.volume
    for shape in layers.global_pool:
        for mode in passes:
            yield f"global-avg-pool-{mode}", Pooling(mode, "avg_include_padding"), shape
        for mode in passes:
            yield f"global-max-pool-{mode}", Pooling(mode, "max"), shape
    yield "reduce-mean-hw", Reduction("mean", (2, 3)), layers.reduction
    yield "reduce-sum-c", Reduction("sum", (1,)), layers.reduction
    yield "reduce-l2-n", Reduction("norm_lp_sum", (0,)), layers.reduction
    yield "reduce-max-all", Reduction("max", (0, 1, 2, 3)), layers.reduction
    for count in (2, 4):
        yield f"sum-{count}", Sum(count), layers.elementwise
    yield "reorder-layout", Reorder("layout"), layers.elementwise
    yield "reorder-to-bf16", Reorder("bf16"), layers.elementwise


def _is_defined(case: Case) -> bool:
    if case.layout == "nChw16c":
        return isinstance(case.operation, LRN | BatchNorm | Pooling)
    return case.operation != Reorder("bf16") or case.dtype == "f32"


def select(
    device_type: str,
    *,
    suite: str = "standard",
    patterns: Sequence[str] = (),
    types: Sequence[str] = (),
    layouts: Sequence[str] = (),
    batch: int | None = None,
) -> list[Case]:
    """The cases whose label contains any of the glob `patterns`; all, if there are none.

    Types, layouts and batch default to the usual ones of `device_type`.
    """
    images = batch or BATCH[device_type]
    volumes = max(images // _IMAGES_PER_VOLUME, 1)
    cases = [
        Case(name, operation, (volumes if len(shape) == 4 else images, *shape), dtype, layout)
        for name, operation, shape in _operations(SUITES[suite])
        for dtype in dict.fromkeys(types or _DEFAULT_DTYPES[device_type])
        for layout in dict.fromkeys(layouts or _DEFAULT_LAYOUTS[device_type])
    ]
    globs = [f"*{pattern}*" for pattern in patterns] or ["*"]
    return [
        case
        for case in cases
        if _is_defined(case) and any(fnmatchcase(case.label, glob) for glob in globs)
    ]
