"""Sharing tensors with other libraries: where the bytes are, and whose work comes first."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

from .. import dtypes, ze
from .._base import checks, foreign
from ..memory_desc import MemoryDesc
from . import dlpack, nibbles, oneapi, transfer
from .stream import Stream

if TYPE_CHECKING:
    from .memory import Memory

# DLPack's device types.
CPU, CUDA, CUDA_HOST, CUDA_MANAGED, ONE_API = 1, 2, 3, 13, 14
_HOST = (CPU, 0)
# Values of `stream` on CUDA.
_NO_ORDER, DEFAULT_STREAM, _THREAD_STREAM = -1, 1, 2
_LOWEST_ADDRESS = 4096

_ELEMENTS = {
    "float32": (2, 32, 1),
    "float16": (2, 16, 1),
    "bfloat16": (4, 16, 1),
    "int8": (0, 8, 1),
    "uint8": (1, 8, 1),
    "int32": (0, 32, 1),
    "int64": (0, 64, 1),
    "bool": (6, 8, 1),
    "float8_e4m3fn": (10, 8, 1),
    "float8_e5m2": (12, 8, 1),
}
_DTYPE_NAMES = {element: name for name, element in _ELEMENTS.items()}
_TYPE_NAMES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}


def native_device(device: ze.Device) -> tuple[int, int]:
    """DLPack's name for the memory that kernels on `device` use, but for SYCL's number."""
    if not device.driver.is_portable:
        return ONE_API, -1
    return _HOST if device.type == "cpu" else (CUDA, device.driver.devices.index(device))


def hides_memory(device: ze.Device) -> bool:
    """Whether this is the CPU in strict mode, which alone has a queue group without kernels."""
    return native_device(device) == _HOST and not device.queue_groups[0].compute


def device_of(memory: Memory) -> tuple[int, int]:
    """Where a consumer finds `memory`. Few know DLPack's types for pinned and managed memory."""
    native = native_device(memory.engine.device)
    if memory.kind == "host" or (memory.kind == "shared" and native[0] != CUDA):
        return _HOST
    if hides_memory(memory.engine.device):
        raise BufferError(
            "device memory cannot be shared: strict mode hides it from the host; "
            "use kind='host' or 'shared', or numpy()"
        )
    return _one_api_device(memory) if native[0] == ONE_API else native


def _one_api_device(memory: Memory) -> tuple[int, int]:
    return ONE_API, oneapi.place_of(memory.engine.device).number


def to_capsule(memory: Memory, stream: Any, max_version: Any, dl_device: Any, copy: Any) -> object:
    """Memory.__dlpack__."""
    desc = memory.desc
    if nibbles.holds(desc):
        raise BufferError(f"{desc!r} has 4-bit elements, which are not exported; view it as uint8")
    if desc.block != 1:
        raise BufferError(f"DLPack cannot describe {desc!r}; use Reorder to unblock it")
    device = device_of(memory) if dl_device is None else checks.integers("dl_device", dl_device)
    if len(device) != 2:
        raise ValueError(f"dl_device must be a type and a number; got {checks.shown(dl_device)}")
    stream = _check_stream(device, stream)
    placed = _place(memory, device, None if copy is None else checks.flag("copy", copy))
    versioned = max_version is not None and max_version[0] >= dlpack.VERSION[0]
    if placed.readonly and not versioned:
        raise BufferError("only DLPack 1 can mark memory as read-only; pass max_version=(1, 0)")
    if device[0] == ONE_API and desc.size:
        oneapi.check_export(memory.engine.device, placed.address)
    # Neither dpnp nor PyTorch names its SYCL queue, so only waiting here is safe.
    if device == _HOST or (device[0] == ONE_API and stream != _NO_ORDER):
        memory.engine.synchronize()
    elif stream != _NO_ORDER:
        engine = memory.engine
        order(engine.context, engine.device, engine._stream, stream, ours_first=True)
    owner = placed.view(desc)
    owner._lend(device != _HOST)
    tensor = dlpack.Tensor(
        owner.address,
        (device[0], device[1]),
        _ELEMENTS[dtypes.name(desc.dtype)],
        desc.shape,
        desc.strides,
        owner.readonly,
    )
    return dlpack.make_capsule(tensor, owner, versioned, placed is not memory)


def _check_stream(device: tuple[int, ...], stream: Any) -> int:
    if stream is None or (device[0] == ONE_API and oneapi.is_queue(stream)):
        return DEFAULT_STREAM
    number = checks.integer("stream", stream, _NO_ORDER, 2**64 - 1)
    if device[0] != CUDA and number != _NO_ORDER:
        wanted = "or a dpctl.SyclQueue" if device[0] == ONE_API else "for host memory"
        raise ValueError(f"stream must be None {wanted}; got {number}")
    if number not in (_NO_ORDER, DEFAULT_STREAM, _THREAD_STREAM) and number < _LOWEST_ADDRESS:
        raise ValueError(f"stream must be None, -1, 1, 2 or a CUDA stream's address; got {number}")
    return number


