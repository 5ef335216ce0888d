"""Modules and kernels, and the packing of Python values into kernel arguments."""

cimport cython
from cpython.buffer cimport PyObject_CheckBuffer
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyObject
from cpython.tuple cimport PyTuple_GetItem
from libc.float cimport FLT_MAX
from libc.math cimport fabs
from libc.stdint cimport UINT32_MAX, int64_t, uint8_t, uint32_t, uint64_t, uintptr_t
from libc.string cimport memcpy, memset

from dnnl_lz.ze cimport _api as ze
from dnnl_lz.ze._api cimport lz_status
from dnnl_lz.ze._calls cimport References, refer
from dnnl_lz.ze._context cimport Region, bytes_of, context_child
from dnnl_lz.ze._core cimport (
    BUILD_LOG, KERNEL, MODULE, Handle, Object, check, child_of, fail, holder_of, live, require,
    to_triple,
)

import struct
import sys

import numpy as np

from dnnl_lz.ze import _headroom, _notes, _pointees, _source
from dnnl_lz.ze.errors import BuildError
from dnnl_lz.ze.interface import LocalMemory, pack_constants, pack_float, pack_integer
from dnnl_lz.ze.properties import KernelProperties

_KINDS = {"pointer": POINTER, "local": LOCAL, "int": INTEGER, "float": REAL, "bytes": BYTES}
# Some of Intel's drivers report success with this in the log, and crash when the module is used.
_LATE_FAILURE = "backend compiler failed build"
_SIZES = {"int": (1, 2, 4, 8), "float": (2, 4, 8)}
cdef frozenset INTEGER_TYPES = frozenset([np.int32, np.uint32, np.int64, np.uint64])
cdef frozenset REAL_TYPES = frozenset([np.float32, np.float64])


@cython.final
cdef class Module(Object):
    """Module(context, device, code, *, constants=None, build_flags="", interface=None)

    Kernels built for `device` from SPIR-V or, on an NVIDIA GPU, from PTX. `constants` maps the
    ids of specialization constants to their values. SPIR-V that `dnnl-lz compile` did not write is
    built in a child process, so that a compiler which aborts on it only raises BuildError.

    With `interface`, `code` is what `native_binary` returned for a module of that interface.
    """

    def __cinit__(
        self, context, device, code, *, constants=None, build_flags="", interface=None,
        _isolate=True,
    ):
        handle = context_child(context, device)
        require("build_flags", build_flags, str)
        if "\0" in build_flags:
            raise ValueError("build_flags must not contain a null character")
        source = _source.examine(device, code, interface)
        if source.format == "native" and constants:
            raise ValueError("constants cannot be changed in a native binary")
        self.device = device
        started = ze.lz_now_ns()
        code, is_spirv, log = source.code, source.format == "spirv", ""
        packed = pack_constants(source.interface, constants)
        if source.may_abort and _isolate:
            from dnnl_lz.ze import _isolated  # Slow to import, and seldom needed.

            code, log = _isolated.build(device, code, constants, build_flags)
            is_spirv, packed = False, {}
        elif is_spirv and packed:
            code, packed = source.specialized(packed), {}
        # A wrapping loader hands back a failed build's log unwrapped, and crashes when given it.
        with_log = not self.device.driver.wraps_handles
        with _headroom.for_build(code):
            own_log = build(handle, code, is_spirv, packed, build_flags.encode(), with_log)
        self.build_log = log or own_log
        if source.format != "native":
            _notes.note_module("build", source.interface, started)
        self.interface = source.interface
        self._handle = handle

    @staticmethod
    def from_file(context, device, path, *, constants=None, build_flags=""):
        """Build the file that suits `device` among those that `dnnl-lz compile` wrote.

        `path` names any of NAME.cl, NAME.spv and NAME.ptx, or just NAME. Raises ValueError if
        the source or a header has changed since.
        """
        code = _source.code_for(device, path)
        return Module(context, device, code, constants=constants, build_flags=build_flags)

    def kernel(self, name):
        """A new Kernel for the entry point `name`."""
        require("name", name, str)
        if name not in self.interface.kernels:
            raise ValueError(f"the module has no kernel {name!r}; it has {self.kernel_names}")
        return create_kernel(self, str(name))

    @property
    def kernel_names(self):
        """The names of its kernels."""
        return tuple(self.interface.kernels)

    def native_binary(self):
        """The device's own code for this module, which builds much faster."""
        cdef Handle handle = live(self)
        cdef size_t size = 0
        cdef lz_status status
        with nogil:
            status = ze.zeModuleGetNativeBinary(handle.api, handle.pointer, &size, NULL)
        check(status)
        binary = bytearray(size)
        cdef uint8_t *start = binary
        with nogil:
            status = ze.zeModuleGetNativeBinary(handle.api, handle.pointer, &size, start)
        check(status)
        return bytes(binary)

    def __repr__(self):
        return self.describe(f"with {', '.join(self.kernel_names)} on {self.device.name!r}")


