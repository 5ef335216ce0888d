"""The inputs of `dnnl-lz run`: a user's .npy files, and random numbers for the rest."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

from ._common import CommandError

if TYPE_CHECKING:
    from ..onnx import Argument

Array = npt.NDArray[Any]

RANDOM = "random numbers"


def make(
    inputs: Sequence[Argument], files: Sequence[str], sizes: Sequence[str]
) -> tuple[dict[str, Array], dict[str, str]]:
    """The feeds, and where each comes from. `files` and `sizes` are as the user typed them."""
    paths = _paths([given.name for given in inputs], files)
    feeds = {given.name: _read(paths[given.name], given) for given in inputs if given.name in paths}
    extents = {
        axis: n
        for given in inputs
        if given.name in feeds
        for axis, n in zip(given.shape or (), feeds[given.name].shape, strict=False)
        if isinstance(axis, str)
    }
    extents |= _sizes(inputs, sizes)
    rng = np.random.default_rng(0)
    feeds = {x.name: feeds[x.name] if x.name in feeds else _random(x, extents, rng) for x in inputs}
    return feeds, {name: paths.get(name, RANDOM) for name in feeds}


def _paths(names: Sequence[str], files: Sequence[str]) -> dict[str, str]:
    paths, unnamed = {}, []
    for text in files:
        name, equals, path = text.partition("=")
        if name in paths:
            raise CommandError(f"the input {name!r} is given twice")
        if equals and name in names:
            paths[name] = path
        else:
            unnamed.append(text)
    free = [name for name in names if name not in paths]
    if len(unnamed) > len(free):
        raise CommandError(f"{unnamed[-1]!r} is a file too many; the inputs are {list(names)}")
    return paths | dict(zip(free, unnamed, strict=False))


def _read(path: str, declared: Argument) -> Array:
    """In the input's type, if that changes no value by more than a float's rounding."""
    try:
        # numpy.load calls this for a .npy file, but reports any other file as a pickle.
        array = np.array(np.lib.format.open_memmap(path, mode="r"))
    except OSError as error:
        hint = "; nor has the model an input of that name" * ("=" in path)
        raise CommandError(f"cannot read {path!r}: {error.strerror}{hint}") from None
    # A damaged header raises anything from SyntaxError to OverflowError.
    except Exception as error:
        raise CommandError(f"{path!r} is not a .npy file of numbers: {error!r}") from None
    # NumPy saves bfloat16 as pairs of bytes without a type.
    if array.dtype == "V2" and declared.type == "tensor(bfloat16)":
        return array.view(np.dtype(declared.dtype))
    if array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            feed = array.astype(declared.dtype)
        rounds = array.dtype.kind == "f" and feed.dtype.kind not in "biu"
        if (np.isfinite(feed) == np.isfinite(array) if rounds else feed == array).all():
            return feed
    raise CommandError(
        f"{path!r} holds {array.dtype} that the input {declared.name!r} "
        f"cannot hold as {declared.dtype}"
    )


def _sizes(inputs: Sequence[Argument], texts: Sequence[str]) -> dict[str, int]:
    axes = sorted({axis for given in inputs for axis in given.shape or () if isinstance(axis, str)})
    sizes = {}
    for text in texts:
        axis, _, number = text.rpartition("=")
        if axis not in axes or not number.isdecimal():
            raise CommandError(f"--size takes AXIS=N with an axis among {axes}; got {text!r}")
        sizes[axis] = int(number)
    return sizes


def _extent(axis: int | str | None, extents: Mapping[str, int]) -> int:
    if not isinstance(axis, str):
        return 1 if axis is None else axis
    # A decoder's mask has an axis such as "past_sequence_length + 1".
    terms = [term.strip() for term in axis.split("+")]
    return extents.get(axis, sum(int(x) if x.isdecimal() else extents.get(x, 1) for x in terms))


def _random(declared: Argument, extents: Mapping[str, int], rng: np.random.Generator) -> Array:
    """Normal floats, or else 0 and 1, which suit indices and masks alike."""
    if declared.shape is None or declared.dtype is None:
        raise CommandError(f"the input {declared.name!r} has no declared shape; give it a file")
    shape = [_extent(axis, extents) for axis in declared.shape]
    if declared.dtype.kind not in "biu":
        return np.asarray(rng.standard_normal(shape, np.float32), declared.dtype)
    values = np.asarray(rng.integers(0, 2, shape), declared.dtype)
    # A mask then leaves each row something to see.
    np.atleast_1d(values)[..., :1] = 1
    return values
