"""Matrix products. A case's shape is M, K and N, after the size of its batch if it has one."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ... import _reference as reference, primitives
from ..._kernels.target import Target
from ..._runtime.memory import Memory
from ...engine import Engine
from ...memory_desc import MemoryDesc
from ...post_ops import Eltwise
from ...primitives.base import target_of
from ..dice import Dice
from ..operation import Case, Operation, Shape, Tensors, Work, data_bytes
from ..sampling import Expected, Fetch, ends, spread
from ..suites import DTYPES, FLOATS, MATRIX, MATRIX_RANDOM, TOKENS, Layer

_SAMPLED_ROWS, _SAMPLED_COLUMNS = 12, 24
_GROUP_SIZE = 128


@dataclass(frozen=True)
class MatMul(Operation):
    """In a float type, or in "int8": a u8 src and s8 weights into s32.

    `order` has a letter for src and one for the weights: "n" for rows in turn, "t" for columns.
    Weights that are `constant` are packed ahead on a CPU. Those of `four_bits` are s4, with a scale
    for each group.
    """

    order: str = "nn"
    constant: bool = False
    bias_gelu: bool = False
    four_bits: bool = False

    def src(self, case: Case) -> MemoryDesc:
        dtype = "u8" if case.dtype == "int8" else case.dtype
        return _matrices(case.shape[:-1], dtype, self.order[0])

    def weights(self, case: Case) -> MemoryDesc:
        dtype = "s4" if self.four_bits else case.dtype
        return _matrices((*case.shape[:-3], *case.shape[-2:]), dtype, self.order[1])

    def sources(self, case: Case) -> dict[str, MemoryDesc]:
        return {"src": case.src, "weights": self.weights(case)}

    def parameters(self, case: Case) -> dict[str, MemoryDesc]:
        depth, columns = case.shape[-2:]
        if self.four_bits:
            return {"weights_scales": MemoryDesc((depth // _GROUP_SIZE, columns), "f32")}
        return {"bias": MemoryDesc((1, columns), case.dtype)} if self.bias_gelu else {}

    def dst(self, case: Case) -> MemoryDesc:
        dtype = "s32" if case.dtype == "int8" else case.dtype
        return MemoryDesc((*case.shape[:-2], case.shape[-1]), dtype)

    def nbytes(self, case: Case) -> int:
        descs = (*self.sources(case).values(), *self.parameters(case).values(), case.dst)
        return sum(map(data_bytes, descs))

    def footprint(self, case: Case) -> int:
        return self.nbytes(case)

    def flops(self, case: Case) -> int:
        return 2 * math.prod(case.shape)

    def suits_a_compiler(self) -> bool:
        return self.bias_gelu

    def _options(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        """What dnnl_lz, oneDNN and the reference all take."""
        return {
            **parameters,
            "post_ops": [Eltwise("gelu_erf")] * self.bias_gelu,
            "group_size": _GROUP_SIZE if self.four_bits else None,
        }

    def _packs(self, target: Target) -> bool:
        """Not on a GPU, where no peer does."""
        return self.constant and target.schedule == "cpu"

    def forward(self, engine: Engine | Target, case: Case) -> primitives.Primitive:
        options = self._options(self.parameters(case))
        packed = self._packs(target_of(engine))
        return primitives.MatMul(engine, case.src, self.weights(case), packed=packed, **options)

    def prepare(self, primitive: Any, inputs: Mapping[str, Memory]) -> dict[str, Memory]:
        packs = self._packs(primitive.plan.target)
        return {"weights": primitive.pack(inputs["weights"])} if packs else {}

    def expect(self, case: Case, inputs: Fetch) -> Iterator[Expected]:
        *batch, m, k, n = case.shape
        outer = [ends(extent) for extent in batch]
        rows, columns = spread(m, _SAMPLED_ROWS), spread(n, _SAMPLED_COLUMNS)
        src, weights = inputs("src", *outer, rows), inputs("weights", *outer, range(k), columns)
        given = {name: case.parameter(name)[:, columns] for name in self.parameters(case)}
        dst = reference.matmul(src, weights, **self._options(given))["dst"].value
        allowed = np.zeros_like(dst) if case.dtype == "int8" else None
        yield case.main_output((*outer, rows, columns), dst, allowed)

    def pytorch(self, torch: Any, case: Case) -> Work:
        if self.four_bits:
            return _pytorch_four_bits(torch)
        if self.bias_gelu:
            # Only a bias of one axis goes into cuBLAS's epilogue. Its GELU there is the tanh form.
            gelu = torch.nn.functional.gelu
            return Work(lambda t: gelu(torch.addmm(t["bias"][0], t["src"], t["weights"])))
        if case.dtype == "int8" and torch.__version__ < "2.13":
            # It may take only signed bytes, which hold the same numbers here.
            return Work(lambda t: torch._int_mm(t["src"].view(torch.int8), t["weights"]))
        multiply = torch._int_mm if case.dtype == "int8" else torch.matmul
        return Work(lambda t: multiply(t["src"], t["weights"]))

    def onednn(self, dnnl: Any, case: Case) -> Any:
        options = self._options(self.parameters(case))
        return dnnl.matmul(case.src, self.weights(case), case.dst, packed=self.constant, **options)


def _matrices(shape: Shape, dtype: str, order: str) -> MemoryDesc:
    transposed = "ba" if len(shape) == 2 else "acb"
    return MemoryDesc(shape, dtype, transposed if order == "t" else None)


def _pytorch_four_bits(torch: Any) -> Work:
    """Its weights are ``(code - 8) * scale + offset``. On a GPU it takes bf16 alone."""
    aten, inner_tiles = torch.ops.aten, 8

    def pack(t: Tensors) -> Tensors:
        codes = (t["weights"].t() + 8).to(torch.int32).contiguous()
        if codes.is_cuda:
            pairs = (codes[:, ::2] << 4 | codes[:, 1::2]).to(torch.uint8)
            packed = aten._convert_weight_to_int4pack(pairs, inner_tiles)
        else:
            packed = aten._convert_weight_to_int4pack_for_cpu(codes, inner_tiles)
        scales = t["weights_scales"].to(t["src"].dtype)
        return {"weights": packed, "groups": torch.stack([scales, torch.zeros_like(scales)], -1)}

    def multiply(t: Tensors) -> Any:
        kernel = aten._weight_int4pack_mm if t["src"].is_cuda else aten._weight_int4pack_mm_for_cpu
        return kernel(t["src"], t["weights"], _GROUP_SIZE, t["groups"])

    return Work(multiply, pack)


# As in PyTorch, a layer's weights have a row for each output.
_LINEAR = MatMul("nt", constant=True)
_BIAS_GELU = replace(_LINEAR, bias_gelu=True)
_GRADIENT = MatMul("tn")
_ORDERS = ("nn", "nt", "tn", "tt")

_USUAL = {"cpu": ("f32", "bf16", "int8"), "gpu": ("bf16", "f16")}
_WITH_F32 = _USUAL | {"gpu": ("bf16", "f16", "f32")}
_GPU_ONLY = {"gpu": _USUAL["gpu"]}


def _layer(
    name: str,
    operation: MatMul,
    shape: Shape,
    batch_axis: int | None = None,
    usual: Mapping[str, tuple[str, ...]] = _USUAL,
) -> Layer:
    """PyTorch multiplies bytes only in two bare matrices."""
    is_bare = len(shape) == 3 and not (operation.bias_gelu or operation.four_bits)
    types = DTYPES if is_bare else FLOATS
    return Layer(f"matmul-{name}", operation, shape, TOKENS, types, usual, batch_axis)


def _listed_layers() -> list[Layer]:
    bert = [(8192, 768, 2304), (8192, 768, 3072), (8192, 3072, 768)]
    llama = [(4096, 4096), (4096, 11008), (11008, 4096)]
    decoding = [(m, *weights) for m in (1, 16) for weights in llama]
    return [
        *(_layer("cube", MatMul(), (n, n, n), usual=_WITH_F32) for n in (1024, 2048, 4096)),
        _layer("cube", MatMul(), (8192, 8192, 8192), usual=_GPU_ONLY),
        *(_layer("bert", _LINEAR, shape, 0, _WITH_F32) for shape in bert),
        *(_layer("bert-bias-gelu", _BIAS_GELU, shape, 0) for shape in bert),
        *(_layer("llama", _LINEAR, shape) for shape in decoding),
        *(_layer("llama", _LINEAR, (m, *weights), 0) for m in (512, 4096) for weights in llama),
        *(_layer("llama-4bit", replace(_LINEAR, four_bits=True), shape) for shape in decoding),
        _layer("odd", MatMul(), (1000, 1003, 517), usual=_WITH_F32),
        _layer("batched", MatMul("nt"), (384, 197, 64, 197), 0),
        _layer("gradient", _GRADIENT, (768, 16384, 3072), 1),
        *(_layer(order, MatMul(order), (4096, 1024, 2048), 0) for order in _ORDERS),
    ]


# The sizes of the random products in f32, whose logarithms are spread evenly.
_SMALLEST, _LARGEST, _RANDOM_COUNT = 64 << 10, 256 << 20, 36
_KINDS = ("linear", "plain", "few-rows", "bias-gelu", "batched", "gradient")
# A batch with fewer tokens or matrices than this is the same on every device.
_MANY_TOKENS, _MANY_MATRICES = 1024, 64


def _draw(dice: Dice, kind: str) -> Layer:
    if kind == "batched":
        count, tokens, head = dice.extent(2, 2048), dice.extent(16, 2048), dice.extent(16, 256)
        # Attention's scores, or their product with the values.
        order, shape = dice.pick([("nt", (tokens, head, tokens)), ("nn", (tokens, tokens, head))])
        axis = 0 if count >= _MANY_MATRICES else None
        return _layer(f"random-batched-{order}", MatMul(order), (count, *shape), axis)
    tokens = dice.count(1, 16) if kind == "few-rows" else dice.extent(32, 65536)
    inputs, outputs = dice.extent(32, 16384), dice.extent(32, 16384)
    if kind == "gradient":
        axis = 1 if tokens >= _MANY_TOKENS else None
        return _layer("random-gradient", _GRADIENT, (outputs, tokens, inputs), axis)
    operation = _BIAS_GELU if kind == "bias-gelu" else _LINEAR
    if kind == "plain":
        kind = dice.pick(_ORDERS)
        operation = MatMul(kind)
    axis = 0 if tokens >= _MANY_TOKENS else None
    return _layer(f"random-{kind}", operation, (tokens, inputs, outputs), axis)


def _random_layers(seed: int) -> list[Layer]:
    """Each kind in turn, drawn until its size falls into the next step of the range."""
    dice, layers = Dice(seed), []
    kinds = [kind for _ in range(_RANDOM_COUNT // len(_KINDS)) for kind in dice.shuffled(_KINDS)]
    sizes = np.geomspace(_SMALLEST, _LARGEST, _RANDOM_COUNT + 1).round()
    for kind, (low, high) in zip(kinds, itertools.pairwise(sizes), strict=True):
        drawn = (_draw(dice, kind) for _ in itertools.count())
        layers.append(next(layer for layer in drawn if low <= _f32_bytes(layer.shape) < high))
    return layers


def _f32_bytes(shape: Shape) -> int:
    *batch, m, k, n = shape
    return 4 * math.prod(batch) * (m * k + k * n + m * n)


LAYERS = {(MATRIX, 0): _listed_layers(), (MATRIX_RANDOM, 0): _random_layers}