cdef str build(
    Handle module, bytes code, bint is_spirv, dict constants, bytes flags, bint with_log
):
    """Create the native module, and return its build log."""
    cdef ze.ze_module_desc_t desc
    cdef ze.ze_module_constants_t table
    cdef lz_status status
    cdef Handle log = child_of(module.parent)
    cdef bytes ids = struct.pack(f"{len(constants)}I", *constants)
    cdef bytes values = struct.pack(
        f"{len(constants)}P", *[<uintptr_t><char *>value for value in constants.values()]
    )
    table.numConstants = len(constants)
    table.pConstantIds = <const uint32_t *><char *>ids
    table.pConstantValues = <const void **><char *>values
    memset(&desc, 0, sizeof(desc))
    desc.stype = ze.ZE_STRUCTURE_TYPE_MODULE_DESC
    desc.format = ze.ZE_MODULE_FORMAT_IL_SPIRV if is_spirv else ze.ZE_MODULE_FORMAT_NATIVE
    desc.inputSize = len(code)
    desc.pInputModule = code
    desc.pBuildFlags = flags
    desc.pConstants = &table if constants else NULL
    with nogil:
        status = ze.zeModuleCreate(
            module.api, module.context, module.device, &desc,
            <ze.ze_module_handle_t *>&module.pointer,
            <ze.ze_module_build_log_handle_t *>&log.pointer if with_log else NULL,
        )
    if status.result == ze.ZE_RESULT_SUCCESS:
        module.adopt(MODULE, status)
    text = read_log(log, status)
    if status.result != ze.ZE_RESULT_SUCCESS:
        fail(status, text)
    if _LATE_FAILURE in text:
        raise BuildError("zeModuleCreate", "ZE_RESULT_ERROR_MODULE_BUILD_FAILURE", text)
    return text


cdef str read_log(Handle log, lz_status status):
    """Take over a build log, which a failed build gives too. One that cannot be read is empty."""
    cdef size_t size = 0
    if log.pointer == NULL:
        return ""
    status.result = ze.ZE_RESULT_SUCCESS
    log.adopt(BUILD_LOG, status)
    if ze.zeModuleBuildLogGetString(log.api, log.pointer, &size, NULL).result:
        return ""
    text = bytearray(size + 1)
    ze.zeModuleBuildLogGetString(log.api, log.pointer, &size, text)
    return text.partition(b"\0")[0].decode("utf-8", "replace")


cdef Kernel create_kernel(Module module, str name):
    cdef ze.ze_kernel_desc_t desc
    cdef lz_status status
    cdef Handle handle = child_of(live(module))
    cdef Kernel kernel = Kernel.__new__(Kernel)
    encoded = name.encode()
    memset(&desc, 0, sizeof(desc))
    desc.stype = ze.ZE_STRUCTURE_TYPE_KERNEL_DESC
    desc.pKernelName = encoded
    with nogil:
        status = ze.zeKernelCreate(
            handle.api, handle.parent.pointer, &desc, <ze.ze_kernel_handle_t *>&handle.pointer
        )
    handle.adopt(KERNEL, status)
    kernel.name = name
    kernel.device, kernel.launcher = module.device, module._launcher
    read_parameters(kernel, tuple(module.interface.kernels[name]))
    read_properties(kernel, handle)
    kernel._handle = handle
    return kernel


