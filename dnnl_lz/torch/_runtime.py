"""Running primitives on PyTorch's tensors."""

from __future__ import annotations

import concurrent.futures
import functools
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _layouts, dtypes, ze
from .._runtime import exchange
from .._runtime.guest import Guest
from .._runtime.host_threads import HostThreads
from ..engine import Engine
from ..memory_desc import MemoryDesc
from ..primitives import Primitive
from ..ze._core import check_process
from . import _profiling, _replay, _xpu  # noqa: F401 (the first watches every Guest)
from ._cache import counted
from ._script import Allocator

FLOATS = {getattr(torch, name): name for name in dtypes.FLOAT_NAMES}

DEVICE_TYPES = ("cpu", "cuda", "xpu")

CPU_THREADS = HostThreads(torch._C.__file__, torch.get_num_threads)

_lock = threading.Lock()


class Site:
    """One of PyTorch's devices: its engine, and a Guest for each stream that has been used."""

    def __init__(self, device: torch.device, engine: Engine) -> None:
        self.device = device
        self.engine = engine
        self.allocator = Allocator(device)
        self._index = device.index
        self._guests: dict[int | None, Guest] = {}

    def run(self, primitive: Primitive, tensors: list[Tensor]) -> None:
        """Run `primitive` on the current stream, with its inputs and then its outputs."""
        _replay.note_launch(self, primitive, tensors)
        self.guest().run(primitive, tensors)

    def guest(self) -> Guest:
        """That of the current stream."""
        stream = None if self._index is None else torch._C._cuda_getCurrentRawStream(self._index)
        guest = self._guests.get(stream)
        if guest is None:
            is_capturing = torch.cuda.is_current_stream_capturing
            guest = Guest(self.engine, self.allocator, stream, is_capturing, threads=CPU_THREADS)
            guest = self._guests.setdefault(stream, guest)
        return guest


class XpuSite(Site):
    """An Intel GPU, whose streams are SYCL queues."""

    def guest(self) -> Guest:
        if _xpu.is_capturing():
            raise RuntimeError(
                f"{_xpu.CAPTURING}, which cannot hold dnnl_lz's kernels; call "
                "dnnl_lz.torch.restore(model) first"
            )
        queue = _xpu.current_queue(self._index)
        guest = self._guests.get(queue)
        if guest is None:
            shared = _xpu.shared_queue(self.engine, queue)
            guest = Guest(self.engine, self.allocator, sycl_queue=shared)
            guest = self._guests.setdefault(queue, guest)
        return guest


_sites: dict[torch.device, Site | str] = {}


def _site_or_obstacle(device: torch.device) -> Site | str:
    site = _sites.get(device)
    if site is None:
        with _lock:
            site = _sites[device] = _sites.get(device) or _open_site(device)
    return site


def _open_site(device: torch.device) -> Site | str:
    if device.type not in DEVICE_TYPES:
        return f"the device type {device.type} is not supported"
    with CPU_THREADS.unbound():
        site = _open_xpu(device) if device.type == "xpu" else _open_portable(device)
    if isinstance(site, str):
        warnings.warn(f"PyTorch's own layers will run: {site}", RuntimeWarning, stacklevel=2)
    return site


def _open_portable(device: torch.device) -> Site | str:
    wanted = (exchange.CPU, 0) if device.type == "cpu" else (exchange.CUDA, device.index)
    candidates = ze.devices("cpu" if device.type == "cpu" else "gpu")
    found = [own for own in candidates if exchange.native_device(own) == wanted]
    if found and not exchange.hides_memory(found[0]) and not ze.discovery.obstacle(found[0]):
        return Site(torch.device("cpu") if device.type == "cpu" else device, Engine(found[0]))
    if found:
        return ze.discovery.obstacle(found[0]) or "strict mode refuses PyTorch's memory"
    return f"dnnl_lz found no driver for {device}; `dnnl-lz info` says why"


def _open_xpu(device: torch.device) -> Site | str:
    def try_out() -> Site | str:
        site = XpuSite(device, _xpu.open_engine(device.index))
        return _xpu.disagreement(device, site.engine, site.run) or site

    try:
        # A new thread is outside the caller's modes, transforms and tracers.
        with concurrent.futures.ThreadPoolExecutor(1) as thread:
            return thread.submit(try_out).result()
    except Exception as error:
        return f"dnnl_lz cannot use {device}: {error}"


def site_of(device: torch.device) -> Site:
    """The Site of `device`, which must have one."""
    site = _site_or_obstacle(device)
    if isinstance(site, str):
        raise ValueError(f"device cannot be {device}: {site}")
    return site


