"""Running primitives on PyTorch's tensors, and telling when that cannot be done."""

from __future__ import annotations

import functools
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .. import _exchange, _layouts, dtypes, ze
from .._guest import Guest
from ..engine import Engine
from ..memory_desc import MemoryDesc
from ..primitives import Primitive
from ..ze._core import check_process
from ._cache import counted
from ._context import is_watched

FLOATS = {getattr(torch, name): name for name in dtypes.FLOAT_NAMES}
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)

_is_dynamo_compiling = torch.compiler.is_dynamo_compiling
_unpack_dual: Any = forward_ad.unpack_dual

_lock = threading.Lock()


class Site:
    """One of PyTorch's devices: its engine, and a Guest for each stream that has been used."""

    def __init__(self, device: torch.device, engine: Engine) -> None:
        self.device = device
        self.engine = engine
        self._index = device.index
        self._guests: dict[int | None, Guest] = {}

    def run(self, primitive: Primitive, tensors: list[Tensor]) -> None:
        """Run `primitive` on the current stream, with its inputs and then its outputs."""
        stream = None if self._index is None else torch._C._cuda_getCurrentRawStream(self._index)
        guest = self._guests.get(stream)
        if guest is None:
            guest = Guest(
                self.engine, self._allocate, stream, torch.cuda.is_current_stream_capturing
            )
            guest = self._guests.setdefault(stream, guest)
        guest.run(primitive, tensors)

    def _allocate(self, nbytes: int) -> Tensor:
        return torch.empty(nbytes, dtype=torch.uint8, device=self.device)


_sites: dict[torch.device, Site | str] = {}


def _site_or_obstacle(device: torch.device) -> Site | str:
    site = _sites.get(device)
    if site is None:
        with _lock:
            site = _sites[device] = _sites.get(device) or _open_site(device)
    return site


def _open_site(device: torch.device) -> Site | str:
    if device.type not in ("cpu", "cuda"):
        return f"the device type {device.type} is not supported"
    wanted = (_exchange.CPU, 0) if device.type == "cpu" else (_exchange.CUDA, device.index)
    found = [own for own in ze.devices() if _exchange.native_device(own) == wanted]
    if found and not _exchange.hides_memory(found[0]):
        return Site(torch.device("cpu") if device.type == "cpu" else device, Engine(found[0]))
    reason = f"dnnl_lz found no driver for {device}; `dnnl-lz info` says why"
    if found:
        reason = "strict mode refuses PyTorch's memory"
    warnings.warn(f"PyTorch's own layers will run: {reason}", RuntimeWarning, stacklevel=2)
    return reason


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
    site = _sites.get(device) or _site_or_obstacle(device)
    return site if isinstance(site, str) else None


def is_plain(tensor: Any) -> bool:
    """Whether `tensor` is no more than values in memory. It raises if some of that is missing."""
    if type(tensor) not in _PLAIN_TYPES or tensor.is_nested:
        return False
    if _is_dynamo_compiling():
        return True
    try:
        held = tensor.untyped_storage().nbytes()
    except NotImplementedError:  # It is sparse, or a transform's wrapper.
        return False
    if tensor.is_neg() or tensor._is_zerotensor():
        return False
    if forward_ad._current_level >= 0 and _unpack_dual(tensor).tangent is not None:
        return False
    if held < tensor.nbytes or tensor.storage_offset() or not tensor.is_contiguous():
        check_storage(tensor)
    return True


def check_storage(tensor: Any) -> None:
    """Refuse a tensor whose storage has shrunk, since even PyTorch would read past its end."""
    if tensor.is_contiguous(memory_format=_CHANNELS_LAST.get(tensor.ndim, torch.contiguous_format)):
        reach = tensor.numel()
    else:
        steps = zip(tensor.shape, tensor.stride(), strict=True)
        reach = 1 + sum((extent - 1) * stride for extent, stride in steps)
    needed, held = (
        (tensor.storage_offset() + reach) * tensor.itemsize,
        tensor.untyped_storage().nbytes(),
    )
    if held < needed and tensor.numel() and tensor.device.type in ("cpu", "cuda"):
        raise ValueError(
            f"a tensor of shape {tuple(tensor.shape)} has no memory for some of its elements: it "
            f"needs {needed} bytes, and its storage has {held}"
        )


