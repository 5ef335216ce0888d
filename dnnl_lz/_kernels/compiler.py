"""The clang recipes that turn OpenCL C into SPIR-V and PTX, for our kernels and users' alike."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path

from ..ze.errors import CompileError as CompileError

CLANG_VERSION = "23.1.3"
INCLUDE_DIRECTORY = Path(__file__).parents[1] / "spirv" / "include"
BUILTINS_DIRECTORY = INCLUDE_DIRECTORY.with_name("builtins")
OWN_DIRECTORIES = INCLUDE_DIRECTORY, BUILTINS_DIRECTORY
HEADER = INCLUDE_DIRECTORY / "dnnl_lz.h"
PRELUDE = ("-include", str(BUILTINS_DIRECTORY / "prelude.h"))
LANGUAGE = ("-x", "cl", "-cl-std=CL2.0")
NO_PASSES = ("-Xclang", "-disable-llvm-passes")

_PROGRAM = f"clang-{CLANG_VERSION.partition('.')[0]}"
_SPIRV = ("--target=spirv64v1.2", "-O2")
_PTX = (
    "--target=nvptx64-nvidia-cuda",
    *("-Xclang", "-cl-ext=+cl_khr_fp16"),
    *("-nogpulib", "-O3", "-fno-verbose-asm"),
    # This pass takes half the build time, to prepare code that the assembler schedules anew.
    *("-mllvm", "-disable-cgp"),
    # Division to 2 ulp, as OpenCL allows. The exact one is a call, which is never dropped as dead.
    *("-mllvm", "-nvptx-prec-divf32=1"),
)
_INCLUDE_HEADER = ("-include", str(HEADER))
_BODY_DEFINITION = re.compile(rb"^define (?:dso_local )?(?=.*@__clang_ocl_kern_imp_)", re.MULTILINE)
_BODY_CALL = re.compile(rb"^ +call .*@__clang_ocl_kern_imp_.*\)", re.MULTILINE)
_CONSTANT_READ = re.compile(rb'(asm "mov.u32 \$0, __spec_.*\(\)) #\d+')
_KERNEL = re.compile(rb"^define .*!kernel_arg_type_qual (!\d+).*", re.MULTILINE)
_ANY_POINTER = re.compile(rb"(?<=[( ])ptr addrspace\(\d\) ")
_SIZED_KERNEL = re.compile(rb"(ptx_kernel [^!\n]* #\d+)( .*!reqd_work_group_size !(\d+))")
_TRIPLE_NODE = re.compile(rb"!(\d+) = !\{i32 (\d+), i32 (\d+), i32 (\d+)\}")
_UNDEFINED_FUNCTION = re.compile(r"^\.extern \.func\s+(?:\([^)]*\)\s*)?(\w+)", re.MULTILINE)
_CRASH_REPORT = "PLEASE submit a bug report"
_MANGLED_NAME = re.compile(r"_Z(\d+)(\w+)")


def find_clang() -> str:
    """The compiler that DNNL_LZ_CLANG names, or else the pinned major version on PATH."""
    name = os.environ.get("DNNL_LZ_CLANG") or _PROGRAM
    path = shutil.which(name)
    if path is None:
        raise CompileError(
            f"cannot find the compiler {name!r}. Install it with `conda install -c conda-forge "
            f"{_PROGRAM}={CLANG_VERSION}` and put it on PATH, or name it in DNNL_LZ_CLANG"
        )
    return path


def resource_directory() -> Path:
    """Where the compiler keeps its own headers."""
    printed = subprocess.check_output([find_clang(), "-print-resource-dir"])
    return Path(os.fsdecode(printed.rstrip(b"\n")))


def run_clang(source: Path, options: Sequence[str], text: str | None = None) -> bytes:
    """What clang writes for the OpenCL C file `source`, or for `text` in its place.

    dnnl_lz.h is included ahead of it.
    """
    language = (*LANGUAGE, *_INCLUDE_HEADER)
    if text is not None:
        return run(source, [*language, *options, "-"], text.encode())
    return run(source, [*language, *options, str(source.absolute())])


def target_options(architecture: str, ptx_version: str | None) -> tuple[str, ...]:
    """The flags that select PTX for `architecture`, or without a `ptx_version` SPIR-V."""
    if ptx_version is None:
        return _SPIRV
    return (*_PTX, f"-march={architecture}", f"--cuda-feature=+ptx{ptx_version.replace('.', '')}")


def compile_spirv(
    source: Path, options: Sequence[str] = (), passes: Callable[[bytes], bytes] | None = None
) -> bytes:
    """SPIR-V 1.2 for Intel GPUs and CPUs. `options` are more clang flags, such as -D and -I.

    But for `passes` over the IR, the code is left unoptimized: the device's compiler does better
    once it knows the specialization constants, and a small module is quicker to build.
    """
    module = to_ir(source, [*_SPIRV, *options])
    return to_spirv(source, passes(module) if passes else module, options)


def compile_ptx(
    source: Path, options: Sequence[str] = (), architecture: str = "sm_75", ptx_version: str = "7.0"
) -> bytes:
    """PTX for NVIDIA GPUs of `architecture` and later ones, with only the header's built-ins."""
    options = [*target_options(architecture, ptx_version), *options]
    module = to_ir(source, options)
    ptx = from_ir(source, module, [*options, "-S"])
    if undefined := undefined_functions(ptx):
        raise CompileError(
            f"{source} calls functions that have no definition on NVIDIA GPUs: "
            f"{', '.join(undefined)}. Those that have one are in {INCLUDE_DIRECTORY / 'nvptx'}"
        )
    return ptx


