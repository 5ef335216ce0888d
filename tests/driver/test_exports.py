"""What a SPIR-V module offers beside plain kernels; in assembly, which can say all of it."""

import ctypes

import numpy as np
import pytest

from tests.driver import programs
from tests.driver.headers import CONSTANTS
from tests.driver.raw import record, refused
from tests.tools import require_program

HEAD = """
OpCapability Addresses
OpCapability Linkage
OpCapability Kernel
OpCapability Int64
{needs}
OpMemoryModel Physical64 OpenCL
"""
TYPES = """
%void = OpTypeVoid
%uint = OpTypeInt 32 0
%ulong = OpTypeInt 64 0
%to_uint = OpTypePointer CrossWorkgroup %uint
%one = OpConstant %uint 1
%seven = OpConstant %uint 7
"""
# step() multiplies the variable `total`, which begins at 7, by 7.
VARIABLE = f"""
OpEntryPoint Kernel %step "step"
{{modes}}
OpDecorate %total LinkageAttributes "total" Export
{TYPES}
%total = OpVariable %to_uint CrossWorkgroup %seven
%plain = OpTypeFunction %void
%step = OpFunction %void None %plain
%1 = OpLabel
%2 = OpLoad %uint %total
%3 = OpIMul %uint %2 %seven
OpStore %total %3
OpReturn
OpFunctionEnd
"""
# apply(address, value) replaces *value with what the function at `address` makes of it.
CALLS = f"""
OpEntryPoint Kernel %apply "apply"
OpDecorate %square LinkageAttributes "square" Export
{TYPES}
%unary = OpTypeFunction %uint %uint
%to_unary = OpTypePointer Function %unary
%entry = OpTypeFunction %void %ulong %to_uint
%square = OpFunction %uint None %unary
%x = OpFunctionParameter %uint
%1 = OpLabel
%2 = OpIMul %uint %x %x
OpReturnValue %2
OpFunctionEnd
%apply = OpFunction %void None %entry
%address = OpFunctionParameter %ulong
%value = OpFunctionParameter %to_uint
%3 = OpLabel
%4 = OpConvertUToPtr %to_unary %address
%5 = OpLoad %uint %value
%6 = OpFunctionPointerCallINTEL %uint %4 %5
OpStore %value %6
OpReturn
OpFunctionEnd
"""
CALLS_NEED = 'OpCapability FunctionPointersINTEL\nOpExtension "SPV_INTEL_function_pointers"'
# In each work-item, add(sum) adds a half to *sum.
ATOMIC = f"""
OpEntryPoint Kernel %add "add"
{TYPES}
%float = OpTypeFloat 32
%to_float = OpTypePointer CrossWorkgroup %float
%relaxed = OpConstant %uint 0
%half = OpConstant %float 0.5
%entry = OpTypeFunction %void %to_float
%add = OpFunction %void None %entry
%sum = OpFunctionParameter %to_float
%1 = OpLabel
%2 = OpAtomicFAddEXT %float %sum %one %relaxed %half
OpReturn
OpFunctionEnd
"""
ATOMIC_NEEDS = 'OpCapability AtomicFloat32AddEXT\nOpExtension "SPV_EXT_shader_atomic_float_add"'


@pytest.fixture
def assemble(tmp_path):
    def code(body, needs=""):
        path, source = tmp_path / "module.spv", HEAD.format(needs=needs) + body
        command = require_program("spirv-as"), "--target-env", "spv1.2", "-o", path, "-"
        done = programs.run(*command, source=source)
        assert done.returncode == 0, done.stderr
        return path.read_bytes()

    return code


@pytest.fixture(params=["source", "binary"])
def build(ze, assemble, request):
    """Builds a module, and in the second case loads it again from its native binary."""
    if not ze.takes_spirv:
        pytest.skip("the device takes no SPIR-V")

    def module(body, needs=""):
        built = ze.module(assemble(body, needs))
        return built if request.param == "source" else ze.module(ze.native_binary(built), True)

    return module


@pytest.fixture
def tells_addresses(ze):
    """Only Intel's runtime has the extensions; with another, the driver must say so."""
    if "libintelocl" in ze.library.report.rpartition(" in ")[2]:
        return
    for function, rest in [(ze.ModuleGetGlobalPointer, [None]), (ze.ModuleGetFunctionPointer, [])]:
        with refused("UNSUPPORTED_FEATURE"):
            ze.answer(function, ze.test_module, b"anything", *rest)
    pytest.skip("the runtime does not tell where variables and functions are")


