"""Running a primitive on tensors that sit between guard bytes, and checking what it touched."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from .. import dtypes
from .._reference import Array, WrongResult
from .._reference.estimate import store
from ..engine import Engine
from ..memory_desc import MemoryDesc
from ..primitives import Primitive
from ..primitives._products import PackingPrimitive
from .values import Source, is_integer, ordinary

GUARD_BYTES = 256
# Repeated, this is a NaN in each floating-point type, with a payload that no arithmetic makes.
FLOAT_POISON = b"\xd5\x7f"
# A NaN in both 8-bit floats. e4m3 has none to spare, so results may hold this one too.
_FLOAT8_POISON = b"\xff"
_INTEGER_POISON = b"\x6b"

# In elements, or in pairs of 4-bit ones: for every tensor, or for those that it names.
Offset = int | Mapping[str, int]


def _cells(storage: Array, desc: MemoryDesc) -> Array:
    """A view of `storage` by logical index; blocked channels are two axes, block and lane."""
    shape, strides = list(desc.shape), list(desc.strides)
    if desc.block > 1:
        shape[1:2] = -(-shape[1] // desc.block), desc.block
        strides.insert(2, 1)
    # Through unsigned integers, because as_strided cannot describe bfloat16.
    bits = storage.view(f"u{storage.itemsize}")
    return as_strided(bits, shape, [step * bits.itemsize for step in strides]).view(storage.dtype)


def _padded(storage: Array, desc: MemoryDesc) -> Array:
    """A copy of the tensor in `storage`, with the block padding as extra channels."""
    cells = _cells(storage, desc).copy()
    if desc.block == 1:
        return cells
    return cells.reshape(desc.shape[0], cells.shape[1] * desc.block, *desc.shape[2:])


def _logical(padded: Array, desc: MemoryDesc) -> Array:
    return padded[:, : desc.shape[1]] if desc.block > 1 else padded


def _poison_of(dtype: dtypes.DType) -> bytes:
    if is_integer(dtype):
        return _INTEGER_POISON
    return FLOAT_POISON if dtype.itemsize > 1 else _FLOAT8_POISON


def random_tensor(rng: np.random.Generator, desc: MemoryDesc, values: Source = ordinary) -> Array:
    """A logical array that `desc` can hold: elements that share an address are equal."""
    storage = store(values(rng, desc._span, desc.dtype), desc.dtype)
    return _logical(_padded(storage, desc), desc)


class Guarded:
    """A tensor `offset` elements past an aligned address, in a larger allocation.

    Guards, gaps and, without an `array`, the elements hold poison: a NaN or a large integer.
    Images of the allocation give each 4-bit element a byte, as NumPy does.
    """

    def __init__(
        self, engine: Engine, desc: MemoryDesc, array: Array | None = None, offset: int = 0
    ) -> None:
        self.desc = desc
        start = GUARD_BYTES + offset * desc.itemsize
        self._has_nibbles = dtypes.bits(desc.dtype) == 4
        first = 2 * start if self._has_nibbles else start
        self._extent = slice(first, first + desc._span * desc.itemsize)
        pattern = _poison_of(desc.dtype)
        repeats = (start + desc.nbytes + GUARD_BYTES) // len(pattern)
        self._poison = self._as_image(np.frombuffer(pattern * repeats, np.uint8))
        self._image = self._poison.copy()
        if array is not None:
            padded = np.zeros_like(_padded(self._storage(self._image), desc))
            _logical(padded, desc)[...] = array
            cells = _cells(self._storage(self._image), desc)
            cells[...] = padded.reshape(cells.shape)
        data = self._image
        if self._has_nibbles:
            self._image &= 0xF
            data = data[::2] | data[1::2] << 4
        self._allocation = engine.from_numpy(data)
        self.memory = self._allocation.view(desc, offset=start)

    def _as_image(self, data: Array) -> Array:
        return np.stack([data & 0xF, data >> 4], -1).ravel() if self._has_nibbles else data

    def _storage(self, image: Array) -> Array:
        return image[self._extent].view(self.desc.dtype)

    def assert_unchanged(self, name: str) -> None:
        if not np.array_equal(self._as_image(self._allocation.numpy()), self._image):
            raise WrongResult(f"input {name} was written, or was not copied to the device and back")

    def result(self, name: str) -> Array:
        """The elements, once it is clear that they, and nothing around them, were written."""
        self._image = self._as_image(self._allocation.numpy())
        rest = self._image.copy()
        cells, poison = (
            _cells(self._storage(image).view(f"u{self.desc.itemsize}"), self.desc)
            for image in (rest, self._poison)
        )
        is_data = name != "workspace"
        if is_data and _poison_of(self.desc.dtype) == FLOAT_POISON:
            unwritten = np.argwhere(cells == poison)
            if len(unwritten):
                raise WrongResult(f"{name} was not written at {unwritten[:5].tolist()}")
        cells[...] = poison
        strays = np.flatnonzero(rest != self._poison) - self._extent.start
        if len(strays):
            raise WrongResult(f"bytes {strays[:8]} from the start of {name} were overwritten")
        padded = _padded(self._storage(self._image), self.desc)
        if is_data and self.desc.block > 1 and any(padded[:, self.desc.shape[1] :].tobytes()):
            raise WrongResult(f"the block padding of {name} is not zero")
        return _logical(padded, self.desc)


def run(
    primitive: Primitive,
    arrays: Mapping[str, Any],
    *,
    offset: Offset = 0,
    in_place: Mapping[str, str] | None = None,
    unpacked: MemoryDesc | None = None,
) -> dict[str, Array]:
    """The outputs of `primitive`, by name, for those of `arrays` that it takes.

    `offset` shifts every tensor by that many elements, or is a dict that shifts some.
    `in_place` maps an output to the input that it overwrites; a list's items are ``srcs[i]``.
    An output found in `arrays` starts with those values. The weights are packed first if
    `unpacked` describes them.
    """

    def place(name: str, desc: MemoryDesc, array: Array | None) -> Guarded:
        shift = offset.get(name, 0) if isinstance(offset, Mapping) else offset
        return Guarded(primitive.engine, desc, array, shift)

    inputs: dict[str, Guarded] = {}
    arguments: dict[str, Any] = {}
    for name, desc in primitive.inputs.items():
        if name == "weights" and unpacked is not None:
            assert isinstance(primitive, PackingPrimitive)
            inputs[name] = place(name, unpacked, arrays[name])
            arguments[name] = primitive.pack(inputs[name].memory)
        elif isinstance(desc, MemoryDesc):
            inputs[name] = place(name, desc, arrays[name])
            arguments[name] = inputs[name].memory
        else:
            items = [place(name, *item) for item in zip(desc, arrays[name], strict=True)]
            inputs.update((f"{name}[{i}]", item) for i, item in enumerate(items))
            arguments[name] = [item.memory for item in items]
    outputs = {name: inputs.pop(source) for name, source in (in_place or {}).items()}
    for name, desc in primitive.outputs.items():
        if name not in outputs:
            outputs[name] = place(name, desc, arrays.get(name))

    primitive(**arguments, **{name: tensor.memory for name, tensor in outputs.items()})

    for name, tensor in inputs.items():
        tensor.assert_unchanged(name)
    return {name: tensor.result(name) for name, tensor in outputs.items()}
