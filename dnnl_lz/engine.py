"""Engine: one device, with all that primitives need to run on it."""

from __future__ import annotations

import contextlib
import os
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, Self, get_args

import numpy as np
import numpy.typing as npt

from . import ze
from ._base import checks
from ._kernels.module_cache import ModuleCache
from ._kernels.target import Target
from ._runtime import exchange, memory, oneapi, transfer
from ._runtime.launcher import Launcher
from ._runtime.memory import Memory
from ._runtime.pool import MemoryPool
from ._runtime.stream import Stream
from .memory_desc import DescLike, MemoryDesc, described
from .ze import _source

MemoryKind = Literal["device", "host", "shared"]

# Where a pickled Memory can land, oldest first.
_engines: weakref.WeakValueDictionary[str, Engine] = weakref.WeakValueDictionary()


class Engine:
    """One device with its context, queue, memory pool and module cache.

    `device` is "cpu", "gpu", "gpu:1" or a ze.Device. The default is DNNL_LZ_DEVICE, else a GPU,
    else the CPU. `context` is a ze.Context to work in, in place of a new one, or of SYCL's on an
    Intel GPU once dpctl is imported. `large_buffers` allows tensors past
    `device.properties.max_allocation`, which slows kernels on Intel GPUs.

    All work given to one engine runs in the order given, and threads may share it.
    """

    def __init__(
        self,
        device: str | ze.Device | None = None,
        *,
        context: ze.Context | None = None,
        large_buffers: bool = False,
    ) -> None:
        self._large_buffers = large_buffers = checks.flag("large_buffers", large_buffers)
        self._device = ze.find_device(device)
        self._target = Target.of(self._device)
        self._context = _own_context(self._device, context)
        self._stream = Stream(self._context, self._device)
        self._pool = MemoryPool(self._context, self._device, self._stream, large_buffers)
        build_flags = ze.LARGE_BUFFER_FLAG if large_buffers else ""
        self._modules = ModuleCache(self._context, self._device, build_flags)
        self._token = os.urandom(8).hex()
        _engines[self._token] = self

    @property
    def device(self) -> ze.Device:
        """The device that it runs on."""
        return self._device

    @property
    def context(self) -> ze.Context:
        """The context of its memory, modules and command lists."""
        return self._context

    @property
    def target(self) -> Target:
        """What its device can do, as planning sees it."""
        return self._target

    @property
    def schedule(self) -> str:
        """Which kernels it runs, "cpu" or "gpu": by the device's type, or DNNL_LZ_SCHEDULE."""
        return self._target.schedule

    @property
    def pool(self) -> MemoryPool:
        """The pool that its memory comes from."""
        return self._pool

    def empty(
        self,
        desc: DescLike | Sequence[int] | int,
        dtype: npt.DTypeLike | None = None,
        layout: str | None = None,
        kind: MemoryKind = "device",
    ) -> Memory:
        """``empty(desc, kind="device")``, or ``empty(shape, dtype, layout=None, kind="device")``.

        A tensor with undefined contents, in "device", "host" or "shared" memory.
        """
        if type(desc) is MemoryDesc and dtype is None and layout is None:
            return memory.allocate(self, self._pool, desc, kind)
        return memory.allocate(self, self._pool, *_request(described(desc), dtype, layout, kind))

    def zeros(
        self,
        desc: DescLike | Sequence[int] | int,
        dtype: npt.DTypeLike | None = None,
        layout: str | None = None,
        kind: MemoryKind = "device",
    ) -> Memory:
        """As `empty`, with every byte zero."""
        zeros = self.empty(desc, dtype, layout, kind)
        zeros._fill_bytes(b"\0")
        return zeros

    def from_numpy(
        self, array: npt.ArrayLike, layout: str | None = None, *, kind: MemoryKind = "device"
    ) -> Memory:
        """A copy of `array`, whose shape is N, C, then the spatial axes.

        Without a `layout`, a channels-last array stays so, and any other becomes plain.
        """
        values = transfer.as_array(self._stream, array)
        copy = self.empty(transfer.describe(values, layout), kind=kind)
        transfer.write(self._stream, copy, copy.desc, values, is_new=True)
        return copy

    def from_dlpack(self, tensor: object) -> Memory:
        """A Memory that shares the bytes of `tensor`, which has `__dlpack__` and is on this device.

        The engine's later work runs after what the tensor's library has queued.
        """
        self._stream.check_alive()
        taken = exchange.take(self._context, self._device, self._stream, tensor)
        if not self._large_buffers:
            exchange.check_reach(self._device, taken[0])
        return memory.borrow(self, *taken)

    @contextlib.contextmanager
    def record(self) -> Iterator[ze.CommandList]:
        """A command list for a `with` block, closed at its end. What is appended runs in order.

        If the block raises, the list is left open, so that half of it cannot run by accident.
        """
        self._stream.check_alive()
        commands = ze.CommandList(self._context, self._device, in_order=True)
        yield commands
        commands.close()

    def execute(self, commands: ze.CommandList | Sequence[ze.CommandList]) -> None:
        """Start a closed command list, or each of several, and return without waiting for it.

        It first waits for earlier one-shot calls, and for an earlier run of the same list.
        """
        self._stream.execute(commands)

    def synchronize(self, timeout: float | None = None) -> bool:
        """Wait for all work given so far. Returns False if `timeout` seconds pass first."""
        return self._stream.synchronize(timeout)

    def compile(
        self,
        source: str,
        *,
        defines: Mapping[str, str | float] | None = None,
        include_dirs: Iterable[str | os.PathLike[str]] = (),
        constants: Mapping[int, float] | None = None,
    ) -> ze.Module:
        """The module of the OpenCL C text `source`, built for this device and cached by content.

        `defines` are macros, and `include_dirs` has the folders of its headers. Raises
        ze.CompileError, with the line, if clang refuses it or is not installed.
        """
        from ._kernels import source_cache  # Slow to import, and most programs do without it.

        self._stream.check_alive()
        format = "ptx" if self._target.capability else "spirv"
        return self._module(source_cache.code_for(source, format, defines, include_dirs), constants)

    def load_module(
        self, path: str | os.PathLike[str], *, constants: Mapping[int, float] | None = None
    ) -> ze.Module:
        """The module for this device among the files that `dnnl-lz compile` wrote, cached.

        `path` names any of NAME.cl, NAME.spv and NAME.ptx, or just NAME. Raises ValueError if
        the source or a header has changed since.
        """
        self._stream.check_alive()
        return self._module(_source.code_for(self._device, path), constants)

    def _module(self, code: bytes, constants: Mapping[int, float] | None) -> ze.Module:
        module = self._modules.module(_source.examine(self._device, code), constants)
        module._launcher = Launcher(self._context, self._device, self._stream, self._large_buffers)
        return module

    def destroy(self) -> None:
        """Wait for its work, and give up all that it holds. Dropping an engine is as safe."""
        try:
            if not self._context.destroyed:
                self.synchronize()
        finally:
            self._stream.destroy()
            self._modules.clear()
            self._context.destroy()
            self._pool.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.destroy()

    def _reduce_memory(self, tensor: Memory) -> tuple[object, ...]:
        stored = tensor.desc._like(), tensor.kind, tensor.numpy().tobytes()
        return _load_memory, (self._token, self._device.type, *stored)

    def __reduce__(self) -> tuple[object, ...]:
        raise TypeError("an Engine cannot be pickled or copied; make a new one")

    def __repr__(self) -> str:
        state = ", destroyed" if self._context.destroyed else ""
        return f"<Engine on {self._device.name!r}, {self.schedule} schedule{state}>"


