"""Reads a user's image or .npy file as a float32 tensor of shape N, C, then the spatial axes."""

from __future__ import annotations

import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from ._common import CommandError

Tensor = npt.NDArray[np.float32]

# Larger inputs are thinned, since the float64 check of every element takes time and memory.
MAX_ELEMENTS = 1 << 23
_MAX_RANK = 5
_MAX_COLOURS = 4


def load(path: Path, channels: str | None = None) -> tuple[Tensor, str]:
    """The tensor, scaled into [-1, 1], and a description of how the file was read.

    `channels` is "first" or "last" for an array; by default its shape decides.
    """
    if not path.is_file():
        raise CommandError(
            f"{path} {'is not a regular file' if path.exists() else 'does not exist'}"
        )
    try:
        # numpy.load calls this for a .npy file, but reports any other file as a pickle.
        array: npt.NDArray[Any] = np.lib.format.open_memmap(path, mode="r")
    except OSError as error:
        raise CommandError(f"cannot read {path}: {error.strerror}") from None
    # A damaged header raises anything from SyntaxError to OverflowError.
    except Exception as error:
        (array, found), last = _read_image(path, f"a .npy file of numbers ({error})"), True
    else:
        _check_array(path, array)
        found = f"{array.dtype.name} array of shape {array.shape}"
        last = channels == "last" if channels else _looks_channels_last(array.shape)
        if array.ndim > 2:
            found += f", channels {'last' if last else 'first'}"
    whole = _with_batch_and_channels(array, last)
    tensor = _thinned(whole)
    if tensor.size < whole.size:
        found += f", thinned to at most {MAX_ELEMENTS} values"
    return _scaled(path, tensor), found


def _check_array(path: Path, array: npt.NDArray[Any]) -> None:
    if array.dtype.kind not in "biuf":
        raise CommandError(f"{path} holds {array.dtype}; it must hold real numbers or booleans")
    if array.ndim > _MAX_RANK:
        raise CommandError(f"{path} has {array.ndim} axes; the limit is {_MAX_RANK}")
    if array.size == 0:
        raise CommandError(f"{path} holds no values: its shape is {array.shape}")


def _read_image(path: Path, ruled_out: str) -> tuple[npt.NDArray[Any], str]:
    try:
        from PIL import Image, ImageOps, UnidentifiedImageError
    except ImportError:
        advice = "reading an image needs Pillow: pip install pillow"
        raise CommandError(f"{path} is not {ruled_out}, and {advice}") from None
    try:
        # Pillow warns of large images and of the transparency that is dropped here on purpose.
        with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
            ImageOps.exif_transpose(image, in_place=True)
            found = f"{image.width}x{image.height} {image.format} image in mode {image.mode}"
            if image.mode.startswith(("I", "F")):
                return np.asarray(image), found
            is_grey = image.mode in ("1", "L", "LA")
            return np.asarray(image.convert("L" if is_grey else "RGB")), found
    except UnidentifiedImageError:
        raise CommandError(
            f"{path} is neither an image that Pillow knows nor {ruled_out}"
        ) from None
    except Image.DecompressionBombError as error:
        raise CommandError(f"{path} is too large: {error}") from None
    # Each of Pillow's decoders fails in its own way.
    except Exception as error:
        raise CommandError(f"{path} is a damaged or cut-off image: {error}") from None


def _looks_channels_last(shape: tuple[int, ...]) -> bool:
    """Whether the last axis could hold colours and the usual channel axis could not."""
    return len(shape) > 2 and shape[-1] <= _MAX_COLOURS < shape[0 if len(shape) == 3 else 1]


def _with_batch_and_channels(array: npt.NDArray[Any], channels_last: bool) -> npt.NDArray[Any]:
    if array.ndim <= 2:
        return np.atleast_2d(array)[np.newaxis, np.newaxis]
    batch = array[np.newaxis] if array.ndim == 3 else array
    return np.moveaxis(batch, -1, 1) if channels_last else batch


def _thinned(array: npt.NDArray[Any]) -> npt.NDArray[Any]:
    """Every second index of the longest axis, until the array is small enough."""
    while math.prod(array.shape) > MAX_ELEMENTS:
        array = array[(slice(None),) * int(np.argmax(array.shape)) + (slice(None, None, 2),)]
    return array


def _scaled(path: Path, array: npt.NDArray[Any]) -> Tensor:
    if bad := np.count_nonzero(~np.isfinite(array)):
        raise CommandError(f"{path} holds {bad} NaN or infinite values, which cannot be checked")
    values = np.asarray(array, np.promote_types(array.dtype, np.float64))
    return np.asarray(values / (np.abs(values).max() or 1), np.float32)