def _place(memory: Memory, device: tuple[int, ...], copy: bool | None) -> Memory:
    """`memory`, or a copy if one is asked for or needed to reach `device`."""
    if not copy and _is_on(memory, device):
        return memory
    if copy is False or (device != _HOST and not _is_on(memory, device)):
        how = " without a copy" if copy is False else ""
        raise BufferError(
            f"{memory.desc!r} in {memory.kind} memory cannot go to DLPack device "
            f"{checks.shown(device)}{how}"
        )
    result = memory.engine.empty(memory.desc, "host" if device == _HOST else "device")
    memory.engine._stream.copy(result._raw(), memory._raw(), "export")
    return result


def _is_on(memory: Memory, device: tuple[int, ...]) -> bool:
    if device[0] == ONE_API == native_device(memory.engine.device)[0]:
        # All three kinds are unified shared memory.
        return device == _one_api_device(memory)
    try:
        return device_of(memory) == device
    except BufferError:
        return False


def order(
    context: ze.Context, device: ze.Device, ours: Stream, cuda_stream: int, *, ours_first: bool
) -> None:
    """Make a CUDA stream wait for our work so far, or the reverse, on the device."""
    event = ze.EventPool(context, 1).event()
    with ze.CommandList(context, device, immediate=True, _cuda_stream=cuda_stream) as other:
        if ours_first:
            ours.append_barrier(signal=event)
            other.append_wait(event)
        else:
            other.append_signal(event)
            ours.append_barrier(wait=event)


def cuda_interface(memory: Memory) -> dict[str, Any]:
    """Memory.__cuda_array_interface__. Consumers probe for it, so it raises AttributeError."""
    desc = memory.desc
    if native_device(memory.engine.device)[0] != CUDA or memory.kind == "host":
        raise AttributeError("this Memory has no __cuda_array_interface__: it is not CUDA memory")
    if desc.block != 1 or dtypes.name(desc.dtype) in dtypes.EXTENDED_NAMES:
        raise AttributeError(f"__cuda_array_interface__ cannot describe {desc!r}")
    # PyTorch ignores the interface's stream, so only waiting here is safe.
    memory.engine.synchronize()
    memory._lend(True)
    return {
        "version": 3,
        "data": (memory.address if desc.size else 0, memory.readonly),
        "shape": desc.shape,
        "strides": tuple(step * desc.itemsize for step in desc.strides),
        "typestr": desc.dtype.str,
        "stream": None,
    }


def sycl_interface(memory: Memory) -> dict[str, Any]:
    """Memory.__sycl_usm_array_interface__. Consumers probe for it, so it raises AttributeError."""
    desc, engine, name = memory.desc, memory.engine, "__sycl_usm_array_interface__"
    if native_device(engine.device)[0] != ONE_API:
        raise AttributeError(f"this Memory has no {name}: it is not an Intel GPU's memory")
    if desc.block != 1 or dtypes.name(desc.dtype) in dtypes.EXTENDED_NAMES or not desc.size:
        raise AttributeError(f"{name} cannot describe {desc!r}")
    try:
        oneapi.check_export(engine.device, memory.address)
    except BufferError as error:
        raise AttributeError(f"this Memory has no {name}: {error}") from None
    engine.synchronize()
    memory._lend(True)
    return {
        "version": 1,
        "data": (memory.address, memory.readonly),
        "shape": desc.shape,
        "strides": desc.strides,
        "typestr": desc.dtype.str,
        "syclobj": oneapi.place_of(engine.device).queue,
    }


def to_array(
    memory: Memory, shareable: bool, dtype: npt.DTypeLike | None, copy: bool | None
) -> npt.NDArray[Any]:
    """Memory.__array__."""
    converts = dtype is not None and np.dtype(dtype) != memory.dtype
    if shareable and not nibbles.holds(memory.desc) and not copy and not converts:
        return transfer.laid_out(memory.desc, np.frombuffer(_bytes_of(memory), np.uint8))
    if copy is False:
        raise ValueError(
            f"{memory.desc!r} in {memory.kind} memory cannot become an array without a copy"
        )
    array = memory.numpy()
    return array.astype(dtype) if converts else array


def _bytes_of(memory: Memory) -> Any:
    return memory.view(MemoryDesc((memory.nbytes,), dtypes.U8))