def _request(first: Any, second: Any, layout: str | None, kind: str) -> tuple[MemoryDesc, str]:
    """The descriptor and the kind that the arguments of `empty` stand for."""
    if isinstance(first, int | np.integer):
        first = (first,)
    if checks.is_sequence(first):
        if second is None or (isinstance(second, str) and second in get_args(MemoryKind)):
            raise TypeError(
                f"a shape needs a type after it, as in ({checks.shown(first)}, 'f32'); "
                "there is no default"
            )
        return MemoryDesc(first, second, layout), kind
    if layout is not None or second not in (None, *get_args(MemoryKind)):
        raise ValueError(
            "a descriptor has its own type and layout, and the kind must be one of 'device', "
            f"'host', 'shared'; got {checks.shown(second if layout is None else layout)}"
        )
    return first, second or kind


# Pickles name this function and hold its arguments.
def _load_memory(
    token: str, device_type: str, desc: MemoryDesc, kind: MemoryKind, data: bytes
) -> Memory:
    """A tensor on the engine that it came from, or else the newest, on its type of device first."""
    alive = [own for ref in _engines.valuerefs() if (own := ref()) and not own._context.destroyed]
    engine = max(
        reversed(alive),
        key=lambda own: (own._token == token, own._device.type == device_type),
        default=None,
    )
    loaded = (engine or Engine()).empty(desc, kind=kind)
    loaded.write(np.frombuffer(data, desc.dtype).reshape(desc.shape))
    return loaded


def _own_context(device: ze.Device, given: ze.Context | None) -> ze.Context:
    """A Context object that the engine may destroy without harm to the caller's."""
    if given is None:
        given = oneapi.default_context(device)
    if given is None:
        return ze.Context(device.driver)
    if not isinstance(given, ze.Context):
        raise TypeError(f"context must be a ze.Context; got {type(given).__name__}")
    return given._share()
