"""Convolutions and deconvolutions. A case's shape is that of src."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from ... import primitives
from ..._kernels.target import Target
from ..._runtime.memory import Memory
from ...engine import Engine
from ...memory_desc import MemoryDesc
from ...post_ops import Binary, Eltwise
from ...primitives.base import target_of
from ..convolution_sample import FEATURES, IMAGE, WEIGHTS, Relation
from ..dice import Dice
from ..operation import Case, Operation, Shape, Tensors, Work, data_bytes
from ..sampling import Array, Expected, Fetch, Sample, ends
from ..suites import CONVOLUTION, CONVOLUTION_RANDOM, FLOATS, IMAGES, Layer

Mode = Literal["forward", "fused", "backward_data", "backward_weights"]

_RESIDUAL = "post_op_0"
# The deviation of a product of two random bytes, and where a quantized dst lies.
_BYTE_PRODUCT, _DST_MEAN, _DST_DEVIATION = 73 * 73, 128.0, 32


@dataclass(frozen=True)
class Convolution(Operation):
    """The same window on each spatial axis. A "fused" one adds a bias and a residual, then ReLU.

    "int8" is a u8 src and s8 weights into u8, with a scale and a bias for each channel.
    """

    outputs: int
    kernel: int
    stride: int = 1
    padding: int = 0
    dilation: int = 1
    groups: int = 1
    transposed: bool = False
    mode: Mode = "forward"

    needs_forward = False
    centred = ("weights", "diff_dst")

    def backward(self, forward: primitives.Primitive) -> primitives.Primitive:
        name = "BackwardData" if self.mode == "backward_data" else "BackwardWeights"
        backward: primitives.Primitive = self._primitive(name)(forward)
        return backward

    def _primitive(self, direction: str) -> Any:
        return getattr(
            primitives, ("Deconvolution" if self.transposed else "Convolution") + direction
        )

    def src(self, case: Case) -> MemoryDesc:
        return _images(case).describe(case.shape)

    def weights(self, case: Case) -> MemoryDesc:
        """In the layout of src, as PyTorch keeps them."""
        first, second = (case.shape[1], self.outputs)[:: 1 if self.transposed else -1]
        shape = (first, second // self.groups, *[self.kernel] * len(case.shape[2:]))
        return case.describe(shape)

    def dst(self, case: Case) -> MemoryDesc:
        overhang = (self.kernel - 1) * self.dilation - 2 * self.padding
        extents = [
            (n - 1) * self.stride + overhang + 1
            if self.transposed
            else (n - overhang - 1) // self.stride + 1
            for n in case.shape[2:]
        ]
        return _images(case).describe((case.shape[0], self.outputs, *extents))

    def sources(self, case: Case) -> dict[str, MemoryDesc]:
        residual = {_RESIDUAL: case.dst} if self.mode == "fused" else {}
        return {"src": case.src, "weights": self.weights(case), **residual}

    def parameters(self, case: Case) -> dict[str, MemoryDesc]:
        if case.dtype == "int8":
            scales = MemoryDesc((self.outputs, *[1] * len(case.shape[1:])), "f32")
            return {"bias": MemoryDesc((self.outputs,), "f32"), "weights_scales": scales}
        return {"bias": MemoryDesc((self.outputs,), case.dtype)} if self.mode == "fused" else {}

    def magnitude(self, case: Case, name: str) -> float:
        if name != "weights_scales":
            return _DST_MEAN if case.dtype == "int8" else 1.0
        deviation = _BYTE_PRODUCT * math.sqrt(self.weights(case).size / self.outputs)
        return 2.0 ** round(math.log2(_DST_DEVIATION / deviation))

    def output(self, case: Case) -> str:
        return "diff_weights" if self.mode == "backward_weights" else super().output(case)

    def nbytes(self, case: Case) -> int:
        descs = (*self.sources(case).values(), *self.parameters(case).values(), case.dst)
        return sum(map(data_bytes, descs))

    def footprint(self, case: Case) -> int:
        """A window that is shorter than its stride leaves part of src untouched."""
        touched = min(self.kernel / self.stride, 1) ** len(case.shape[2:])
        skips = self.mode != "backward_data" and not self.transposed
        return self.nbytes(case) - int(skips * data_bytes(case.src) * (1 - touched))

    def flops(self, case: Case) -> int:
        features = case.src if self.transposed else case.dst
        return 2 * features.size // features.shape[1] * self.weights(case).size

    def suits_a_compiler(self) -> bool:
        return self.mode == "fused"

    def _options(self, case: Case) -> dict[str, Any]:
        """What dnnl_lz and oneDNN both take."""
        fused = [Binary("add", case.dst), Eltwise("relu")]
        return {
            **self.parameters(case),
            "strides": self.stride,
            "padding": self.padding,
            "dilation": self.dilation,
            "groups": self.groups,
            "post_ops": fused if self.mode == "fused" else [],
        }

    def _packs(self, target: Target) -> bool:
        """Not on a GPU, where no peer does."""
        return target.schedule == "cpu" and not self.mode.startswith("backward")

    def forward(self, engine: Engine | Target, case: Case) -> primitives.Primitive:
        options = self._options(case) | {"dst_dtype": case.dst.dtype}
        if self._packs(target_of(engine)):
            options["packed"] = True
        forward: primitives.Primitive = self._primitive("Forward")(
            engine, case.src, self.weights(case), **options
        )
        return forward

    def prepare(self, primitive: Any, inputs: Mapping[str, Memory]) -> dict[str, Memory]:
        packs = self._packs(primitive.plan.target)
        return {"weights": primitive.pack(inputs["weights"])} if packs else {}

    def expect(self, case: Case, inputs: Fetch) -> Iterator[Expected]:
        near, far = (FEATURES, IMAGE) if self.transposed else (IMAGE, FEATURES)
        shapes = {near: case.shape, WEIGHTS: self.weights(case).shape, far: case.dst.shape}
        relation = Relation(shapes, self.stride, self.padding, self.dilation, self.groups)
        names = {near: "src", WEIGHTS: "weights", far: "diff_dst"}
        role = {"backward_data": near, "backward_weights": WEIGHTS}.get(self.mode, far)

        def by_role(name: str, /, *sample: Sequence[int]) -> Array:
            return inputs(names[name], *sample)

        for group in reversed(ends(self.groups)):
            sample, sums = relation.sampled(role, group, by_role)
            values = self._completed(case, inputs, sample, sums)
            # Either neighbour of a half will do.
            allowed = np.full_like(values, 0.51) if case.dtype == "int8" else None
            yield case.main_output(sample, values, allowed)

    def _completed(self, case: Case, inputs: Fetch, sample: Sample, sums: Array) -> Array:
        def by_channel(name: str) -> Array:
            return case.parameter(name).reshape(-1, *[1] * len(sample[2:]))[list(sample[1])]

        if case.dtype == "int8":
            return np.clip(sums * by_channel("weights_scales") + by_channel("bias"), 0, 255)
        if self.mode == "fused":
            return np.maximum(sums + by_channel("bias") + inputs(_RESIDUAL, *sample), 0)
        return sums

    def pytorch(self, torch: Any, case: Case) -> Work:
        rank, aten = len(case.shape[2:]), torch.ops.aten
        window = [[option] * rank for option in (self.stride, self.padding, self.dilation)]
        if case.dtype == "int8":
            return _pytorch_bytes(torch, case, (*window, self.groups))
        options = (*window, self.transposed, [0] * rank, self.groups)
        if case.is_backward:
            wanted = [self.mode == "backward_data", self.mode == "backward_weights", False]
            return Work(
                lambda t: aten.convolution_backward(
                    t["diff_dst"], t["src"], t["weights"], None, *options, wanted
                )[wanted.index(True)]
            )

        def convolve(t: Tensors) -> Any:
            return torch.convolution(t["src"], t["weights"], t.get("bias"), *options)

        if self.mode == "fused":
            return Work(lambda t: convolve(t).add_(t[_RESIDUAL]).relu_())
        return Work(convolve)

    def onednn(self, dnnl: Any, case: Case) -> Any:
        options = self._options(case) | {
            "transposed": self.transposed,
            "training": case.is_backward,
        }
        return dnnl.convolution_forward(case.src, self.weights(case), case.dst, **options)


def _images(case: Case) -> Case:
    """`case` with the type of src and dst."""
    return replace(case, dtype="u8") if case.dtype == "int8" else case


def _pytorch_bytes(torch: Any, case: Case, window: tuple[Any, ...]) -> Work:
    """What its compiler makes of a quantized layer on a CPU."""
    onednn = torch.ops.onednn

    def pack(t: Tensors) -> Tensors:
        scales = t["weights_scales"].flatten()
        packed = onednn.qconv_prepack(t["weights"], scales, 1.0, 0, *window, case.shape)
        return {"packed": packed, "scales": scales, "zeros": torch.zeros(len(scales), dtype=int)}

    def convolve(t: Tensors) -> Any:
        factors = (t["src"], 1.0, 0, t["packed"], t["scales"], t["zeros"])
        return onednn.qconv_pointwise(*factors, t["bias"], *window, 1.0, 0, None, "none", [], "")

    return Work(convolve, pack)


_PASSES: tuple[Mode, ...] = ("forward", "backward_data", "backward_weights")
_USUAL = {"cpu": ("f32", "bf16"), "gpu": ("bf16",)}
_BATCH = 128


def _same(outputs: int, kernel: int, stride: int = 1, **options: int) -> Convolution:
    """Padded by half the window."""
    dilation = options.get("dilation", 1)
    padding = kernel // 2 * dilation
    return Convolution(outputs, kernel, stride, padding, dilation, options.get("groups", 1))


def _layers(
    network: str, operation: Convolution, shape: Shape, modes: Sequence[Mode] = _PASSES
) -> list[Layer]:
    """Named as in conv-resnet-3x3s2-128-forward, with the number of output channels."""
    kind = "" if operation.groups == 1 else "grouped"
    kind = "depthwise" if operation.groups == shape[1] > 1 else kind
    window = "x".join([str(operation.kernel)] * len(shape[2:]))
    for letter, value in (("s", operation.stride), ("d", operation.dilation)):
        window += f"{letter}{value}" * (value > 1)
    parts = ("conv", network, "up" * operation.transposed, kind, window, str(operation.outputs))
    axis = 0 if shape[0] > 1 else None
    layers = []
    for mode in modes:
        name = "-".join([*filter(None, parts), mode.replace("_", "-")])
        chosen = replace(operation, mode=mode)
        layers.append(Layer(name, chosen, shape, IMAGES, FLOATS, _USUAL, axis))
        # PyTorch has bytes only for these.
        if mode == "forward" and len(shape) == 4 and not operation.transposed:
            layers.append(
                Layer(name, chosen, shape, ("nhwc",), ("int8",), {"cpu": ("int8",)}, axis)
            )
    return layers


def _resnet() -> Iterator[tuple[Convolution, int, int]]:
    """Each layer of ResNet-50, with the channels and the size of its src."""
    yield _same(64, 7, 2), 3, 224
    channels, size = 64, 56
    for width, stride in ((64, 1), (128, 2), (256, 2), (512, 2)):
        yield _same(width, 1), channels, size
        yield _same(width, 3, stride), width, size
        yield _same(4 * width, 1, stride), channels, size
        channels, size = 4 * width, size // stride
        yield _same(channels, 1), width, size
        yield _same(width, 1), channels, size
        yield _same(width, 3), width, size


def _mobilenet() -> Iterator[tuple[Convolution, int, int]]:
    """Each layer of MobileNetV2, likewise."""
    yield _same(32, 3, 2), 3, 224
    yield _same(32, 3, groups=32), 32, 112
    yield _same(16, 1), 32, 112
    channels, size = 16, 112
    stages = ((24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))
    for outputs, blocks, first_stride in stages:
        for stride in (first_stride, *[1] * (blocks - 1)):
            wide = 6 * channels
            yield _same(wide, 1), channels, size
            yield _same(wide, 3, stride, groups=wide), wide, size
            channels, size = outputs, size // stride
            yield _same(channels, 1), wide, size
    yield _same(1280, 1), channels, size


def _listed_layers() -> list[Layer]:
    layers = []
    for batch, modes in ((_BATCH, _PASSES), (1, _PASSES[:1])):
        for operation, channels, size in dict.fromkeys(_resnet()):
            # A residual follows these in ResNet-50, and the 3x3 in the shallower ResNets.
            ends_a_block = operation.outputs == (4 if operation.kernel == 1 else 1) * channels
            fused: list[Mode] = ["fused"] if ends_a_block and operation.stride == 1 else []
            layers += _layers("resnet", operation, (batch, channels, size, size), [*modes, *fused])
    for operation, channels, size in dict.fromkeys(_mobilenet()):
        layers += _layers("mobilenet", operation, (_BATCH, channels, size, size))
    for network, width, kernel in (("convnext", 96, 7), ("resnext", 128, 3)):
        for stage in range(4):
            channels, size = width << stage, 56 >> stage
            operation = _same(channels, kernel, groups=channels if network == "convnext" else 32)
            layers += _layers(network, operation, (_BATCH, channels, size, size))
    others = [
        ("unet", _same(64, 3), (16, 64, 256, 256)),
        ("unet", Convolution(64, 2, 2, transposed=True), (16, 128, 128, 128)),
        ("deeplab", _same(256, 3, dilation=12), (16, 2048, 33, 33)),
        ("vit", Convolution(768, 16, 16), (_BATCH, 3, 224, 224)),
        ("whisper", _same(384, 3), (32, 80, 3000)),
        ("whisper", _same(384, 3, 2), (32, 384, 3000)),
        ("volume", _same(32, 3), (8, 32, 64, 64, 64)),
    ]
    return layers + [layer for other in others for layer in _layers(*other)]


# The sizes of the random layers in f32, whose logarithms are spread evenly.
_SMALLEST, _LARGEST, _RANDOM_COUNT = 1 << 20, 256 << 20, 24
_KINDS = ("1x1", "3x3", "strided", "other", "depthwise", "grouped", "first", "up")
# Keeps the largest layers within seconds on a CPU.
_MOST_FLOPS = 2 * 10**11
# A smaller batch is the same on every device.
_MANY_IMAGES = 8


def _draw(dice: Dice, kind: str) -> tuple[Convolution, Shape]:
    channels, outputs = dice.extent(16, 1024), dice.extent(16, 1024)
    extents = [dice.extent(7, 224)] * 2 if dice.pick([True, True, False]) else None
    extents = extents or [dice.extent(7, 224), dice.extent(7, 224)]
    stride = dice.pick([1, 1, 2])
    operation = _same(outputs, 1 if kind == "1x1" else 3)
    if kind == "strided":
        operation = _same(outputs, dice.pick([1, 3, 3, 4, 5]), 2)
    elif kind == "other":
        rank = dice.pick([1, 2, 3])
        extents = [dice.extent(*{1: (64, 8192), 2: (14, 128), 3: (8, 64)}[rank])] * rank
        operation = _same(outputs, dice.pick([3, 5]), dilation=dice.pick([1, 2, 4]))
    elif kind == "depthwise":
        operation = _same(channels, dice.pick([3, 3, 5, 7]), stride, groups=channels)
    elif kind == "grouped":
        groups, size = dice.pick([2, 4, 8, 16, 32]), dice.pick([4, 8, 16, 24, 32])
        channels = groups * size
        operation = _same(channels, 3, stride, groups=groups)
    elif kind == "first":
        channels = dice.pick([1, 3, 3, 4])
        operation = _same(dice.extent(16, 128), dice.pick([3, 5, 7]), stride)
    elif kind == "up":
        kernel = dice.pick([2, 3, 4])
        operation = Convolution(outputs, kernel, 2, (kernel - 1) // 2, transposed=True)
    return operation, (dice.pick([1, *[dice.extent(_MANY_IMAGES, 256)] * 3]), channels, *extents)


def _random_layers(seed: int) -> list[Layer]:
    """Each kind in turn, drawn until its size falls into the next step of the range."""
    dice, layers = Dice(seed), []
    kinds = [kind for _ in range(_RANDOM_COUNT // len(_KINDS)) for kind in dice.shuffled(_KINDS)]
    sizes = np.geomspace(_SMALLEST, _LARGEST, _RANDOM_COUNT + 1).round()
    for kind, (low, high) in zip(kinds, itertools.pairwise(sizes), strict=True):
        drawn = (Case("", *_draw(dice, kind)) for _ in itertools.count())
        case = next(c for c in drawn if low <= c.nbytes < high and (c.flops or 0) <= _MOST_FLOPS)
        assert isinstance(case.operation, Convolution)
        modes: list[Mode] = [*_PASSES, "fused"] if kind in ("1x1", "3x3") else [*_PASSES]
        layers += _layers("random", case.operation, case.shape, modes)
    return layers


LAYERS = {(CONVOLUTION, 0): _listed_layers(), (CONVOLUTION_RANDOM, 0): _random_layers}
