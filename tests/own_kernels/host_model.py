"""Runs on the host the code that a kernel has for NVIDIA GPUs, as it is just before it becomes PTX.

That covers the built-ins' arithmetic, linking and printf. It leaves out LLVM's choice of
instructions, the error of the approximate ones, and a GPU's weaker order of memory.
"""

import ctypes
import re
from pathlib import Path

from dnnl_lz._kernels import compiler, linking
from tests.driver import programs

_EDITS = [
    (r'^target .*|"target-(cpu|features)"="[^"]*"|\bptx_kernel', ""),
    (r"@llvm\.(nvvm[\w.]+)", lambda name: "@" + name[1].replace(".", "_")),
    (r"@vprintf\b", "@nvvm_vprintf"),
    (r'asm "sqrt\.approx[^"]*", "[^"]*"', "@nvvm_sqrt_approx"),
    # PTX's conversions saturate. From or to 64 bits, NaN gives the lowest integer, as on x86.
    (r"= (fpto[su]i) (?!.*(?:double|i64))(.*) to (<.*>|\w+)", r"= call \3 @llvm.\1.sat(\2)"),
    (r'^.*asm sideeffect "prefetch.*', ""),
    (r"\Z", "declare float @nvvm_sqrt_approx(float)\n"),
]
_HOST = ("--target=x86_64-linux-gnu", "-march=x86-64-v3", "-fPIC", "-O1", *compiler.NO_PASSES)


class HostModel:
    """Builds in `folder`."""

    def __init__(self, folder):
        self._folder, self._count = folder, 0
        source = Path(__file__).with_suffix(".c")
        self._hardware = programs.build(folder / "hardware.o", "-c", "-fPIC", source)

    def run(self, text, groups, group_size, out, values):
        """Launches the kernel `run` of the OpenCL C `text` on two arrays."""
        self._count += 1
        source = self._folder / f"kernel{self._count}.cl"
        source.write_text(text)
        linked = linking.link(source).encode()
        module = compiler.from_ir(source, linked, [*linking.OPTIONS, "-S", "-emit-llvm"]).decode()
        for pattern, replacement in _EDITS:
            module = re.sub(pattern, replacement, module, flags=re.MULTILINE)
        code = source.with_suffix(".o")
        code.write_bytes(compiler.from_ir(source, module.encode(), [*_HOST, "-c"]))
        flags = "-shared", "-pthread", "-lm", "-ldl", "-Wl,-Bsymbolic"
        library = ctypes.CDLL(programs.build(code.with_suffix(".so"), code, self._hardware, *flags))
        library.launch(library.run, groups, *group_size, out.ctypes, values.ctypes)
