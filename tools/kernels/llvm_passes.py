"""The passes over a kernel's LLVM IR that are worth running before its constants are known.

Intel's GPU compiler inlines every call before it puts a variable in a register or drops the code
that constants rule out, and spends most of a build on that. clang cannot run single passes, so
this calls the LLVM library that it comes with.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import re
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_void_p

from dnnl_lz._kernels import compiler

from .variants import BuildError

# Only small functions, and those with one caller, are inlined. No pass changes a branch or a loop,
# which the device's compiler does better once it knows the constants.
PIPELINE = "function(sroa),cgscc(inline,function(sroa,instsimplify)),globaldce"

_FORCED, _WITHHELD = b"alwaysinline", b'"inline-later"'
# With these, each later inlining would have more to copy.
_MARKERS = re.compile(rb"^ +call void @llvm\.(?:lifetime|experimental\.noalias).*\n", re.MULTILINE)
_FUNCTIONS = {
    "LLVMContextCreate": (c_void_p, []),
    "LLVMContextDispose": (None, [c_void_p]),
    "LLVMCreateMemoryBufferWithMemoryRangeCopy": (c_void_p, [c_char_p, c_size_t, c_char_p]),
    "LLVMParseIRInContext": (c_int, [c_void_p, c_void_p, POINTER(c_void_p), POINTER(c_char_p)]),
    "LLVMCreatePassBuilderOptions": (c_void_p, []),
    "LLVMDisposePassBuilderOptions": (None, [c_void_p]),
    "LLVMRunPasses": (c_void_p, [c_void_p, c_char_p, c_void_p, c_void_p]),
    "LLVMGetErrorMessage": (c_char_p, [c_void_p]),
    "LLVMPrintModuleToString": (c_void_p, [c_void_p]),
    "LLVMDisposeMessage": (None, [c_void_p]),
}


def simplify(module: bytes) -> bytes:
    """The IR text `module` after PIPELINE."""
    done = _run(_MARKERS.sub(b"", module).replace(_FORCED, _WITHHELD))
    return _MARKERS.sub(b"", done).replace(_WITHHELD, _FORCED)


@functools.cache
def _library() -> ctypes.CDLL:
    major = compiler.CLANG_VERSION.partition(".")[0]
    path = compiler.resource_directory().parents[1] / f"libLLVM-{major}.so"
    try:
        # PoCL, if the process has loaded it, offers the symbols of another LLVM to all.
        library = ctypes.CDLL(str(path), os.RTLD_DEEPBIND)
    except OSError as error:
        raise BuildError(f"the kernels need clang's own LLVM library: {error}") from None
    for name, (result, parameters) in _FUNCTIONS.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, parameters
    return library


def _run(text: bytes) -> bytes:
    llvm, module, message = _library(), c_void_p(), c_char_p()
    with contextlib.ExitStack() as cleanup:
        # The parser takes the buffer over, and the context takes the module.
        context = llvm.LLVMContextCreate()
        cleanup.callback(llvm.LLVMContextDispose, context)
        buffer = llvm.LLVMCreateMemoryBufferWithMemoryRangeCopy(text, len(text), b"kernel")
        if llvm.LLVMParseIRInContext(context, buffer, byref(module), byref(message)):
            raise BuildError(f"LLVM cannot read clang's output: {message.value!r}")
        options = llvm.LLVMCreatePassBuilderOptions()
        cleanup.callback(llvm.LLVMDisposePassBuilderOptions, options)
        if error := llvm.LLVMRunPasses(module, PIPELINE.encode(), None, options):
            raise BuildError(f"LLVM refuses the passes: {llvm.LLVMGetErrorMessage(error)!r}")
        printed = llvm.LLVMPrintModuleToString(module)
        cleanup.callback(llvm.LLVMDisposeMessage, printed)
        return ctypes.string_at(printed)
