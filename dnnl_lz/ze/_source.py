"""The code of a module: which format it is in, and which file suits a device."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

from . import _ptx, _spirv
from ._device import Device
from .interface import Interface

_SUFFIXES = (".spv", ".ptx", ".ptx.xz")


class Source(NamedTuple):
    """Code that `device` can build, with its format: "spirv", "ptx" or "native"."""

    code: bytes
    format: str
    interface: Interface


def read_interface(code: bytes) -> Interface:
    """The Interface of a SPIR-V or PTX module. It needs no device.

    Raises ValueError if `code` is neither, or is cut short.
    """
    code = _as_bytes(code)
    return _ptx.read(code) if _is_ptx(code) else _spirv.read(code)


def code_for(device: Device, path: str | os.PathLike[str]) -> bytes:
    """The code for `device` among the files that `dnnl-lz compile` wrote.

    `path` names any of NAME.cl, NAME.spv and NAME.ptx, or just NAME.
    """
    if not isinstance(device, Device):
        raise TypeError(f"device must be a Device; got {type(device).__name__}")
    stem = os.fspath(path)
    stem = next((stem[: -len(end)] for end in (".cl", *_SUFFIXES) if stem.endswith(end)), stem)
    if device.module.spirv_version is not None:
        return Path(f"{stem}.spv").read_bytes()
    plain, packed = Path(f"{stem}.ptx"), Path(f"{stem}.ptx.xz")
    if plain.exists() or not packed.exists():
        return plain.read_bytes()
    return _unpack(packed)


def _unpack(path: Path) -> bytes:
    # Python can be built without lzma, and only NVIDIA GPUs need it.
    try:
        import lzma
    except ImportError:
        raise ImportError(f"reading {path} needs a Python with the lzma module") from None
    try:
        return lzma.decompress(path.read_bytes())
    except lzma.LZMAError as error:
        raise ValueError(f"{path} is damaged: {error}") from None


def examine(device: Device, code: bytes, interface: Interface | None = None) -> Source:
    """`code`, checked against `device`. With an `interface`, it is a native binary."""
    code = _as_bytes(code)
    if interface is not None:
        if not isinstance(interface, Interface):
            raise TypeError(f"interface must be an Interface; got {type(interface).__name__}")
        if not code or code.startswith(_spirv.MAGIC):
            raise ValueError("with interface=, code must be a native binary")
        return Source(code, "native", interface)
    supported = device.module.spirv_version
    if _is_ptx(code):
        if supported is not None:
            raise ValueError(f"code is PTX, but {device.name} takes SPIR-V")
        return Source(code, "ptx", _ptx.read(code))
    if not code.startswith(_spirv.MAGIC):
        raise ValueError(
            "code is neither SPIR-V nor PTX. Compile OpenCL C with `dnnl-lz compile`; "
            "for a native binary, pass interface="
        )
    interface = _spirv.read(code)
    if supported is None:
        raise ValueError(f"code is SPIR-V, but {device.name} takes PTX; see Module.from_file")
    if _spirv.version(code) > supported:
        given, limit = (".".join(map(str, pair)) for pair in (_spirv.version(code), supported))
        raise ValueError(f"code is SPIR-V {given}, but {device.name} takes up to {limit}")
    return Source(code, "spirv", interface)


def _is_ptx(code: bytes) -> bool:
    return not code.startswith(_spirv.MAGIC) and _ptx.is_ptx(code)


def _as_bytes(code: object) -> bytes:
    if not isinstance(code, bytes | bytearray | memoryview):
        raise TypeError(f"code must be bytes; got {type(code).__name__}")
    return bytes(code)
