"""oneDNN's memory descriptors, tensors, primitives and calls."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping, Sequence
from string import ascii_lowercase
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from dnnl_lz.dtypes import F32, bits, short_name
from dnnl_lz.memory_desc import MemoryDesc

from .library import call, check, create, dims, engine, enum, function, stream

SRC = 1
DST = 17
_WORKSPACE = 64
_QUERY_IMPLEMENTATION = 8
_QUERY_ARGUMENT = 255
_PAGE = 4096


class _Argument(ctypes.Structure):
    _fields_ = (("id", ctypes.c_int), ("memory", ctypes.c_void_p))


def data_type(desc: MemoryDesc) -> int:
    """oneDNN's code for the type of `desc`."""
    return enum("dt", short_name(desc.dtype))


def describe(desc: MemoryDesc) -> ctypes.c_void_p:
    """oneDNN's descriptor of the same tensor."""
    head = (desc.ndim, dims(desc.shape), data_type(desc))
    if desc.block == 1:
        return create("memory_desc", "memory_desc_create_with_strides", *head, dims(desc.strides))
    order = sorted(range(desc.ndim), key=lambda axis: -desc.strides[axis])
    letters = "".join(ascii_lowercase[axis] for axis in order).replace("b", "B")
    tag = enum("fmt_tag", f"{letters}{desc.block}b")
    return create("memory_desc", "memory_desc_create_with_tag", *head, tag)


def any_layout(desc: MemoryDesc) -> ctypes.c_void_p:
    """oneDNN's descriptor of such a tensor in whichever layout a primitive likes best."""
    head = (desc.ndim, dims(desc.shape), data_type(desc))
    return create("memory_desc", "memory_desc_create_with_tag", *head, enum("fmt_tag", "any"))


class Axes(NamedTuple):
    """dnnl_lz's `shape`, which oneDNN cuts into the axes `split` and takes in `order`."""

    shape: Sequence[int]
    split: Sequence[int]
    order: Sequence[int]

    def to_onednn(self, array: npt.ArrayLike) -> npt.NDArray[Any]:
        return np.reshape(array, self.split).transpose(self.order)

    def from_onednn(self, array: npt.NDArray[Any]) -> npt.NDArray[Any]:
        return np.ascontiguousarray(array.transpose(np.argsort(self.order))).reshape(self.shape)


class Tensor:
    """Zeroed, page-aligned host memory. `raw` is its bytes; a workspace has no `desc`.

    `opaque` is a layout that oneDNN chose, which replaces that of `desc`. Arrays have other `axes`
    than `desc`, if those are given.
    """

    def __init__(
        self,
        desc: MemoryDesc | None,
        opaque: ctypes.c_void_p | None = None,
        axes: Axes | None = None,
    ) -> None:
        self.desc = desc
        self._axes = axes
        self._is_opaque = opaque is not None
        self._native = describe(desc) if desc is not None and opaque is None else opaque
        nbytes = function("memory_desc_get_size", ctypes.c_size_t)(self._native)
        storage = np.zeros(nbytes + _PAGE, np.uint8)
        self.raw = storage[-storage.ctypes.data % _PAGE :][:nbytes]
        address = ctypes.c_void_p(self.raw.ctypes.data)
        self.handle = create("memory", "memory_create", self._native, engine(), address)

    def write(self, array: npt.ArrayLike) -> Tensor:
        """Store `array`, given in logical order, through oneDNN's own reorder."""
        if self.desc is not None and bits(self.desc.dtype) == 4 and not self._is_opaque:
            self.raw[:] = _in_pairs(np.asarray(array), self.desc)
            return self
        plain, view = self._plain_twin()
        view[...] = self._axes.to_onednn(array) if self._axes else array
        self._copy(plain, self)
        return self

    def numpy(self) -> npt.NDArray[Any]:
        """A C-contiguous copy in logical order."""
        plain, view = self._plain_twin()
        self._copy(self, plain)
        return self._axes.from_onednn(view) if self._axes else view

    def _plain_twin(self) -> tuple[Tensor, npt.NDArray[Any]]:
        if self.desc is None:
            raise ValueError("a workspace is opaque: pass the Tensor itself on")
        # oneDNN reorders into 4 bits only from another type.
        dtype = self.desc.dtype if bits(self.desc.dtype) > 4 else F32
        plain = Tensor(MemoryDesc(self.desc.shape, dtype))
        return plain, plain.raw.view(dtype).reshape(self.desc.shape)

    @staticmethod
    def _copy(src: Tensor, dst: Tensor) -> None:
        if src.desc == dst.desc and not (src._is_opaque or dst._is_opaque):
            dst.raw[: src.raw.size] = src.raw[: dst.raw.size]
            return
        args = (src._native, engine(), dst._native, engine(), None)
        reorder = Primitive("reorder", args, {"src": (SRC, src.desc), "dst": (DST, dst.desc)})
        reorder.bind(src=src, dst=dst)()


