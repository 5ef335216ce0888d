"""Large random tensors, made on the device without large transfers.

One period of random numbers is uploaded once, and a tensor's memory repeats it from a place that
depends on the tensor's name. The host can therefore tell any element of an input by arithmetic.
The period is prime, so that no two images, channels or rows of a tensor are alike.
"""

from __future__ import annotations

import functools
import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from .. import dtypes, ze
from .._runtime.memory import Memory
from ..engine import Engine
from ..memory_desc import MemoryDesc
from ..primitives import Reorder

# Inputs are normal around MEAN, so that a forgotten mean shows. Each one's last element is PEAK,
# more than any other, so that a maximum that stops early shows.
MEAN = 0.5
PEAK = 16.0

PERIOD = 1_000_003

# With one factor small and centred, a product stays where a bias or an activation shows.
_CENTRED_DEVIATION = 1 / 32
# Without VNNI, oneDNN saturates the sum of two products of bytes at 16 bits. These stay below.
_INTEGER_RANGES = {"uint8": (0, 127), "int8": (-127, 127), "int4": (-7, 7)}


@dataclass(frozen=True)
class Distribution:
    """What an input holds in every library: integers within `limits`, or else normal numbers."""

    dtype: dtypes.DType
    mean: float = 0.0
    deviation: float = 1.0
    limits: tuple[int, int] | None = None
    has_peak: bool = False

    @classmethod
    def of(cls, dtype: dtypes.DType, *, centred: bool = False) -> Distribution:
        if limits := _INTEGER_RANGES.get(dtypes.name(dtype)):
            return cls(dtype, limits=limits)
        if centred:
            return cls(dtype, deviation=_CENTRED_DEVIATION)
        return cls(dtype, MEAN, has_peak=True)

    def draw(self, seed: int, count: int) -> npt.NDArray[Any]:
        """Numbers without the peak."""
        generator = np.random.default_rng(seed)
        if self.limits:
            return generator.integers(*self.limits, count, endpoint=True).astype(self.dtype)
        return generator.normal(self.mean, self.deviation, count).astype(self.dtype)


class RandomTensors:
    """Makes tensors, and knows their values. Those that are `centred` are small too."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._on_device: dict[Distribution, Memory] = {}
        self._on_host = functools.cache(lambda kind: _two_periods(kind).astype(np.float64))

    def make(self, name: str, desc: MemoryDesc, *, centred: bool = False) -> Memory:
        """The tensor `name`, which is dense."""
        filled, kind = _filled_as(desc), Distribution.of(desc.dtype, centred=centred)
        memory, numbers = self._engine.empty(filled), self._uploaded(kind)
        size, done = desc.itemsize, min(PERIOD * desc.itemsize, filled.nbytes)
        with self._engine.record() as commands:
            _copy(commands, memory, 0, numbers, _start(name) * size, done)
            while done < filled.nbytes:
                _copy(commands, memory, done, memory, 0, min(done, filled.nbytes - done))
                done *= 2
            if kind.has_peak:
                _copy(commands, memory, filled.nbytes - size, numbers, 2 * PERIOD * size, size)
        self._engine.execute(commands)
        return memory if filled == desc else Reorder(self._engine, filled, desc)(src=memory).dst

    def values(
        self, name: str, desc: MemoryDesc, *sample: Sequence[int], centred: bool = False
    ) -> npt.NDArray[np.float64]:
        """A sample of what `make` gives, without asking the device."""
        filled, kind = _filled_as(desc), Distribution.of(desc.dtype, centred=centred)
        packed = _per_cell(desc.dtype)
        starts = np.asarray(sample[0]) * filled.strides[0] + _start(name) * packed
        *outer, last = _steps_in_image(filled, sample[1:])
        rows = functools.reduce(np.add.outer, outer, starts)
        places = np.add.outer(rows % (PERIOD * packed), last % (PERIOD * packed))
        values: npt.NDArray[np.float64] = self._on_host(kind).take(places)
        ends = zip(sample, desc.shape, strict=False)
        if kind.has_peak and all(chosen[-1] == n - 1 for chosen, n in ends):
            values.flat[-1] = PEAK
        return values

    def _uploaded(self, kind: Distribution) -> Memory:
        if kind not in self._on_device:
            data: npt.NDArray[Any] = _two_periods(kind).view(np.uint8)
            if _per_cell(kind.dtype) == 2:
                data = data[::2] & 0xF | data[1::2] << 4
            self._on_device[kind] = self._engine.from_numpy(data)
        return self._on_device[kind]


def _two_periods(kind: Distribution) -> npt.NDArray[Any]:
    """Two periods hold one from any start. The peak, if any, follows them."""
    period = kind.draw(0, PERIOD * _per_cell(kind.dtype))
    return np.concatenate([period, period, np.array([PEAK] * kind.has_peak).astype(kind.dtype)])


def _per_cell(dtype: dtypes.DType) -> int:
    """Periods and starts count cells, which are elements, or bytes with two of 4 bits."""
    return 8 * dtype.itemsize // dtypes.bits(dtype)


def read(engine: Engine, memory: Memory, *sample: Sequence[int]) -> npt.NDArray[np.float64]:
    """A sample of `memory`, copying only the images that it needs."""
    desc, images = memory.desc, sample[0]
    if desc.ndim == 1:
        return np.asarray(memory.numpy()[images], np.float64)
    nbytes = desc.nbytes // desc.shape[0]
    copies = np.empty((len(images), nbytes), np.uint8)
    with engine.record() as commands:
        for copy, image in zip(copies, images, strict=True):
            commands.append_copy(copy, _bytes(memory, image * nbytes, nbytes))
    engine.execute(commands)
    engine.synchronize()
    offsets = functools.reduce(np.add.outer, _steps_in_image(desc, sample[1:]))
    return copies.view(desc.dtype)[:, offsets].astype(np.float64)


def _start(name: str) -> int:
    return zlib.crc32(name.encode()) % PERIOD


def _filled_as(desc: MemoryDesc) -> MemoryDesc:
    """Block padding must hold zeros, so a tensor that has any is made plain and then reordered."""
    padded = desc.nbytes > math.prod(desc.shape) * desc.itemsize
    return MemoryDesc(desc.shape, desc.dtype) if padded else desc


def _steps_in_image(desc: MemoryDesc, sample: Sequence[Sequence[int]]) -> list[npt.NDArray[Any]]:
    """For each axis after the first, the offsets of its sampled positions."""
    positions = [*sample, *map(range, desc.shape[1 + len(sample) :])]
    blocks, lanes = np.divmod(np.asarray(positions[0]), desc.block)
    others = zip(positions[1:], desc.strides[2:], strict=True)
    return [blocks * desc.strides[1] + lanes, *(np.asarray(at) * stride for at, stride in others)]


def _bytes(memory: Memory, offset: int, nbytes: int) -> Memory:
    return memory.view(MemoryDesc((nbytes,), "u8"), offset)


def _copy(
    commands: ze.CommandList, dst: Memory, dst_offset: int, src: Memory, offset: int, nbytes: int
) -> None:
    commands.append_copy(_bytes(dst, dst_offset, nbytes), _bytes(src, offset, nbytes))