def engine_for(device: torch.device | str) -> Engine:
    """The Engine that runs the layers of tensors on `device`."""
    return site_of(torch.empty(0, device=device).device).engine


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def device_obstacle(device: torch.device) -> str | None:
    """Why no layer can run on `device`, if none can."""
    try:
        check_process()
    except RuntimeError:
        return "the process was forked after dnnl_lz started"
    site = _sites.get(device)
    if type(site) is Site:
        return None
    if device.type == "xpu" and not isinstance(site, str) and _xpu.is_capturing():
        return _xpu.CAPTURING
    site = site or _site_or_obstacle(device)
    return site if isinstance(site, str) else None


def type_name(first: Tensor | None, second: Tensor | None) -> str:
    """That of two vectors of one type, or float32 without them."""
    vector = second if first is None else first
    return FLOATS[torch.float32 if vector is None else vector.dtype]


def describe(shape: Sequence[int], dtype: torch.dtype, channels_last: bool = False) -> MemoryDesc:
    """The descriptor of a dense tensor."""
    order = (_layouts.channels_last if channels_last else _layouts.plain)(len(shape))
    return MemoryDesc(tuple(shape), FLOATS[dtype], _layouts.spell(_layouts.Layout(order)))


def describe_strided(
    shape: Sequence[int], dtype: torch.dtype, strides: Sequence[int]
) -> MemoryDesc:
    """The descriptor of any tensor."""
    return MemoryDesc(tuple(shape), FLOATS[dtype], strides=strides)


class Step:
    """A primitive that takes dense tensors by name, and returns its outputs in new ones.

    Its workspace is a tensor of `workspace_bytes` bytes. Compilers work out that size from
    symbolic shapes, so it is the caller's formula, and may be more than the primitive needs.
    """

    def __init__(self, site: Site, primitive: Primitive, workspace_bytes: int = 0) -> None:
        self.site = site
        self.primitive = counted(primitive)
        self._inputs = [
            (name, torch.uint8 if name == "workspace" else _dtype_of(desc), desc.nbytes)
            for name, desc in primitive.inputs.items()
        ]
        self._makers = {
            name: self._maker(name, desc, workspace_bytes)
            for name, desc in primitive.outputs.items()
        }

    def _maker(self, name: str, desc: MemoryDesc, nbytes: int) -> functools.partial[Tensor]:
        make = functools.partial(torch.empty_strided, device=self.site.device)
        if name != "workspace":
            return functools.partial(make, desc.shape, desc.strides, dtype=_dtype_of(desc))
        if desc.nbytes > nbytes:
            raise AssertionError(f"the workspace {desc!r} outgrew {nbytes} bytes")
        return functools.partial(make, (nbytes,), (1,), dtype=torch.uint8)

    def __call__(self, **tensors: Any) -> dict[str, Tensor]:
        """Arguments that the primitive lacks are ignored. Outputs may be given too."""
        arguments, outputs, device = [], {}, self.site.device
        for name, dtype, nbytes in self._inputs:
            tensor = tensors[name]
            # Module.to() and saved-tensor hooks can replace what the forward pass saved.
            if tensor.dtype != dtype or tensor.nbytes < nbytes or tensor.device != device:
                raise RuntimeError(
                    f"{name} must be {nbytes} bytes of {dtype} on {device}; got {tensor.nbytes} of "
                    f"{tensor.dtype} on {tensor.device}. Did it change after the forward pass?"
                )
            arguments.append(tensor)
        for name, make in self._makers.items():
            outputs[name] = tensor = tensors[name] if name in tensors else make()
            arguments.append(tensor)
        self.site.run(self.primitive, arguments)
        return outputs


class Passes:
    """A forward step, and the backward one, which is planned when it is first needed."""

    def __init__(
        self,
        site: Site,
        forward: Primitive,
        backward: Callable[..., Primitive],
        workspace_bytes: int = 0,
    ) -> None:
        self.forward = Step(site, forward, workspace_bytes)
        self._backward_class = backward

    @functools.cached_property
    def backward(self) -> Step:
        return self._backward_step()

    def _backward_step(self, **options: Any) -> Step:
        return Step(self.forward.site, self._backward_class(self.forward.primitive, **options))


def _dtype_of(desc: MemoryDesc) -> Any:
    return getattr(torch, dtypes.name(desc.dtype))


def in_order(outputs: Mapping[str, Tensor], *names: str) -> list[Tensor]:
    """Those of `names` that are among `outputs`."""
    return [outputs[name] for name in names if name in outputs]