@pytest.mark.usefixtures("tells_addresses")
def test_host_and_kernels_share_a_variable(ze, build):
    module, size = build(VARIABLE.format(modes="")), np.zeros(1, np.uintp)
    total = ze.answer(ze.ModuleGetGlobalPointer, module, b"total", size)
    assert (size[0], ze.download(total, 1, np.uint32)[0]) == (4, 7)
    ze.copy(ze.synchronous, total, np.uint32([6]), 4)
    ze.launch(ze.synchronous, ze.kernel("step", module))
    assert ze.download(total, 1, np.uint32) == 42
    assert ze.ModuleGetGlobalPointer(module, b"total", None, None)
    with refused("INVALID_GLOBAL_NAME"):
        ze.answer(ze.ModuleGetGlobalPointer, module, b"absent", None)
    with refused("INVALID_FUNCTION_NAME"):
        ze.answer(ze.ModuleGetFunctionPointer, module, b"total")


@pytest.mark.usefixtures("tells_addresses")
def test_kernel_calls_an_exported_function_by_address(ze, build):
    module, value = build(CALLS, CALLS_NEED), ze.upload(np.uint32([12]))
    address = ze.answer(ze.ModuleGetFunctionPointer, module, b"square")
    ze.launch(ze.synchronous, ze.kernel("apply", module), np.uint64(address), value)
    assert ze.download(value, 1, np.uint32) == 144
    for name in (b"absent", b"apply", b"malloc"):
        with refused("INVALID_FUNCTION_NAME"):
            ze.answer(ze.ModuleGetFunctionPointer, module, name)


def test_damaged_module_with_calls_never_crashes_the_reader(read, assemble, tmp_path):
    (tmp_path / "calls.spv").write_bytes(assemble(CALLS, CALLS_NEED))
    done = read(tmp_path / "calls.spv", "fuzz")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("modes", "expected"),
    [
        ([], ""),
        (["LocalSizeHint 4 2 1"], "work_group_size_hint(4,2,1)"),
        (
            ["VecTypeHint 262149", "LocalSize 8 1 1"],
            "reqd_work_group_size(8,1,1) vec_type_hint(float4)",
        ),
    ],
    ids=["none", "hint", "two"],
)
def test_source_attributes(ze, build, modes, expected):
    lines = "\n".join(f"OpExecutionMode %step {mode}" for mode in modes)
    kernel, size = ze.kernel("step", build(VARIABLE.format(modes=lines))), np.zeros(1, np.uint32)
    ze.KernelGetSourceAttributes(kernel, size, None)
    text = ctypes.create_string_buffer(b"?" * int(size[0]))
    ze.KernelGetSourceAttributes(kernel, size, ctypes.byref(ctypes.cast(text, ctypes.c_void_p)))
    assert (size[0], text.value.decode()) == (len(expected) + 1, expected)


def test_module_without_kernels(ze, build):
    module = build("OpSource OpenCL_C 200000")
    assert not ze.listed(ze.ModuleGetKernelNames, module)
    with refused("a kernel has no body"):
        build('OpEntryPoint Kernel %1 "cut"\nOpSource OpenCL_C 200000')


def test_floating_point_atomics_work_where_they_are_offered(ze, build):
    atomics = record("float_atomic_ext_properties", fp32Flags=85)
    ze.properties("Module", pNext=ctypes.addressof(atomics))
    assert atomics.fp32Flags != 85
    if not atomics.fp32Flags & CONSTANTS["ZE_DEVICE_FP_ATOMIC_EXT_FLAG_GLOBAL_ADD"]:
        assert "libintelocl" not in ze.library.report.rpartition(" in ")[2]
        pytest.skip("the runtime has no floating-point atomics")
    kernel, total = ze.kernel("add", build(ATOMIC, ATOMIC_NEEDS)), ze.upload(np.float32([0]))
    ze.launch(ze.synchronous, kernel, total, groups=(100, 1, 1), size=(8, 1, 1))
    assert ze.download(total, 1, np.float32) == 400
