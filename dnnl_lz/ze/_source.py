"""The code of a module: which format it is in, and which file suits a device."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from .._base.sized_cache import SizedCache
from . import _origins, _pointees, _ptx, _seal, _spirv
from ._device import Device
from .interface import Interface

_SUFFIXES = (".spv", ".ptx", ".ptx.xz")


class Source(NamedTuple):
    """Code with its format: "spirv", "ptx" or "native".

    It `may_abort` a compiler if it is SPIR-V for which no checksum vouches.
    """

    code: bytes
    format: str
    interface: Interface
    digest: bytes = b""
    may_abort: bool = False
    slots: _spirv.Slots = ()

    def specialized(self, packed: Mapping[int, bytes]) -> bytes:
        """SPIR-V that needs no constants set. Intel's driver keeps the SPIR-V in a native binary,
        to build it again for another device, and before release 26.18 forgets the constants then.
        """
        return _spirv.with_constants(self.code, self.slots, packed)


# Reading a module takes about as long as loading its native binary.
_examined: SizedCache[Source] = SizedCache(64 << 20)


def read_interface(code: bytes) -> Interface:
    """The Interface of a SPIR-V or PTX module. It needs no device.

    Raises ValueError if `code` is neither, or is cut short.
    """
    code = _as_bytes(code)
    return _pointees.noted(_ptx.read(code) if _is_ptx(code) else _spirv.read(code)[0], code)


def code_for(device: Device, path: str | os.PathLike[str]) -> bytes:
    """The code for `device` among the files that `dnnl-lz compile` wrote.

    `path` names any of NAME.cl, NAME.spv and NAME.ptx, or just NAME. Raises ValueError if the
    source or a header has changed since.
    """
    if not isinstance(device, Device):
        raise TypeError(f"device must be a Device; got {type(device).__name__}")
    stem = os.fspath(path)
    stem = next((stem[: -len(end)] for end in (".cl", *_SUFFIXES) if stem.endswith(end)), stem)
    binary = Path(f"{stem}{'.ptx' if device.module.spirv_version is None else '.spv'}")
    packed = Path(f"{stem}.ptx.xz")
    if binary.suffix == ".ptx" and not binary.exists() and packed.exists():
        binary, code = packed, _unpack(packed)
    else:
        code = binary.read_bytes()
    _origins.check_current(code, binary, Path(f"{stem}.cl"))
    return code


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
    source, supported = _examined.get(code), device.module.spirv_version
    if source is None:
        source = _read(code)
        _examined.put(code, source, len(code))
    if source.format == "ptx":
        if supported is not None:
            raise ValueError(f"code is PTX, but {device.name} takes SPIR-V")
    elif supported is None:
        raise ValueError(f"code is SPIR-V, but {device.name} takes PTX; see Module.from_file")
    elif _spirv.version(code) > supported:
        given, limit = (".".join(map(str, pair)) for pair in (_spirv.version(code), supported))
        raise ValueError(f"code is SPIR-V {given}, but {device.name} takes up to {limit}")
    return source


def _read(code: bytes) -> Source:
    digest = hashlib.sha256(code).digest()
    if _is_ptx(code):
        return Source(code, "ptx", read_interface(code), digest)
    if not code.startswith(_spirv.MAGIC):
        raise ValueError(
            "code is neither SPIR-V nor PTX. Compile OpenCL C with `dnnl-lz compile`; "
            "for a native binary, pass interface="
        )
    interface, slots = _spirv.read(code)
    interface = _pointees.noted(interface, code)
    return Source(code, "spirv", interface, digest, not _seal.is_sealed(code), slots)


def _is_ptx(code: bytes) -> bool:
    return not code.startswith(_spirv.MAGIC) and _ptx.is_ptx(code)


def _as_bytes(code: object) -> bytes:
    if not isinstance(code, bytes | bytearray | memoryview):
        raise TypeError(f"code must be bytes; got {type(code).__name__}")
    return bytes(code)
