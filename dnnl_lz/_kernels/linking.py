"""PTX of users' kernels, with OpenCL C's built-in functions from spirv/builtins and libclc."""

from __future__ import annotations

import functools
import hashlib
import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ..ze import _pointees, _spirv
from . import compiler, printf
from .compiler import CompileError
from .disk_cache import DiskCache

LIBRARY = compiler.BUILTINS_DIRECTORY / "library.cl"

# Not libclc's build for "nvidiacl", which calls the CUDA toolkit's libdevice.
_LIBCLC = "nvptx64--.bc"
_LIBCLC_FOLDERS = ("/usr/lib/clc", "/usr/lib64/clc", "/usr/share/clc", "/usr/local/share/clc")
_FEATURES = (
    *("cl_khr_subgroups", "cl_khr_int64_base_atomics", "cl_khr_int64_extended_atomics"),
    *("cl_ext_float_atomics", "__opencl_c_work_group_collective_functions"),
    *("__opencl_c_atomic_order_acq_rel", "__opencl_c_atomic_order_seq_cst"),
    *("__opencl_c_atomic_scope_device", "__opencl_c_atomic_scope_all_devices"),
    "__opencl_c_program_scope_global_variables",
    *(
        f"__opencl_c_ext_fp{bits}_{space}_atomic_{operation}"
        for bits in (32, 64)
        for space in ("global", "local")
        for operation in ("add", "min_max")
    ),
)
OPTIONS = (
    *compiler.target_options("sm_75", "7.0"),
    *("-Xclang", f"-cl-ext=+{',+'.join(_FEATURES)}"),
)
# The header's functions would hide the other overloads of their names: sqrt(double), for one.
_ONLY_MACROS = ("-imacros", str(compiler.HEADER), *compiler.PRELUDE)
_SCRATCH_DECLARATION = "declare dso_local ptr addrspace(3) @lz_group_scratch("
_SCRATCH = """
@lz.scratch = internal addrspace(3) global [32 x i64] undef, align 8
define internal ptr addrspace(3) @lz_group_scratch() { ret ptr addrspace(3) @lz.scratch }
"""
# PTX converts NaN to 0, but from or to 64 bits to the lowest integer. libclc indexes its tables
# with the result.
_WIDE_CONVERSION = re.compile(r"= (fpto[su]i) (?=.*\b(?:double|i64)\b)(.*) to (<.*>|\w+)")
# It declares the bits of pi as bytes, and loads 16 at once.
_BITS_OF_PI = re.compile(r"^(@\w*PIBITS\w* = .*, align )1$", re.MULTILINE)


def find_libclc() -> Path | None:
    """The file that DNNL_LZ_LIBCLC names, or else the system's, if there is one."""
    if named := os.environ.get("DNNL_LZ_LIBCLC"):
        if not Path(named).is_file():
            raise CompileError(f"DNNL_LZ_LIBCLC must name libclc's {_LIBCLC}; {named} is no file")
        return Path(named).absolute()
    return next(filter(Path.is_file, (Path(name, _LIBCLC) for name in _LIBCLC_FOLDERS)), None)


def identity(path: str | Path | None) -> str | None:
    """What changes when a tool is replaced."""
    if path is None:
        return None
    status = Path(path).stat()
    return f"{Path(path).resolve()} {status.st_size} {status.st_mtime_ns}"


@functools.cache
def recipe_digest() -> str:
    """Of the package's share in a user's binary: its headers, and the code that drives clang."""
    files = [
        *compiler.INCLUDE_DIRECTORY.rglob("*.h"),
        *LIBRARY.parent.glob("*.h"),
        LIBRARY,
        *Path(__file__).parent.glob("*.py"),
        *(Path(module.__file__ or "") for module in (_pointees, _spirv)),
    ]
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in sorted(files))).hexdigest()


def link(source: Path, options: Sequence[str] = ()) -> str:
    """The unoptimized IR of `source`, with the built-in functions that it calls."""
    return lowered(source, to_ir(source, options))


def to_ir(source: Path, options: Sequence[str]) -> str:
    """The first half of `link`, which is clang's."""
    with tempfile.NamedTemporaryFile(suffix=".bc") as own:
        own.write(library())
        own.flush()
        libclc = find_libclc()
        # libclc calls a few of ours in turn.
        files = [own.name, str(libclc), own.name] if libclc else [own.name]
        flags = [
            f for file in files for f in ("-Xclang", "-mlink-builtin-bitcode", "-Xclang", file)
        ]
        return compiler.to_ir(source, [*OPTIONS, *flags, *options], _ONLY_MACROS).decode()


def lowered(source: Path, module: str) -> str:
    """The second half of `link`, which replaces what NVIDIA GPUs lack."""
    try:
        module = printf.lower(module)
    except CompileError as error:
        raise CompileError(f"{source} does not compile: {error}") from None
    if _SCRATCH_DECLARATION in module:
        module = module.replace(_SCRATCH_DECLARATION, ";") + _SCRATCH
    module = _WIDE_CONVERSION.sub(r"= call \3 @llvm.\1.sat(\2)", module)
    module = _BITS_OF_PI.sub(r"\g<1>16", module)
    # CUDA cannot pass a pointer to its constant memory, so `constant` is global memory.
    return module.replace(" addrspace(4)", " addrspace(1)")


def to_ptx(source: Path, module: str) -> bytes:
    """The PTX of the IR that `link` gave, for Turing and later GPUs."""
    ptx = compiler.from_ir(source, module.encode(), [*OPTIONS, "-S"])
    undefined = [name for name in compiler.undefined_functions(ptx) if name != "vprintf"]
    if undefined:
        advice = (
            "Images, pipes, device-side enqueue and most extensions are not supported there"
            if find_libclc()
            else "Most built-in functions come from LLVM's libclc, which is not installed. Get it "
            f"with `apt install libclc-19`, or name its {_LIBCLC} in DNNL_LZ_LIBCLC. "
            "Those of double need it, and a literal without an f, as in exp(0.5 * x), is a double"
        )
        raise CompileError(
            f"{source} calls functions that have no definition on NVIDIA GPUs: "
            f"{', '.join(undefined)}. {advice}"
        )
    return ptx


def library() -> bytes:
    """spirv/builtins as bitcode."""
    return _library(identity(compiler.find_clang()), find_libclc() is not None)


@functools.cache
def _library(clang: str, has_libclc: bool) -> bytes:
    disk = DiskCache.from_environment()
    key = f"built-ins {clang} {has_libclc} {recipe_digest()}".encode()
    if disk and (bitcode := disk.load(key)):
        return bitcode
    output = (*compiler.NO_PASSES, "-c", "-emit-llvm", *["-DLZ_WITH_LIBCLC"] * has_libclc)
    bitcode = compiler.run(LIBRARY, [*compiler.LANGUAGE, *OPTIONS, *output, str(LIBRARY)])
    if disk:
        disk.store(key, bitcode)
    return bitcode
