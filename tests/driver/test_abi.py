"""Our declarations of the Level Zero, OpenCL and CUDA ABIs against their owners' headers."""

import re
import shutil
from pathlib import Path

import pytest

from tests.driver import headers, programs
from tests.driver.headers import CONSTANTS, FUNCTIONS, STRUCTS

# Newer than Debian 12's headers, so compared only where CPATH leads to newer ones.
# test_loader.py calls these functions through a current loader.
AFTER_1_4 = re.compile(
    "in_order|lasterror|listhostsync|rootdevice|appendcommandlists|command_list_append_exp"
    "|init_?driver|counter_?based|query_?kernel_?timestamps_?(ext|results)|synchronized_timestamp"
    "|mapped_timestamp|max_group_size|memmap_sysmem|system_memory_preferred|timestamps_exp_name",
    re.IGNORECASE,
)


@pytest.fixture
def evaluate(tmp_path):
    def values(header, expressions, *flags):
        lines = "".join(f'printf("%lld\\n", (long long)({e}));\n' for e in expressions)
        includes = "".join(f"#include <{name}>\n" for name in (header, "stddef.h", "stdio.h"))
        source = f"{includes}int main(void) {{\n{lines}}}\n"
        output = programs.run(programs.build(tmp_path / "values", *flags, source=source)).stdout
        return dict(zip(expressions, map(int, output.split()), strict=True))

    return values


@pytest.fixture
def is_known():
    """Whether the installed headers are new enough to declare a name."""
    programs.require_header("level_zero/ze_ddi.h", "libze-dev")
    source = "#include <level_zero/ze_ddi.h>"
    text = programs.run("gcc", "-E", "-dD", "-x", "c", "-", source=source).stdout
    return lambda name: not AFTER_1_4.search(name) or bool(re.search(rf"\b{name}\b", text))


def layouts(structs):
    for name, fields in structs.items():
        yield from (f"sizeof({name})", f"_Alignof({name})")
        for _, field, _ in fields:
            yield from (f"offsetof({name}, {field})", f"sizeof((({name} *)0)->{field})")


def test_headers_are_read_completely():
    assert len(STRUCTS) == headers.read("level_zero/structs.h").count("struct {")
    assert len(FUNCTIONS) == len(re.findall(r" X\(", headers.read("level_zero/functions.h")))
    assert len(CONSTANTS) > headers.read("level_zero/constants.h").count(" = ")


def test_level_zero_sizes_offsets_and_constants(evaluate, is_known):
    declared = headers.read("level_zero/constants.h")
    scalars = re.findall(r" (ze_\w+_t);", declared)
    strings = re.findall(r'#define (\w+) ("\w+")', declared)
    expressions = [
        *layouts({name: fields for name, fields in STRUCTS.items() if is_known(name)}),
        *(f"sizeof({name})" for name in scalars if is_known(name)),
        *(name for name in CONSTANTS if is_known(name)),
        "ZE_MAKE_VERSION(3, 7)",
        "ZE_MAJOR_VERSION(0x30007) * 10 + ZE_MINOR_VERSION(0x30007)",
        *(f"__builtin_strcmp({name}, {text})" for name, text in strings if is_known(name)),
    ]
    assert evaluate("level_zero.h", expressions) == evaluate("level_zero/ze_api.h", expressions)


def table_type(table):
    return "ze" + re.sub("[A-Z]", lambda match: "_" + match[0].lower(), table) + "_dditable_t"


def test_level_zero_slots_and_signatures(evaluate, is_known):
    expected = {}
    for name, (table, slot, parameters) in FUNCTIONS.items():
        if is_known(name):
            member = "pfn" + name.removeprefix("ze").removeprefix(table.removesuffix("Exp"))
            ours = f"ze_result_t({', '.join(parameters)})"
            expected[f"offsetof({table_type(table)}, {member}) / sizeof(void *)"] = slot
            expected[f"__builtin_types_compatible_p(__typeof__({name}), {ours})"] = 1
    lengths = headers.read("driver/tables.c")
    if not is_known("zeEventCounterBasedCreate"):
        lengths = lengths[: lengths.index("lengths_1_17")]
    for table, length in re.findall(r'\{"(\w+)", (\d+)\}', lengths):
        expected[f"sizeof({table_type(table)}) / sizeof(void *) >= {length}"] = 1
    assert evaluate("level_zero/ze_ddi.h", list(expected)) == expected


def test_what_the_tracer_declares(evaluate):
    programs.require_header("level_zero/ze_api.h", "libze-dev")
    header = "level_zero/layers/zel_tracing_register_cb.h"
    theirs = programs.run("gcc", "-E", "-x", "c", "-", source=f"#include <{header}>").stdout
    # Its header of tables finds the others only from their folder.
    folder = re.search(r'"(\S+)/layers/zel_tracing_register_cb.h"', theirs)[1]
    flags = (f"-I{folder}", "-include", "layers/zel_tracing_ddi.h")
    text = headers.read("level_zero/tracing.h")
    structs = headers.structs("level_zero/tracing.h")
    expressions = [
        *layouts({name: fields for name, fields in structs.items() if name in theirs}),
        *(name for name in re.findall(r"(ZEL?_\w+) =", text) if name in theirs),
        "offsetof(zel_tracer_dditable_t, pfnSetEnabled)",
    ]
    ours = evaluate("level_zero/tracing.h", expressions)
    assert ours == evaluate(header, expressions, *flags)
    signatures = [
        f"__builtin_types_compatible_p(__typeof__({name}), ze_result_t({parameters}))"
        for name, parameters in re.findall(r"X\( ?(ze\w+), \((.*?)\)", text)
        if re.search(rf"\b{name}\b", theirs)
    ]
    assert set(evaluate(header, signatures).values()) == {1}


def listed_constants(text):
    return {name: int(value, 0) for name, value in re.findall(r"X\((C\w+), (-?\w+)\)", text)}


def test_opencl_constants_and_slots(evaluate):
    programs.require_header("CL/cl_icd.h", "opencl-c-headers")
    text = headers.read("driver/opencl.h")
    expected = listed_constants(text)
    for name, slot in re.findall(r", (cl\w+), (\d+),", text):
        expected[f"offsetof(cl_icd_dispatch, {name}) / sizeof(void *)"] = int(slot)
    bit = int(re.findall(r"QUEUE_ON_CALLER_BIT (\d+)", text)[0])
    expected[f"CL_QUEUE_THREAD_LOCAL_EXEC_ENABLE_INTEL >> {bit}"] = 1
    assert len(expected) > 40
    # Debian 12's headers lack the floating-point atomics, which test_exports.py tries instead.
    expected = {name: value for name, value in expected.items() if "_FP_ATOMIC_" not in name}
    assert evaluate("CL/cl_icd.h", list(expected), "-DCL_TARGET_OPENCL_VERSION=300") == expected


def test_cuda_constants_and_layouts(evaluate):
    # The toolkit is not among CI's tools; machines with an NVIDIA GPU usually have it.
    nvcc = shutil.which("nvcc")
    settings = programs.run(nvcc, "--dryrun", "-c", "any.cu").stderr if nvcc else ""
    include = re.search(r'INCLUDES="-I([^"]+)"', settings)
    if not include or not Path(include[1], "cuda.h").exists():
        pytest.skip("the CUDA toolkit is not installed")
    constants = listed_constants(headers.read("driver/cuda_api.h"))
    expressions = [*constants, *layouts(headers.structs("driver/cuda_api.h"))]
    theirs = evaluate("cuda.h", expressions, f"-I{include[1]}")
    assert evaluate("driver/cuda_api.h", expressions) == theirs
