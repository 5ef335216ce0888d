"""Running a primitive on tensors that sit between guard bytes, and checking what it touched."""

import zlib

import numpy as np
from numpy.lib.stride_tricks import as_strided

import dnnl_lz as lz
from tests.reference.estimate import store

GUARD_BYTES = 256
# Repeated, this is a NaN in each floating-point type, with a payload that no arithmetic makes.
_FLOAT_POISON = b"\xd5\x7f"
_INTEGER_POISON = b"\x6b"


def is_integer(dtype):
    return np.dtype(dtype).kind in "iu"


def generator(*problem):
    """Random numbers that depend on the problem alone, so that a failure repeats."""
    return np.random.default_rng(zlib.crc32(repr(problem).encode()))


def _cells(storage, desc):
    """A view of `storage` by logical index; blocked channels are two axes, block and lane."""
    shape, strides = list(desc.shape), list(desc.strides)
    if desc.block > 1:
        shape[1:2] = -(-shape[1] // desc.block), desc.block
        strides.insert(2, 1)
    # Through unsigned integers, because as_strided cannot describe bfloat16.
    bits = storage.view(f"u{storage.itemsize}")
    return as_strided(bits, shape, [step * bits.itemsize for step in strides]).view(storage.dtype)


def _padded(storage, desc):
    """A copy of the tensor in `storage`, with the block padding as extra channels."""
    cells = _cells(storage, desc).copy()
    if desc.block == 1:
        return cells
    return cells.reshape(desc.shape[0], cells.shape[1] * desc.block, *desc.shape[2:])


def _logical(padded, desc):
    return padded[:, : desc.shape[1]] if desc.block > 1 else padded


def ordinary(rng, count, dtype):
    """Normal floats with a mean other than 0; integers over a byte's range, or past 2**24."""
    if not is_integer(dtype):
        return rng.normal(0.25, 1.5, count)
    limits = np.iinfo(dtype)
    return rng.integers(limits.min, limits.max, count, endpoint=True) >> (
        rng.integers(0, 28, count) if limits.bits == 32 else 0
    )


def uniform(low, high):
    """A source of values, like `ordinary`, between `low` and `high`."""
    return lambda rng, count, dtype: rng.uniform(low, high, count)


def few_values(rng, count, dtype):
    """So few different values that most windows hold a tie."""
    return rng.integers(-2, 2, count)


def with_specials(rng, count, dtype):
    """Ordinary values, and about one in 25 NaN or infinite."""
    specials = rng.choice([np.nan, np.inf, -np.inf], count)
    return np.where(rng.random(count) < 0.04, specials, ordinary(rng, count, dtype))


_SPECIALS = [np.nan, np.inf, -np.inf, 0.0, 1.0, -1.0, 2.5]


def sweep():
    """Arguments for a function: both signs from tiny to huge, NaN and infinities."""
    magnitudes = np.concatenate([np.geomspace(1e-10, 1e10, 401), np.arange(0, 110, 0.125)])
    return np.float32([*magnitudes, *-magnitudes, *_SPECIALS])


def all_pairs():
    """Two arrays that pair each of some numbers, NaN and infinities with each."""
    values = [*_SPECIALS, *np.random.default_rng(0).normal(0, 10, 9)]
    return [np.float32(grid).ravel() for grid in np.meshgrid(values, values)]


def any_bits(rng, desc):
    """Random bytes as an array, with subnormals and signalling NaNs, but without poison."""
    data = rng.bytes(desc.size * desc.itemsize).replace(_FLOAT_POISON, b"\x01\x7f")
    return np.frombuffer(data, desc.dtype).reshape(desc.shape)


def random_tensor(rng, desc, values=ordinary):
    """A logical array that `desc` can hold: elements that share an address are equal."""
    storage = store(values(rng, desc.nbytes // desc.itemsize, desc.dtype), desc.dtype)
    return _logical(_padded(storage, desc), desc)


class Guarded:
    """A tensor `offset` elements past an aligned address, in a larger allocation.

    Guards, gaps and, without an `array`, the elements hold poison: a NaN or a large integer.
    """

    def __init__(self, engine, desc, array=None, offset=0):
        self.desc = desc
        start = GUARD_BYTES + offset * desc.itemsize
        self._extent = slice(start, start + desc.nbytes)
        pattern = _INTEGER_POISON if is_integer(desc.dtype) else _FLOAT_POISON
        repeats = (self._extent.stop + GUARD_BYTES) // len(pattern)
        self._poison = np.frombuffer(pattern * repeats, np.uint8)
        self._image = self._poison.copy()
        if array is not None:
            padded = np.zeros_like(_padded(self._storage(self._image), desc))
            _logical(padded, desc)[...] = array
            cells = _cells(self._storage(self._image), desc)
            cells[...] = padded.reshape(cells.shape)
        self._allocation = engine.from_numpy(self._image)
        self.memory = self._allocation.view(desc, offset=start)

    def _storage(self, image):
        return image[self._extent].view(self.desc.dtype)

    def assert_unchanged(self, name):
        assert np.array_equal(self._allocation.numpy(), self._image), f"input {name} was written"

    def result(self, name):
        """The elements, once it is clear that they, and nothing around them, were written."""
        self._image = self._allocation.numpy()
        rest = self._image.copy()
        cells = _cells(self._storage(rest).view(f"u{self.desc.itemsize}"), self.desc)
        poison = self._poison.view(cells.dtype)[0]
        is_data = name != "workspace"
        if is_data and not is_integer(self.desc.dtype):
            unwritten = np.argwhere(cells == poison)
            assert not len(unwritten), f"{name} was not written at {unwritten[:5].tolist()}"
        cells[...] = poison
        strays = np.flatnonzero(rest != self._poison) - self._extent.start
        assert not len(strays), f"bytes {strays[:8]} from the start of {name} were overwritten"
        padded = _padded(self._storage(self._image), self.desc)
        if is_data and self.desc.block > 1:
            padding = padded[:, self.desc.shape[1] :]
            assert not any(padding.tobytes()), f"the block padding of {name} is not zero"
        return _logical(padded, self.desc)


def run(primitive, arrays, *, offset=0, in_place=None):
    """The outputs of `primitive`, by name, for those of `arrays` that it takes.

    `offset` shifts every tensor by that many elements, or is a dict that shifts some.
    `in_place` maps an output to the input that it overwrites; a list's items are ``srcs[i]``.
    An output found in `arrays` starts with those values.
    """

    def place(name, desc, array):
        shift = offset.get(name, 0) if isinstance(offset, dict) else offset
        return Guarded(primitive.engine, desc, array, shift)

    inputs, arguments = {}, {}
    for name, desc in primitive.inputs.items():
        if isinstance(desc, lz.MemoryDesc):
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


def desc_of(array):
    """The plain descriptor of `array`."""
    return lz.MemoryDesc(array.shape, array.dtype)
