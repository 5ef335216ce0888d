"""SPIR-V before outside tools: the validator, and Intel's offline compiler. Nothing is run."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping
from pathlib import Path

from dnnl_lz._kernels.module_cache import LARGE_REGISTER_FLAG, NARROW_SUB_GROUP
from dnnl_lz.ze import _spirv
from dnnl_lz.ze.interface import pack_constants

from .outside import Failure, run

# Three generations of GPUs.
DEVICES = ("tgllp", "dg2", "pvc")

# A binary's .ze_info section lists these if the kernel keeps anything outside its registers.
_SPILL_MARK = b"per_thread_memory_buffers"
# 320 values are live across the loop, and no GPU has that many registers.
SPILLING_KERNEL = """
#define EACH(X) _Pragma("unroll") for (int i = 0; i < 20; i++) X
kernel void spills(global float16 *data, int rounds) {
    float16 v[20];
    data += 20 * get_global_id(0);
    EACH(v[i] = data[i]);
    while (rounds--)
        EACH(v[i] *= v[(i + 7) % 20]);
    EACH(data[i] = v[i]);
}
"""


def specialized(code: bytes, constants: Mapping[int, int]) -> bytes:
    """The module `code` with `constants` as its defaults, since ocloc cannot set any."""
    interface, slots = _spirv.read(code)
    declared = {key: constants.get(key, 0) for key in interface.constants}
    return _spirv.with_constants(code, slots, pack_constants(interface, declared))


def validate(path: Path) -> None:
    """Requires valid SPIR-V 1.2. The OpenCL environments would refuse the optional Float16."""
    run("spirv-val", "--target-env", "spv1.2", path)


def build(code: bytes | str, device: str, flags: str = "") -> bytes:
    """The native binary of SPIR-V, or of OpenCL C text."""
    is_text = isinstance(code, str)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "module").write_bytes(code.encode() if isinstance(code, str) else code)
        options = ["--format", "zebin", "-device", device, *([] if is_text else ["-spirv_input"])]
        run("ocloc", "compile", "-file", "module", "-options", flags, *options, folder=folder)
        (binary,) = folder.glob("*.bin")
        return binary.read_bytes()


def require_no_spill(code: bytes, device: str) -> None:
    """Requires that a specialized module keeps all in registers."""
    # An engine builds a kernel that spills there again, with twice the registers, or narrower.
    attempts = [(code, "")]
    if device == "pvc":
        narrow = _spirv.with_sub_group_size(code, NARROW_SUB_GROUP)
        attempts += [(code, LARGE_REGISTER_FLAG), (narrow, ""), (narrow, LARGE_REGISTER_FLAG)]
    if all(_SPILL_MARK in build(module, device, flags) for module, flags in attempts):
        raise Failure("it spills registers, or keeps private variables in memory")


def require_visible_spill() -> None:
    """Requires that `require_no_spill` can fail."""
    if _SPILL_MARK not in build(SPILLING_KERNEL, "dg2"):
        raise Failure("this ocloc does not report spills in the way that is looked for")
