"""The layers that each suite measures."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from .families.batch_norm import BatchNorm
from .families.binary import Binary
from .families.concat import Concat
from .families.eltwise import Eltwise
from .families.group_norm import GroupNorm
from .families.layer_norm import LayerNorm
from .families.lrn import LRN
from .families.pooling import Pooling
from .families.prelu import PReLU
from .families.reduction import Reduction
from .families.reorder import Reorder
from .families.resampling import Resampling
from .families.shuffle import Shuffle
from .families.softmax import Softmax
from .families.sum import Sum
from .operation import Direction, Operation, Shape

DTYPES = ("f32", "bf16", "f16")
LAYOUTS = ("nchw", "nhwc", "nChw16c")
# The batch of a GPU, for which the layers' shapes are written.
FULL_BATCH = 256

_IMAGES = ("nchw", "nhwc")
_TOKENS = ("nchw",)


@dataclass(frozen=True)
class Layer:
    """An operation on one shape, and the layouts and types that it is measured in."""

    name: str
    operation: Operation
    shape: Shape
    layouts: tuple[str, ...] = _IMAGES
    dtypes: tuple[str, ...] = DTYPES


def _both_ways(
    name: str,
    operation: Callable[[Direction], Operation],
    shape: Shape,
    layouts: tuple[str, ...] = _IMAGES,
) -> Iterator[Layer]:
    yield Layer(f"{name}-forward", operation("forward"), shape, layouts)
    yield Layer(f"{name}-backward", operation("backward"), shape, layouts)


@dataclass(frozen=True)
class _Shapes:
    """The shapes of a suite of convolutional networks."""

    lrn: tuple[Shape, ...]
    batch_norm: tuple[Shape, ...]
    max_pool: Shape
    avg_pool: Shape
    volume: Shape
    global_pool: tuple[Shape, ...]
    reduction: Shape
    elementwise: Shape


_STANDARD = _Shapes(
    lrn=((256, 96, 55, 55), (256, 256, 27, 27)),
    batch_norm=((256, 64, 112, 112), (256, 256, 56, 56), (256, 2048, 7, 7)),
    max_pool=(256, 64, 112, 112),
    avg_pool=(256, 192, 35, 35),
    volume=(16, 64, 64, 64, 64),
    global_pool=((256, 2048, 7, 7), (256, 144, 56, 56)),
    reduction=(256, 144, 56, 56),
    elementwise=(256, 256, 56, 56),
)
# No extent is even, as in pruned and width-scaled networks and those with unpadded stems.
_ODD = _Shapes(
    lrn=((256, 75, 57, 57), (256, 227, 29, 29)),
    batch_norm=((256, 27, 149, 149), (256, 185, 57, 57), (256, 1173, 9, 9)),
    max_pool=(256, 61, 111, 111),
    avg_pool=(256, 151, 37, 37),
    volume=(16, 45, 63, 75, 75),
    global_pool=((256, 1173, 9, 9), (256, 117, 65, 65)),
    reduction=(256, 117, 65, 65),
    elementwise=(256, 185, 65, 65),
)


def _convolutional(shapes: _Shapes) -> Iterator[Layer]:
    for shape in shapes.lrn:
        yield from _both_ways("lrn", LRN, shape, LAYOUTS)
    for shape in shapes.batch_norm:
        for use in ("inference", "training", "add-relu", "backward"):
            yield Layer(f"batch-norm-{use}", BatchNorm(use), shape, LAYOUTS)
    for step in ("forward", "training", "backward"):
        yield Layer(f"max-pool-3x3-{step}", Pooling(step, "max", 3, 2, 1), shapes.max_pool, LAYOUTS)
    average, maximum = (
        partial(Pooling, algorithm="avg_include_padding"),
        partial(Pooling, algorithm="max"),
    )
    yield from _both_ways(
        "avg-pool-3x3", partial(average, kernel=3, padding=1), shapes.avg_pool, LAYOUTS
    )
    yield Layer("max-pool-2x2x2-forward", Pooling("forward", "max", 2, 2), shapes.volume, LAYOUTS)
    for shape in shapes.global_pool:
        yield from _both_ways("global-avg-pool", average, shape, LAYOUTS)
        yield from _both_ways("global-max-pool", maximum, shape, LAYOUTS)
    yield Layer("reduce-mean-hw", Reduction("mean", (2, 3)), shapes.reduction)
    yield Layer("reduce-sum-c", Reduction("sum", (1,)), shapes.reduction)
    yield Layer("reduce-l2-n", Reduction("norm_lp_sum", (0,)), shapes.reduction)
    yield Layer("reduce-max-all", Reduction("max", (0, 1, 2, 3)), shapes.reduction)
    for count in (2, 4):
        yield Layer(f"sum-{count}", Sum(count), shapes.elementwise)
    yield Layer("reorder-layout", Reorder("layout"), shapes.elementwise)
    yield Layer("reorder-to-bf16", Reorder("bf16"), shapes.elementwise, dtypes=("f32",))


# From here on, each batch makes the largest tensor about 400 to 550 MB in f32.
def _bert() -> Iterator[Layer]:
    hidden, inner, scores = (256, 512, 768), (64, 512, 3072), (32, 12, 512, 512)
    yield from _both_ways("gelu-erf", partial(Eltwise, algorithm="gelu_erf"), inner, _TOKENS)
    yield from _both_ways("softmax", Softmax, scores, _TOKENS)
    yield Layer("softmax-masked-forward", Softmax("forward", causal=True), scores, _TOKENS)
    yield from _both_ways("layer-norm", LayerNorm, (256, 512, 1024), _TOKENS)
    yield from _both_ways("layer-norm", LayerNorm, hidden, _TOKENS)
    yield Layer("binary-add-bias", Binary("add", axis=-1), hidden, _TOKENS)
    yield Layer("binary-add", Binary("add"), hidden, _TOKENS)


def _language_models() -> Iterator[Layer]:
    """Llama's layers, and the vocabularies of Llama 2, GPT-2, Llama 3 and Gemma."""
    inner, log_softmax = (24, 512, 11008), partial(Softmax, log=True)
    yield from _both_ways("swish", partial(Eltwise, algorithm="swish"), inner, _TOKENS)
    yield Layer("binary-mul", Binary("mul"), inner, _TOKENS)
    for shape in ((64, 512, 4096), (32, 512, 8192)):
        yield from _both_ways("rms-norm", partial(LayerNorm, rms=True), shape, _TOKENS)
    yield from _both_ways("log-softmax", log_softmax, (32, 128, 32000), _TOKENS)
    yield Layer("softmax-forward", Softmax("forward"), (32, 64, 50257), _TOKENS)
    yield from _both_ways("log-softmax", log_softmax, (32, 32, 128256), _TOKENS)
    yield Layer("softmax-forward", Softmax("forward"), (32, 16, 256000), _TOKENS)


