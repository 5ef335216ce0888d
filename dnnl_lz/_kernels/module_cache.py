"""An engine's modules: kept in memory, and on disk as native binaries."""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Iterable, Iterator, Mapping

from .. import ze
from .._base.sized_cache import SizedCache
from ..ze import _notes, _seal, _source, _spirv
from ..ze.discovery import usable_cores
from ..ze.interface import pack_constants
from . import checkout, manifest
from .disk_cache import DiskCache, compiler_identity
from .plan import Launch
from .target import Target

# Doubles a thread's registers, and halves the threads that an execution unit keeps in flight.
LARGE_REGISTER_FLAG = "-ze-opt-large-register-file"
# The work-items on a thread, for a kernel that spills with the 32 that the compiler insists on.
NARROW_SUB_GROUP = 16

# See DNNL_LZ_DIRECT_CALL_FLAG in csrc/portable_driver.h.
DIRECT_CALL_FLAG = "-dnnl-lz-direct-call"

_INTEL = 0x8086
MEMORY_LIMIT = 512 << 20
# What Intel's CPU runtime keeps for a module, beside copies of its code and its binary.
_MODULE_OVERHEAD = 2560 << 10

# Raise it when the same code and constants reach the driver in another form.
_ENTRY_VERSION = 3

_Constants = tuple[tuple[int, bytes], ...]


class ModuleCache:
    """Builds each pair of code and constants once. Threads that race only repeat a build."""

    def __init__(self, context: ze.Context, device: ze.Device, build_flags: str) -> None:
        self._context = context
        self._device = device
        self._build_flags = build_flags
        self._disk = DiskCache.from_environment()
        self._identity = compiler_identity(device), build_flags, _ENTRY_VERSION
        self._modules: SizedCache[ze.Module] = SizedCache(MEMORY_LIMIT)
        self._with_large_registers: ModuleCache | None = None
        if _has_large_registers(device) and LARGE_REGISTER_FLAG not in build_flags:
            flags = f"{build_flags} {LARGE_REGISTER_FLAG}".strip()
            self._with_large_registers = ModuleCache(context, device, flags)

    def shipped(self, launch: Launch, target: Target) -> ze.Kernel:
        """A new handle of the package's kernel for `launch`. Constants that are left out are 0."""
        source = _shipped_source(self._device, launch.kernel, target, launch.wide)
        declared = {key: launch.constants.get(key, 0) for key in source.interface.constants}
        kernels = []
        flag = DIRECT_CALL_FLAG if target.schedule == "cpu" else ""
        for cache, form in self._attempts(source):
            kernels.append(cache.module(form, declared, flag).kernel(launch.kernel))
            if not (self._with_large_registers and spilled_bytes(kernels[-1])):
                return kernels[-1]
        return min(kernels, key=spilled_bytes)

    def _attempts(self, source: _source.Source) -> Iterator[tuple[ModuleCache, _source.Source]]:
        """The ways to build a kernel, of which the later ones are for a kernel that spills."""
        caches = (self, self._with_large_registers or self)
        yield from ((cache, source) for cache in caches)
        code = _seal.resealed(_spirv.with_sub_group_size(source.code, NARROW_SUB_GROUP))
        yield from ((cache, _source.examine(self._device, code)) for cache in caches)

    def build_all(self, launches: Iterable[Launch], target: Target) -> None:
        """Builds the modules of `launches` side by side, and each only once."""
        # Importing it takes longer than many a primitive's creation.
        from concurrent.futures import ThreadPoolExecutor

        distinct = {(n.kernel, n.wide, frozenset(n.constants.items())): n for n in launches}
        threads = ThreadPoolExecutor(usable_cores())
        try:
            for _ in threads.map(functools.partial(self.shipped, target=target), distinct.values()):
                pass
        finally:
            threads.shutdown(cancel_futures=True)

    def module(
        self, source: _source.Source, constants: Mapping[int, float] | None, flag: str = ""
    ) -> ze.Module:
        """The module for `source`, from memory, from disk or else from the driver's compiler."""
        started = time.monotonic_ns()
        packed = tuple(sorted(pack_constants(source.interface, constants).items()))
        key = source.digest, packed, flag
        module = self._modules.get(key)
        if module is None or module.destroyed:
            module, binary = self._load_or_build(source, constants, packed, flag)
            self._modules.put(key, module, _MODULE_OVERHEAD + len(source.code) + len(binary))
        else:
            _notes.note_module("memory hit", source.interface, started)
        return module

    def clear(self) -> None:
        """Forget the modules in memory."""
        self._modules.clear()
        if self._with_large_registers:
            self._with_large_registers.clear()

    def _load_or_build(
        self,
        source: _source.Source,
        constants: Mapping[int, float] | None,
        packed: _Constants,
        flag: str,
    ) -> tuple[ze.Module, bytes]:
        """The module, and its native binary if the disk cache had use for it."""
        started = time.monotonic_ns()
        flags = f"{self._build_flags} {flag}".strip()
        create = functools.partial(ze.Module, self._context, self._device, build_flags=flags)
        key = repr((self._identity, source.digest, packed, flag)).encode()
        if self._disk and (binary := self._disk.load(key)):
            with contextlib.suppress(ze.ZeError):
                module = create(binary, interface=source.interface)
                _notes.note_module("disk hit", source.interface, started)
                return module, binary
        module, binary = create(source.code, constants=constants), b""
        if self._disk:
            with contextlib.suppress(ze.ZeError):
                binary = module.native_binary()
                self._disk.store(key, binary)
        return module, binary


def spilled_bytes(kernel: ze.Kernel) -> int:
    """Intel's compiler reports an array that finds no registers as private memory."""
    properties = kernel.properties
    return properties.spill_memory + properties.private_memory


@functools.cache
def _shipped_source(device: ze.Device, kernel: str, target: Target, wide: bool) -> _source.Source:
    binary = manifest.binary(kernel, target, wide).path
    checkout.require_current(binary)
    return _source.examine(device, _source.code_for(device, binary))


def _has_large_registers(device: ze.Device) -> bool:
    """Intel's GPUs with 16-lane units have them, and run 32 work-items on one thread."""
    properties = device.properties
    return properties.vendor_id == _INTEL and device.type == "gpu" and properties.simd_width >= 16
