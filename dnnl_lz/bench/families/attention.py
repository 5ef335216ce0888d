"""Attention. A shape is the batch, the query heads, the queries, the keys and a head's size."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ... import _reference as reference, primitives
from ..._kernels.target import Target
from ...engine import Engine
from ...memory_desc import MemoryDesc
from ..dice import Dice
from ..operation import Case, Direction, Operation, Shape, Tensors, Work, data_bytes
from ..sampling import TOLERANCE, Expected, Fetch, Sample, allowed_error, spread
from ..suites import ATTENTION, ATTENTION_RANDOM, FLOATS, TOKENS, Layer

_SAMPLED_QUERIES = 12
# The gradients of keys depend on every score of their heads, and are checked up to so many.
_MOST_SCORES = 1 << 20
# Beyond that, under a causal mask, so many last keys are checked: only as many queries see them.
_LAST_KEYS = 8
# A root sum of squares of the largest roundings is 2.3 standard deviations, so this is about six.
_NOISES = 2.5


@dataclass(frozen=True)
class Attention(Operation):
    """`group` query heads share a key head. A `masked` case adds a value for each batch and key.

    Tensors lie as projections leave them, with a token's heads together. A cache, which is what a
    single query reads, has each head's tokens together.
    """

    mode: Direction = "forward"
    group: int = 1
    causal: bool = False
    masked: bool = False

    backward = primitives.AttentionBackward

    def src(self, case: Case) -> MemoryDesc:
        batches, heads, queries, _, width = case.shape
        return MemoryDesc((batches, heads, queries, width), case.dtype, "acbd")

    def sources(self, case: Case) -> dict[str, MemoryDesc]:
        batches, heads, queries, keys, width = case.shape
        shape = (batches, heads // self.group, keys, width)
        key = MemoryDesc(shape, case.dtype, "acbd" if queries > 1 else None)
        return {"query": case.src, "key": key, "value": key}

    def parameters(self, case: Case) -> dict[str, MemoryDesc]:
        mask = MemoryDesc((case.shape[0], 1, 1, case.shape[3]), case.dtype)
        return {"mask": mask} if self.masked else {}

    def output(self, case: Case) -> str:
        return "diff_query" if case.is_backward else "dst"

    def nbytes(self, case: Case) -> int:
        forward = sum(map(data_bytes, (*self.sources(case).values(), case.dst)))
        return 2 * forward if case.is_backward else forward

    def footprint(self, case: Case) -> int:
        return self.nbytes(case)

    def flops(self, case: Case) -> int:
        """Two products forward and five backward, of which a causal mask hides half."""
        return (10 if case.is_backward else 4) * math.prod(case.shape) // (1 + self.causal)

    def suits_a_compiler(self) -> bool:
        return False

    def forward(self, engine: Engine | Target, case: Case) -> primitives.Primitive:
        query, key, value = self.sources(case).values()
        return primitives.AttentionForward(
            engine,
            query,
            key,
            value,
            self.parameters(case).get("mask"),
            causal="top_left" if self.causal else None,
            training=case.is_backward,
            dst=case.dst,
        )

    def expect(self, case: Case, inputs: Fetch) -> Iterator[Expected]:
        """Of the last key head in the last batch."""
        batches, heads, queries, keys, _ = case.shape
        is_small = self.group * queries * keys <= _MOST_SCORES
        rows = range(queries) if is_small else spread(queries, _SAMPLED_QUERIES)
        checked_keys = range(keys if is_small else 0)
        if self.causal and case.is_backward and not is_small:
            first = max(queries - _LAST_KEYS, 0)
            rows, checked_keys = sorted({*rows, *range(first, queries)}), range(first, keys)
        of_rows: Sample = [batches - 1], range(heads - self.group, heads), rows
        of_keys = [batches - 1], [heads // self.group - 1]
        mask = case.parameter("mask")[-1:] if self.masked else np.zeros(keys)
        if self.causal:
            mask = np.where(np.arange(keys) <= np.array(rows)[:, None], mask, -np.inf)
        samples = {"query": of_rows, "key": of_keys, "value": of_keys}
        # In their own type, from which the reference knows how they are rounded.
        query, key, value = (inputs(n, *at).astype(case.src.dtype) for n, at in samples.items())
        dst = reference.attention_forward(query, key, value, mask)["dst"].value
        if not case.is_backward:
            yield case.main_output(of_rows, dst)
            return
        gradient = inputs("diff_dst", *of_rows)
        exact = reference.attention_backward(query, key, value, dst, gradient, mask)
        if case.dtype == "f32":
            # Every library reads a dst that has been rounded.
            rounded = dst + TOLERANCE["f32"] / 16 * np.sign(gradient) * abs(dst)
            moved = reference.attention_backward(query, key, value, rounded, gradient, mask)
            errors = {name: abs(moved[name].value - exact[name].value) for name in exact}
        else:
            noise = reference.attention_backward_noise(query, key, value, gradient, mask)
            errors = {name: _NOISES * noise[name] for name in exact}
        for name in exact if checked_keys else ("diff_query",):
            sample, values, error = of_rows, exact[name].value, errors[name]
            if name != "diff_query":
                sample = (*of_keys, checked_keys)
                values, error = values[:, :, checked_keys], error[:, :, checked_keys]
            yield Expected(name, sample, values, allowed_error(values, case.dtype) + error)

    def pytorch(self, torch: Any, case: Case) -> Work:
        attention = torch.nn.attention

        def attend(t: Tensors, *, folds: bool) -> Any:
            query, tensors = t["query"], (t["key"], t["value"], t.get("mask"))
            if not folds:
                options = {"is_causal": self.causal, "enable_gqa": self.group > 1}
                return torch.nn.functional.scaled_dot_product_attention(query, *tensors, **options)
            rows = query.reshape(query.shape[0], -1, self.group, query.shape[3])
            dst = torch.nn.functional.scaled_dot_product_attention(rows, *tensors)
            return dst.reshape(query.shape)

        def with_back_end(name: str, t: Tensors, *, folds: bool) -> Any:
            with attention.sdpa_kernel(getattr(attention.SDPBackend, f"{name}_ATTENTION")):
                return attend(t, folds=folds)

        # The heads of a group can pass for the queries of one head, and then share their keys.
        can_fold = case.shape[2] == 1 and self.group > 1
        ways = itertools.product(("CUDNN", "FLASH", "EFFICIENT"), {False, can_fold})
        return Work(
            partial(attend, folds=can_fold),
            autograd=case.is_backward,
            on_a_gpu=tuple(partial(with_back_end, name, folds=folds) for name, folds in ways),
        )

    def onednn(self, dnnl: Any, case: Case) -> Any:
        raise dnnl.UnimplementedError("oneDNN fuses attention only in its graph API")


_USUAL = {"cpu": ("f32", "bf16"), "gpu": ("bf16",)}
_GPU_ONLY = {"gpu": _USUAL["gpu"]}


def _layers(
    name: str,
    shape: Shape,
    usual: Mapping[str, tuple[str, ...]] = _USUAL,
    batch_axis: int | None = 0,
    **options: Any,
) -> list[Layer]:
    """A single query has no backward pass."""
    modes: tuple[Direction, ...] = ("forward", "backward") if shape[2] > 1 else ("forward",)
    return [
        Layer(
            f"attention-{name}-{mode}",
            Attention(mode, **options),
            shape,
            TOKENS,
            FLOATS,
            usual,
            batch_axis,
        )
        for mode in modes
    ]


def _listed_layers() -> list[Layer]:
    llama: dict[str, Any] = {"group": 4, "causal": True}
    return [
        *_layers("bert", (64, 12, 128, 128, 64), masked=True),
        *_layers("bert", (32, 12, 512, 512, 64), masked=True),
        *_layers("vit", (64, 12, 197, 197, 64)),
        *_layers("gpt-2", (16, 12, 1024, 1024, 64), causal=True),
        *_layers("llama", (8, 32, 2048, 2048, 128), **llama),
        *_layers("llama", (2, 32, 8192, 8192, 128), _GPU_ONLY, **llama),
        *_layers("diffusion", (8, 8, 4096, 4096, 40)),
        *_layers("decode", (1, 32, 1, 512, 128), group=4),
        *_layers("decode", (64, 32, 1, 512, 128), group=4),
        *_layers("decode", (1, 32, 1, 32768, 128), group=4),
        *_layers("decode", (16, 32, 1, 32768, 128), _GPU_ONLY, group=4),
    ]


# The products of the random cases on a GPU, in terms, whose logarithms are spread evenly.
_FEWEST_TERMS, _MOST_TERMS, _RANDOM_COUNT = 1 << 25, 1 << 37, 16
_KINDS = ("encoder", "causal", "cross", "decode")
# Each key that is read from memory takes as long as so many queries do.
_QUERIES_PER_READ = 128


def _draw(dice: Dice, kind: str) -> tuple[Shape, dict[str, Any]]:
    width = dice.pick((32, 40, 64, 64, 64, 72, 80, 96, 128, 128, 128, 160, 256))
    group = dice.pick((1, 2, 4, 7, 8)) if kind in ("causal", "decode") else 1
    queries = 1 if kind == "decode" else dice.extent(32, 8192)
    keys = {"decode": dice.extent(128, 65536), "cross": dice.extent(16, 2048)}.get(kind, queries)
    masked = kind == "encoder" and dice.pick((False, True))
    options = {"group": group, "causal": kind == "causal", "masked": masked}
    return (dice.count(1, 128), group * dice.count(2, 24), queries, keys, width), options


def _random_layers(seed: int) -> list[Layer]:
    """Each kind in turn, drawn until its size falls into the next step of the range."""
    dice, layers = Dice(seed), []
    kinds = [kind for _ in range(_RANDOM_COUNT // len(_KINDS)) for kind in dice.shuffled(_KINDS)]
    sizes = np.geomspace(_FEWEST_TERMS, _MOST_TERMS, _RANDOM_COUNT + 1).round()
    for kind, (low, high) in zip(kinds, itertools.pairwise(sizes), strict=True):
        while True:
            shape, options = _draw(dice, kind)
            reads = _QUERIES_PER_READ // options["group"] if kind == "decode" else 1
            if low <= math.prod(shape) * reads < high:
                break
        layers += _layers(f"random-{kind}", shape, **options)
    return layers


LAYERS = {(ATTENTION, 0): _listed_layers(), (ATTENTION_RANDOM, 0): _random_layers}