def to_spirv(source: Path, module: bytes, options: Sequence[str] = ()) -> bytes:
    """The SPIR-V of the IR `module`."""
    # Above -O0 the back end misplaces the hints of loops that it reworks, and turns `while (n--)`
    # into an addition with carry, on which Intel's GPU compiler crashes.
    return from_ir(source, module, [*_SPIRV, *options, "-O0", *NO_PASSES, "-c"])


def undefined_functions(ptx: bytes) -> list[str]:
    """The names of the functions that `ptx` calls and lacks."""
    return sorted({demangle(name) for name in _UNDEFINED_FUNCTION.findall(ptx.decode())})


def to_ir(source: Path, options: Sequence[str], header: Sequence[str] = _INCLUDE_HEADER) -> bytes:
    """The unoptimized IR of `source` as text. `header` has the flags that bring in dnnl_lz.h."""
    output = (*NO_PASSES, "-S", "-emit-llvm")
    module = run(source, [*LANGUAGE, *header, *options, *output, str(source.absolute())])
    # clang moves a kernel's body into an exported function that the kernel calls. On NVIDIA that
    # call costs registers and read-only loads, so the body is made private and inlined.
    module = _BODY_DEFINITION.sub(b"define internal ", module)
    if _SPIRV[0] in options:
        module = _KERNEL.sub(_mark_const_pointers, module)
    module = _BODY_CALL.sub(rb"\g<0> alwaysinline", module)
    # It also takes inline PTX for a possible barrier, which pins each constant's read in place.
    module = _CONSTANT_READ.sub(rb"\1 nounwind willreturn memory(none)", module)
    if _PTX[0] in options:
        module = _require_group_sizes(module)
    return module


def from_ir(source: Path, module: bytes, options: Sequence[str]) -> bytes:
    """What clang makes of the IR `module`. Errors name `source`."""
    return run(source, ["-x", "ir", *options, "-Qunused-arguments", "-"], module)


def _mark_const_pointers(kernel: re.Match[bytes]) -> bytes:
    """SPIR-V drops `const`, but keeps `readonly`: strict mode tells reads from writes by it."""
    listed = kernel.string.partition(b"\n" + kernel[1] + b" = ")[2].partition(b"\n")[0]
    parameters = kernel[0].split(b", ")
    for index, qualifiers in enumerate(listed.split(b", ")):
        if b"const" in qualifiers:
            parameters[index] = _ANY_POINTER.sub(rb"\g<0>readonly ", b" " + parameters[index])[1:]
    return b", ".join(parameters)


def _require_group_sizes(module: bytes) -> bytes:
    """Restate each reqd_work_group_size in the form that reaches the PTX."""
    sizes = {node: b",".join(size) for node, *size in _TRIPLE_NODE.findall(module)}
    return _SIZED_KERNEL.sub(
        lambda match: b'%s "nvvm.reqntid"="%s"%s' % (match[1], sizes[match[3]], match[2]), module
    )


def run(source: Path, arguments: Sequence[str], stdin: bytes = b"") -> bytes:
    """What clang writes, given `arguments`. Errors name `source`."""
    command = [find_clang(), "-fno-crash-diagnostics", *arguments, "-o", "-"]
    try:
        done = subprocess.run(command, input=stdin, capture_output=True, check=False)
    except OSError as error:
        raise CompileError(f"cannot run the compiler {command[0]}: {error.strerror}") from None
    if done.returncode:
        diagnostics, crashed, _ = done.stderr.decode(errors="replace").partition(_CRASH_REPORT)
        advice = "clang gave up, as it does on most functions of extensions" if crashed else ""
        raise CompileError(f"{source} does not compile:\n{diagnostics}{advice}")
    return done.stdout


def demangle(symbol: str) -> str:
    """The name of a function in the source."""
    match = _MANGLED_NAME.match(symbol)
    return match[2][: int(match[1])] if match else symbol