def _in_pairs(array: npt.NDArray[Any], desc: MemoryDesc) -> npt.NDArray[np.uint8]:
    """The bytes of 4-bit elements. Of two neighbours, the first has the low bits."""
    cells = np.zeros(2 * desc.nbytes, np.uint8)
    np.lib.stride_tricks.as_strided(cells, desc.shape, desc.strides)[...] = array.astype(np.int8)
    return cells[::2] & 0xF | cells[1::2] << 4


class Primitive:
    """A primitive made by ``dnnl_<kind>_primitive_desc_create<suffix>(&handle, *args)``.

    `arguments` maps each name to oneDNN's id for it and its descriptor. A workspace is added
    if the implementation has one. `options` is what a backward needs to know of its forward.
    `chosen` names the arguments that were described by `any_layout`. `axes` has the arguments whose
    axes are not dnnl_lz's.
    """

    def __init__(
        self,
        kind: str,
        args: tuple[Any, ...],
        arguments: Mapping[str, tuple[int, MemoryDesc | None]],
        options: tuple[Any, ...] = (),
        *,
        suffix: str = "",
        chosen: Sequence[str] = (),
        axes: Mapping[str, Axes] | None = None,
    ) -> None:
        self.descriptor = create("primitive_desc", f"{kind}_primitive_desc_create{suffix}", *args)
        self.handle = create("primitive", "primitive_create", self.descriptor)
        self.options = options
        self._axes = axes or {}
        self.arguments = dict(arguments)
        self._opaque = {name: self._layout_of(arguments[name][0]) for name in chosen}
        if workspace := self._layout_of(_WORKSPACE):
            self._opaque["workspace"] = workspace
            self.arguments["workspace"] = (_WORKSPACE, None)

    def _layout_of(self, argument: int) -> ctypes.c_void_p | None:
        query = function("primitive_desc_query_md", ctypes.c_void_p)
        found = ctypes.c_void_p(query(self.descriptor, _QUERY_ARGUMENT, argument))
        if found and function("memory_desc_get_size", ctypes.c_size_t)(found):
            return create("memory_desc", "memory_desc_clone", found)
        return None

    @property
    def implementation(self) -> str:
        """The name of the kernel that oneDNN chose, such as ``jit:avx2``."""
        name = ctypes.c_char_p()
        call("primitive_desc_query", self.descriptor, _QUERY_IMPLEMENTATION, 0, ctypes.byref(name))
        return (name.value or b"").decode()

    def bind(self, **given: Any) -> Call:
        """A call on these arguments, each an array or a Tensor; the others are allocated.

        The list ``srcs`` stands for ``src_0``, ``src_1`` and so on. A ``workspace`` that this
        implementation does not use is ignored.
        """
        given.update((f"src_{i}", item) for i, item in enumerate(given.pop("srcs", ())))
        if unknown := given.keys() - self.arguments.keys() - {"workspace"}:
            raise TypeError(f"unknown arguments {sorted(unknown)}; known: {list(self.arguments)}")
        tensors = {}
        for name, (_, desc) in self.arguments.items():
            value = given.get(name)
            tensors[name] = (
                value
                if isinstance(value, Tensor)
                else Tensor(desc, self._opaque.get(name), self._axes.get(name))
            )
            if value is not None and not isinstance(value, Tensor):
                tensors[name].write(value)
        return Call(self, tensors)


class Call(dict[str, Tensor]):
    """A primitive's tensors by name. Calling it runs the primitive and waits."""

    def __init__(self, primitive: Primitive, tensors: Mapping[str, Tensor]) -> None:
        super().__init__(tensors)
        self.primitive = primitive
        items = [_Argument(primitive.arguments[name][0], t.handle) for name, t in self.items()]
        self._args = (primitive.handle, stream(), len(items), (_Argument * len(items))(*items))
        self._execute = function("primitive_execute")
        self._wait = function("stream_wait")

    def __call__(self) -> Call:
        check("primitive_execute", self._execute(*self._args))
        check("stream_wait", self._wait(stream()))
        return self
