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


class RandomTensors:
    """Makes tensors of the given `types`, and knows their values."""

    def __init__(self, engine: Engine, types: Sequence[str]) -> None:
        self._engine = engine
        period = np.random.default_rng(0).normal(MEAN, size=PERIOD)
        # Two periods hold one from any start, and the peak follows them.
        numbers = np.concatenate([period, period, [PEAK]])
        self._on_device: dict[dtypes.DType, Memory] = {}
        self._on_host: dict[dtypes.DType, npt.NDArray[np.float64]] = {}
        for dtype in {dtypes.as_dtype(name) for name in types}:
            rounded = numbers.astype(dtype)
            self._on_device[dtype] = engine.from_numpy(rounded)
            self._on_host[dtype] = rounded.astype(np.float64)

    def make(self, name: str, desc: MemoryDesc) -> Memory:
        """The tensor `name`, which is dense."""
        filled = _filled_as(desc)
        memory, numbers = self._engine.empty(filled), self._on_device[desc.dtype]
        size, done = desc.itemsize, min(PERIOD * desc.itemsize, filled.nbytes)
        with self._engine.record() as commands:
            _copy(commands, memory, 0, numbers, _start(name) * size, done)
            while done < filled.nbytes:
                _copy(commands, memory, done, memory, 0, min(done, filled.nbytes - done))
                done *= 2
            _copy(commands, memory, filled.nbytes - size, numbers, 2 * PERIOD * size, size)
        self._engine.execute(commands)
        return memory if filled == desc else Reorder(self._engine, filled, desc)(src=memory).dst

    def values(
        self, name: str, desc: MemoryDesc, *sample: Sequence[int]
    ) -> npt.NDArray[np.float64]:
        """A sample of what `make` gives, without asking the device."""
        filled = _filled_as(desc)
        starts = np.asarray(sample[0]) * filled.strides[0] + _start(name)
        *outer, last = _steps_in_image(filled, sample[1:])
        rows = functools.reduce(np.add.outer, outer, starts)
        places = np.add.outer(rows % PERIOD, last % PERIOD)
        values: npt.NDArray[np.float64] = self._on_host[desc.dtype].take(places)
        if all(chosen[-1] == n - 1 for chosen, n in zip(sample, desc.shape, strict=False)):
            values.flat[-1] = PEAK
        return values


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
    padded = desc.nbytes != math.prod(desc.shape) * desc.itemsize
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