cdef int read_parameters(Kernel kernel, tuple parameters) except -1:
    cdef Py_ssize_t index
    kernel.parameters = parameters
    kernel.pointees = [
        sys.intern(item.pointee) if item.pointee in _pointees.NUMBERS else None
        for item in parameters
    ]
    kernel.arity = len(parameters)
    kernel.types = <ParameterType *>PyMem_Malloc(kernel.arity * sizeof(ParameterType))
    if kernel.types == NULL:
        raise MemoryError()
    for index, parameter in enumerate(parameters):
        usable = parameter.size in _SIZES.get(parameter.kind, (parameter.size,))
        kernel.types[index].kind = _KINDS.get(parameter.kind if usable else None, UNSUPPORTED)
        kernel.types[index].size = parameter.size
        kernel.types[index].alignment = max(parameter.alignment, 1)
        kernel.types[index].pointee = <PyObject *>kernel.pointees[index]
    return 0


cdef int read_properties(Kernel kernel, Handle handle) except -1:
    cdef ze.ze_kernel_properties_t found
    memset(&found, 0, sizeof(found))
    found.stype = ze.ZE_STRUCTURE_TYPE_KERNEL_PROPERTIES
    check(ze.zeKernelGetProperties(handle.api, handle.pointer, &found))
    if found.numKernelArgs != kernel.arity:
        raise ValueError(
            f"interface gives {kernel.name} {kernel.arity} parameters, "
            f"but the driver finds {found.numKernelArgs}"
        )
    required = (found.requiredGroupSizeX, found.requiredGroupSizeY, found.requiredGroupSizeZ)
    kernel.required_size[:] = required
    kernel.local_memory = found.localMemSize
    kernel.properties = KernelProperties(
        required_group_size=required if found.requiredGroupSizeX else None,
        required_sub_group_size=found.requiredSubgroupSize or None,
        max_sub_group_size=found.maxSubgroupSize,
        local_memory=found.localMemSize,
        private_memory=found.privateMemSize,
        spill_memory=found.spillMemSize,
    )
    return 0