def take(
    context: ze.Context,
    device: ze.Device,
    stream: Stream,
    source: Any,
    stand_ins: Mapping[tuple[int, int, int], str] | None = None,
) -> tuple[MemoryDesc, int, str, dlpack.Loan, bool]:
    """The descriptor, address, kind, owner and read-only flag of another library's tensor.

    `stand_ins` has types of the same size for elements that no Memory has.
    """
    if not (hasattr(source, "__dlpack__") and hasattr(source, "__dlpack_device__")):
        raise TypeError(f"tensor must have __dlpack__; got {type(source).__name__}")
    foreign.check_plain("tensor", source)
    source, hidden_dtype = _exportable(source)
    kind = _kind_for(device, source.__dlpack_device__())
    if kind is None:
        theirs = oneapi.stream_for(device, source)
    else:
        theirs = None if kind == "host" else DEFAULT_STREAM
    options = {} if theirs is None else {"stream": theirs}
    try:
        capsule = source.__dlpack__(max_version=dlpack.VERSION, **options)
    except TypeError:
        capsule = source.__dlpack__(**options)
    loan = dlpack.Loan(capsule)
    tensor = loan.tensor
    _kind_for(device, tensor.device)
    if hidden_dtype is None and stand_ins and tensor.element in stand_ins:
        hidden_dtype = dtypes.as_dtype(stand_ins[tensor.element], among=dtypes.STORABLE_NAMES)
    desc = _describe(tensor, _dtype_of(tensor) if hidden_dtype is None else hidden_dtype)
    if kind is None:
        kind = oneapi.check_import(context, device, tensor.address) if desc.size else "device"
        oneapi.wait_for(source, theirs)
    elif kind != "host":
        order(context, device, stream, DEFAULT_STREAM, ours_first=False)
    return desc, tensor.address, kind, loan, tensor.readonly


def _exportable(source: Any) -> tuple[Any, dtypes.DType | None]:
    """NumPy cannot export the types of ml_dtypes, so those arrays come as bits, with their type."""
    if not isinstance(source, np.ndarray) or dtypes.name(source.dtype) not in dtypes.EXTENDED_NAMES:
        return source, None
    dtype = dtypes.as_dtype(source.dtype, among=dtypes.EXTENDED_NAMES)
    if dtypes.bits(dtype) == 4:
        raise TypeError(
            f"an array of {dtype} has a byte for each element, but a Memory has two in one; "
            "copy it with from_numpy()"
        )
    bits = np.dtype(f"u{dtype.itemsize}").newbyteorder(source.dtype.byteorder)
    return source.view(bits), dtype


def _kind_for(device: ze.Device, where: tuple[int, int]) -> str | None:
    """The kind of memory that a tensor at `where` is to `device`, if its kernels can reach it.

    For kDLOneAPI it is None, as only the driver can tell.
    """
    native, (kind, number) = native_device(device), map(int, where)
    if native[0] == kind == ONE_API:
        return None
    if native == _HOST and kind in (CPU, CUDA_HOST):
        return "host"
    if native == (CUDA, number) and kind in (CUDA, CUDA_MANAGED):
        return "shared" if kind == CUDA_MANAGED and device.shares_concurrently else "device"
    own = f"of type {ONE_API}, kDLOneAPI" if native[0] == ONE_API else native
    raise BufferError(
        f"tensor is on DLPack device {(kind, number)}, but {device.name} is {own}; "
        "copy the tensor with from_numpy()"
    )


def check_reach(device: ze.Device, desc: MemoryDesc) -> None:
    """Refuse a tensor beyond the offsets of an Intel GPU's usual kernels."""
    limit = device.properties.max_allocation
    if desc.nbytes > limit and native_device(device)[0] == ONE_API:
        raise ValueError(
            f"tensor spans {desc.nbytes} bytes, but kernels on {device.name} reach {limit}; "
            "Engine(large_buffers=True) lifts that limit"
        )


def _dtype_of(tensor: dlpack.Tensor) -> dtypes.DType:
    if tensor.element in _DTYPE_NAMES:
        return dtypes.as_dtype(_DTYPE_NAMES[tensor.element], among=dtypes.STORABLE_NAMES)
    code, bits, lanes = tensor.element
    name = f"{_TYPE_NAMES.get(code, f'DLPack type {code} of width ')}{bits}"
    vector = f" in vectors of {lanes}" if lanes != 1 else ""
    supported = ", ".join(_ELEMENTS)
    raise TypeError(f"tensor's dtype must be one of {supported}; got {name}{vector}")


def _describe(tensor: dlpack.Tensor, dtype: dtypes.DType) -> MemoryDesc:
    strides = tensor.strides if all(tensor.shape) else None
    if strides is not None:
        # The stride of an axis with one element means nothing, and may be anything.
        pairs = zip(tensor.shape, strides, strict=True)
        strides = tuple(step if extent > 1 else max(step, 0) for extent, step in pairs)
        if min(strides, default=0) < 0:
            raise ValueError(f"tensor has negative strides {strides}; copy it with from_numpy()")
    desc = MemoryDesc(tensor.shape, dtype, strides=strides)
    if desc.size and (not tensor.address or tensor.address % desc.itemsize):
        raise ValueError(
            f"tensor is at address {tensor.address:#x}, which cannot hold {dtype}; "
            "copy it with from_numpy()"
        )
    return desc