def obstacle(tensor: Any, ranks: Sequence[int] | None = None) -> str | None:
    """Why PyTorch must compute a layer on `tensor` itself, if it must."""
    if is_watched():
        return "a transform, tracer or mode is active"
    if not is_plain(tensor):
        return "the input is not a plain tensor"
    if tensor.dtype not in FLOATS:
        return f"{tensor.dtype} is not supported"
    if ranks is not None and tensor.ndim not in ranks:
        return f"rank {tensor.ndim} is not supported"
    if tensor.numel() == 0:
        return "the input is empty"
    reason: str | None = device_obstacle(tensor.device)
    return reason


def is_number(value: Any, low: float = -1e30, high: float = 1e30) -> bool:
    """Whether `value` is a Python number within bounds, which NaN never is."""
    return isinstance(value, (int, float)) and type(value) is not bool and low <= value <= high


def is_integer(value: Any, low: float = -1e18, high: float = 1e18) -> bool:
    """Whether `value` is a Python integer within bounds."""
    return isinstance(value, int) and is_number(value, low, high)


def eps_obstacle(eps: Any) -> str | None:
    """Why a normalization's kernels cannot take `eps`."""
    return None if is_number(eps, 1e-37) else "eps is not a positive number"


def parameters_suit(src: Tensor, shape: Sequence[int], parameters: Sequence[Any]) -> bool:
    """Whether those present have `shape`, the device of `src`, and its type or float32."""
    device, types = src.device, (torch.float32, src.dtype)
    for parameter in parameters:
        if parameter is not None and not (
            is_plain(parameter)
            and parameter.shape == shape
            and parameter.dtype in types
            and parameter.device == device
        ):
            return False
    return True


def in_cuda_autocast(tensor: Tensor) -> bool:
    """Whether CUDA's autocast governs `tensor`. It has more float32 operators than the CPU's."""
    return tensor.is_cuda and torch.is_autocast_enabled("cuda")


def cuda_autocast_widens(operator: str) -> bool:
    """Whether this PyTorch's CUDA autocast has a rule for `operator`, which would be float32."""
    return torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{operator}", "AutocastCUDA")


def needs_gradient(*tensors: Tensor | None) -> bool:
    """Whether autograd would record an operation on `tensors`."""
    if torch.is_grad_enabled():
        for tensor in tensors:
            if tensor is not None and tensor.requires_grad:
                return True
    return False


def is_channels_last(tensor: Tensor) -> bool:
    """Whether results should be channels-last, as PyTorch's would be."""
    if tensor.ndim not in _CHANNELS_LAST or tensor.is_contiguous() or tensor.stride(1) == 0:
        return False
    if tensor.is_contiguous(memory_format=_CHANNELS_LAST[tensor.ndim]):
        return True
    shape, strides, reach = tensor.shape, tensor.stride(), 0
    for axis in (1, *range(tensor.ndim - 1, 1, -1), 0):
        if strides[axis] < reach:
            return False
        reach = strides[axis] * shape[axis]
    return True


def dense(tensor: Tensor, channels_last: bool) -> Tensor:
    """`tensor`, or a copy if it has gaps or another layout."""
    if channels_last:
        return tensor.contiguous(memory_format=_CHANNELS_LAST[tensor.ndim])
    return tensor.contiguous()


def contiguous(tensor: Tensor | None) -> Tensor | None:
    """`tensor` without gaps, if there is one."""
    return None if tensor is None else tensor.contiguous()


def as_float(tensor: Tensor | None) -> Tensor | None:
    """`tensor` in float32, if there is one."""
    return tensor if tensor is None or tensor.dtype == torch.float32 else tensor.float()


def arranged_like(tensor: Tensor, model: Tensor) -> Tensor:
    """`tensor`, or a copy if its elements do not lie as those of the dense `model` do."""
    strides, wanted = tensor.stride(), model.stride()
    if strides == wanted or all(
        extent == 1 or own == other
        for extent, own, other in zip(model.shape, strides, wanted, strict=True)
    ):
        return tensor
    return torch.empty_like(model, dtype=tensor.dtype).copy_(tensor)


def empty(
    model: Tensor, shape: Sequence[int], channels_last: bool, dtype: torch.dtype | None = None
) -> Tensor:
    """A dense tensor with the device of `model`, and by default its type."""
    layout = _CHANNELS_LAST[len(shape)] if channels_last else torch.contiguous_format
    return torch.empty(shape, dtype=dtype or model.dtype, device=model.device, memory_format=layout)


def fake_like_input(src: Tensor, *inputs: Any) -> list[Tensor]:
    """The outputs of an operator that keeps the shape, and whose last input is `channels_last`."""
    return [empty(src, src.shape, inputs[-1])]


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