@cython.final
cdef class Kernel(Object):
    """An entry point of a Module, for `CommandList.append_launch`. Threads may share it.

    If an engine made the module, ``kernel(groups, group_size, *args)`` launches it at once, after
    the engine's earlier work. A pointer then also takes a contiguous tensor of PyTorch or another
    library. `label`, `nbytes` and `flops` are as in `append_launch`.
    """

    def __init__(self):
        raise TypeError("get a Kernel from Module.kernel()")

    def __dealloc__(self):
        PyMem_Free(self.types)

    def __call__(self, groups, group_size, *args, label=None, nbytes=None, flops=None):
        live(self, "kernel")
        if self.launcher is None:
            raise TypeError(
                f"{self.name} belongs to no engine, so it cannot be called; use append_launch, or "
                "get its module from engine.compile() or engine.load_module()"
            )
        self.launcher(self, groups, group_size, args, label, nbytes, flops)

    cdef object label_of(self, label, nbytes, flops):
        """What a profile is told of a launch."""
        if label is not None:
            require("label", label, str)
        name = self.name if label is None else label
        return name if nbytes is None and flops is None else _notes.counted(name, nbytes, flops)

    def suggest_group_size(self, global_size):
        """The driver's choice of a group size that divides `global_size`, as (x, y, z)."""
        cdef uint32_t total[3]
        cdef uint32_t size[3]
        to_triple("global_size", global_size, 1, 1, total)
        handle = live(self)
        check(ze.zeKernelSuggestGroupSize(
            handle.api, handle.pointer, total[0], total[1], total[2], &size[0], &size[1], &size[2]
        ))
        return as_tuple(size)

    cdef bint check_grid(self, const uint32_t *groups, const uint32_t *size) except -1:
        """Raise unless the device can run this grid, and return whether it has any work-item.

        Intel's driver lets the global size wrap, and remembers a group size that it refused.
        """
        cdef const ze.ze_device_compute_properties_t *limits = &self.device.limits
        cdef const uint32_t *required = self.required_size
        cdef int axis
        if required[0] and not (
            size[0] == required[0] and size[1] == required[1] and size[2] == required[2]
        ):
            raise ValueError(
                f"group_size is {as_tuple(size)}, but {self.name} requires {as_tuple(required)}"
            )
        if (
            size[0] > limits.maxGroupSizeX or size[1] > limits.maxGroupSizeY
            or size[2] > limits.maxGroupSizeZ
            or <double>size[0] * size[1] * size[2] > limits.maxTotalGroupSize
        ):
            raise ValueError(
                f"group_size is {as_tuple(size)}, but {self.device.name} allows "
                f"{self.device.compute.max_group_size} and {limits.maxTotalGroupSize} in all"
            )
        if (
            groups[0] > limits.maxGroupCountX or groups[1] > limits.maxGroupCountY
            or groups[2] > limits.maxGroupCountZ
        ):
            raise ValueError(
                f"groups is {as_tuple(groups)}, but {self.device.name} allows "
                f"{self.device.compute.max_groups}"
            )
        for axis in range(3):
            if <uint64_t>groups[axis] * size[axis] > UINT32_MAX:
                raise ValueError(
                    f"groups {as_tuple(groups)} of size {as_tuple(size)} are past the limit of "
                    "2**32 - 1 work-items an axis"
                )
        return groups[0] != 0 and groups[1] != 0 and groups[2] != 0

    cdef int pack(self, tuple values, Argument *arguments, References handles) except -1:
        """Fill in `arguments` from `values`, and add the memory they point at to `handles`."""
        cdef Handle own = live(self, "kernel")
        cdef Py_ssize_t index
        cdef PyObject *item
        cdef Argument *argument
        cdef const ParameterType *parameter
        cdef uint64_t local_memory = self.local_memory
        if len(values) != self.arity:
            raise TypeError(f"{signature(self)} takes {self.arity} args; got {len(values)}")
        for index in range(self.arity):
            item = PyTuple_GetItem(values, index)
            argument, parameter = &arguments[index], &self.types[index]
            argument.index = index
            if parameter.kind == POINTER and item == <PyObject *>None:
                # Older Intel drivers refuse the address of a null pointer.
                argument.size, argument.value = sizeof(void *), NULL
            elif parameter.kind == POINTER:
                pack_pointer(self, own, <object>item, argument, handles)
            elif parameter.kind == INTEGER or parameter.kind == REAL:
                pack_number(self, <object>item, argument)
            elif parameter.kind == BYTES:
                pack_bytes(self, <object>item, argument, handles)
            elif parameter.kind == LOCAL:
                if type(<object>item) is not LocalMemory:
                    require(role(self, argument), <object>item, LocalMemory)
                argument.size, argument.value = (<object>item).nbytes, NULL
                local_memory += argument.size
            else:
                raise TypeError(f"{role(self, argument)} has a type that is not supported")
        if local_memory > self.device.limits.maxSharedLocalMemory:
            raise ValueError(
                f"{self.name} would use {local_memory} bytes of local memory, but "
                f"{self.device.name} has {self.device.limits.maxSharedLocalMemory}"
            )
        return 0

    def __repr__(self):
        return self.describe(signature(self))


cdef tuple as_tuple(const uint32_t *triple):
    return triple[0], triple[1], triple[2]