def _stable_diffusion() -> Iterator[Layer]:
    outer, inner = (96, 320, 64, 64), (24, 4096, 1280)
    yield from _both_ways("group-norm", GroupNorm, outer)
    yield Layer("group-norm-swish", GroupNorm("forward", swish=True), outer)
    yield from _both_ways("group-norm", GroupNorm, (384, 1280, 16, 16))
    yield Layer("group-norm-forward", GroupNorm("forward"), (4, 128, 512, 512))
    yield from _both_ways("gelu-tanh", partial(Eltwise, algorithm="gelu_tanh"), inner, _TOKENS)
    yield from _both_ways("softmax", Softmax, (48, 8, 4096, 77), _TOKENS)
    nearest = partial(Resampling, algorithm="nearest")
    yield from _both_ways("resampling-nearest", nearest, (48, 640, 32, 32))


def _vision() -> Iterator[Layer]:
    """U-Net, a scale as in ConvNeXt, the PReLU of face recognition networks, and ShuffleNet v2."""
    yield from _both_ways("relu", partial(Eltwise, algorithm="relu"), (32, 64, 256, 256))
    yield Layer("concat-64+64", Concat(64), (16, 64, 256, 256))
    linear = partial(Resampling, algorithm="linear")
    yield from _both_ways("resampling-linear", linear, (16, 128, 128, 128))
    yield from _both_ways("softmax-classes", partial(Softmax, axis=1), (128, 3, 512, 512))
    yield Layer("binary-mul-channel", Binary("mul", axis=1), (384, 96, 56, 56))
    yield from _both_ways("prelu", PReLU, (128, 64, 112, 112))
    yield from _both_ways("shuffle", partial(Shuffle, groups=2), (1280, 116, 28, 28))


SUITES = {
    "standard": (*_convolutional(_STANDARD),),
    "networks": (*_bert(), *_language_models(), *_stable_diffusion(), *_vision()),
    "odd": (*_convolutional(_ODD),),
}
