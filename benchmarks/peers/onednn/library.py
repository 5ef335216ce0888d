"""Loading oneDNN, calling it, and owning its handles."""

from __future__ import annotations

import ctypes
import functools
import os
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

LIBRARY_VARIABLE = "DNNL_LZ_ONEDNN"

_MAX_RANK = 12
_UNIMPLEMENTED = 3
# Where the values of each enumeration lie. The library spells them, so no header is needed.
_ENUM_VALUES: dict[str, Sequence[int]] = {
    "alg_kind": (
        *range(0x1, 0x40),
        *range(0x100, 0x110),
        *range(0x1FF, 0xC00, 0x100),
        *range(0x1FFF0, 0x20000),
        *range(0x2FFF0, 0x30010),
    ),
    "dt": range(1, 13),
    "fpmath_mode": range(5),
    "engine_kind": range(1, 3),
    "fmt_tag": range(1, 1024),
}


class OneDnnError(RuntimeError):
    """A call into oneDNN failed."""


class UnimplementedError(OneDnnError):
    """oneDNN has no implementation of this problem for this CPU."""


def _path() -> Path:
    if not os.environ.get(LIBRARY_VARIABLE):
        raise OneDnnError(f"set {LIBRARY_VARIABLE} to the path of oneDNN's libdnnl.so.3")
    return Path(os.environ[LIBRARY_VARIABLE]).absolute()


def process_environment() -> dict[str, str]:
    """The variables to add for a new process that will use oneDNN.

    conda-forge's build needs the libstdc++ that lies beside it, and importing NumPy would
    otherwise load the system's, which may be older.
    """
    directories = (str(_path().parent), os.environ.get("LD_LIBRARY_PATH"))
    return {"LD_LIBRARY_PATH": os.pathsep.join(filter(None, directories))}


@functools.cache
def library() -> ctypes.CDLL:
    """The library that DNNL_LZ_ONEDNN names."""
    return ctypes.CDLL(str(_path()))


def function(name: str, result: Any = ctypes.c_int) -> Any:
    """The C function ``dnnl_<name>``, which returns a `result`."""
    found = library()[f"dnnl_{name}"]
    found.restype = result
    return found


def check(name: str, status: int) -> None:
    """Raise unless `status`, returned by ``dnnl_<name>``, is success."""
    if status:
        error = UnimplementedError if status == _UNIMPLEMENTED else OneDnnError
        raise error(f"dnnl_{name}: {function('status2str', ctypes.c_char_p)(status).decode()}")


def call(name: str, *args: Any) -> None:
    """Call ``dnnl_<name>``. Python floats go as C floats."""
    converted = [ctypes.c_float(arg) if isinstance(arg, float) else arg for arg in args]
    check(name, function(name)(*converted))


def create(kind: str, constructor: str, *args: Any) -> ctypes.c_void_p:
    """A handle made by ``dnnl_<constructor>``, and destroyed as a `kind` when it is dropped."""
    handle = ctypes.c_void_p()
    call(constructor, ctypes.byref(handle), *args)
    destroy = weakref.finalize(handle, function(f"{kind}_destroy"), ctypes.c_void_p(handle.value))
    destroy.atexit = False
    return handle


@functools.cache
def enum(kind: str, name: str) -> int:
    """The value of the enumeration `kind` that oneDNN spells `name`."""
    spell = function(f"{kind}2str", ctypes.c_char_p)
    for value in _ENUM_VALUES[kind]:
        if spell(value) == name.encode():
            return value
    raise OneDnnError(f"oneDNN has no {kind} named {name!r}")


def dims(values: Sequence[int]) -> ctypes.Array[ctypes.c_int64]:
    """`values` as a ``dnnl_dims_t``."""
    return (ctypes.c_int64 * _MAX_RANK)(*values)


def version() -> str:
    """The library's version, such as ``3.13.4``."""
    numbers = function("version", ctypes.POINTER(ctypes.c_int))()
    return ".".join(str(number) for number in numbers[:3])


@functools.cache
def engine() -> ctypes.c_void_p:
    """The CPU engine."""
    return create("engine", "engine_create", enum("engine_kind", "cpu"), ctypes.c_size_t(0))


@functools.cache
def stream() -> ctypes.c_void_p:
    """The in-order stream that every call runs on."""
    in_order = 1
    return create("stream", "stream_create", engine(), in_order)