cdef str signature(Kernel kernel):
    return f"{kernel.name}({', '.join(map(str, kernel.parameters or ()))})"


cdef str role(Kernel kernel, const Argument *argument):
    return f"args[{argument.index}] of {kernel.name}"


cdef int pack_pointer(
    Kernel kernel, Handle own, value, Argument *argument, References handles
) except -1:
    if not isinstance(value, Region):
        raise TypeError(
            f"{role(kernel, argument)} must be a Buffer, a Memory or None; "
            f"got {type(value).__name__}"
        )
    cdef Handle memory = (<Region>value)._handle
    cdef uintptr_t address = <uintptr_t>(<Region>value).start
    cdef size_t alignment = kernel.types[argument.index].alignment
    cdef object pointee = <object>kernel.types[argument.index].pointee
    if memory is None:
        live(<Region>value, role(kernel, argument))
    if memory.context != own.context:
        raise ValueError(f"{role(kernel, argument)} belongs to another context")
    if memory.device != NULL and memory.device != own.device:
        raise ValueError(f"{role(kernel, argument)} is in the memory of another device")
    if pointee is not None:
        reason = (<Region>value).pointee_mismatch(pointee)
        if reason is not None:
            raise TypeError(f"{role(kernel, argument)} {reason}")
    if address & (alignment - 1):
        raise ValueError(
            f"{role(kernel, argument)} must start on a multiple of {alignment} bytes; "
            f"its address is {address:#x}"
        )
    set_word(argument, address, sizeof(void *))
    refer(handles, memory)
    return 0


cdef inline bint is_common(value, type plain, frozenset others) except -1:
    return type(value) is plain or type(value) in others


cdef int pack_number(Kernel kernel, value, Argument *argument) except -1:
    cdef const ParameterType *parameter = &kernel.types[argument.index]
    cdef size_t size = parameter.size
    cdef int overflow = 0
    cdef int64_t integer, span
    cdef double real
    cdef float single
    set_word(argument, 0, size)
    # Common numbers that fit take a short cut. Everything else, and every error, goes the long way.
    if parameter.kind == INTEGER and is_common(value, int, INTEGER_TYPES):
        integer = PyLong_AsLongLongAndOverflow(value, &overflow)
        span = <int64_t>1 << min(8 * size, <size_t>62)
        if not overflow and -(span >> 1) <= integer < span:
            argument.storage = integer
            return 0
    elif parameter.kind == REAL and size == 4 and is_common(value, float, REAL_TYPES):
        real = value
        if fabs(real) <= FLT_MAX:
            single = real
            memcpy(&argument.storage, &single, sizeof(single))
            return 0
    pack = pack_integer if parameter.kind == INTEGER else pack_float
    argument.storage = int.from_bytes(pack(role(kernel, argument), value, size), "little")
    return 0


cdef int pack_bytes(Kernel kernel, value, Argument *argument, References handles) except -1:
    cdef size_t size = kernel.types[argument.index].size
    element = kernel.pointees[argument.index]
    if element is not None and isinstance(value, (tuple, list)):
        value = _pointees.pack_vector(role(kernel, argument), element, size, value)
    elif element is not None and (isinstance(value, Region) or not PyObject_CheckBuffer(value)):
        raise TypeError(
            f"{role(kernel, argument)} is a vector of {element}, which takes a tuple of numbers, "
            f"a NumPy array or bytes; got {type(value).__name__}"
        )
    cdef bytes data = value if type(value) is bytes else bytes_of(role(kernel, argument), value)
    if element is not None and type(value) is not bytes:
        _pointees.check_vector(role(kernel, argument), element, size, value)
    if <size_t>len(data) != size:
        raise ValueError(f"{role(kernel, argument)} must have {size} bytes; got {len(data)}")
    set_bytes(argument, data)
    cdef Handle holder = kernel.last_bytes
    if holder is None or holder.keep is not data:
        holder = kernel.last_bytes = holder_of(data)
    refer(handles, holder)
    return 0
