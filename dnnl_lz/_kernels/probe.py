"""The child process of instructions.Probe: runs spirv/ops/matmul_probe.cl, and checks its sums."""

from __future__ import annotations

import resource
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import numpy.typing as npt

from .. import ze
from . import instructions, manifest
from .target import Target

_KERNEL = "matmul_probe"
_ROWS, _WORDS, _COLUMNS = 32, 16, 32
# The words, the registers and the types of src that each instruction serves.
_TRIALS = {
    "avx2": [("TWO_SHORTS", "HALF_VECTORS", "S8")],
    "avx_vnni": [("FOUR_BYTES", "HALF_VECTORS", "U8")],
    "avx512_vnni": [("FOUR_BYTES", "WHOLE_VECTORS", "U8")],
    "avx512_bf16": [("TWO_BF16", "WHOLE_VECTORS", "S8")],
    "amx": [
        ("TWO_BF16", "TILES", "S8"),
        ("FOUR_BYTES", "TILES", "U8"),
        ("FOUR_BYTES", "TILES", "S8"),
    ],
}


def main() -> None:
    """Prints "works" if the device and the instruction on the command line do."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    device, instruction = ze.find_device(sys.argv[1]), sys.argv[2]
    if instructions.permit(instruction):
        context = ze.Context(device.driver)
        print("trying", flush=True)
        if all(_is_right(context, device, *trial) for trial in _TRIALS[instruction]):
            print("works", flush=True)


def _is_right(context: ze.Context, device: ze.Device, word: str, registers: str, src: str) -> bool:
    per_word = 4 if word == "FOUR_BYTES" else 2
    rng, low = np.random.default_rng(0), 0 if src == "U8" else -128
    a = rng.integers(low, low + 256, (_ROWS, _WORDS, per_word))
    b = rng.integers(-128, 128, (_WORDS, _COLUMNS, per_word))
    values = np.concatenate([a.ravel(), b.ravel()])
    if word == "TWO_BF16":
        values = values.astype(np.float32).view(np.int32) >> 16
    rows = _ROWS if registers == "TILES" else 2
    names = {"WORD": word, "REGISTER_KIND": registers, "SRC_BYTES": src}
    numbers = {"VECTORS": 2, "STRIP": rows}
    sums = _run(context, device, names, numbers, values.astype(f"i{4 // per_word}"))
    got = sums.view(np.float32) if word == "TWO_BF16" else sums
    return np.array_equal(got[:rows], np.einsum("mwg,wng->mn", a[:rows], b))


def _run(
    context: ze.Context,
    device: ze.Device,
    names: Mapping[str, str],
    numbers: Mapping[str, int],
    words: npt.NDArray[Any],
) -> npt.NDArray[np.int32]:
    binary = manifest.binary(_KERNEL, Target.named("x86_64", 1), False)
    contract = binary.contract
    codes = {name: value for enum in contract.enums.values() for name, value in enum.items()}
    given = {**numbers, **{constant: codes[name] for constant, name in names.items()}}
    constants = {contract.constants[name]: value for name, value in given.items()}
    module = ze.Module(context, device, binary.path.read_bytes(), constants=constants)
    sums = np.zeros((_ROWS, _COLUMNS), np.int32)
    source, result = (context.alloc_device(device, array.nbytes) for array in (words, sums))
    arguments = contract.pack("Params", {"words": _WORDS}), result, source
    with ze.CommandList(context, device, immediate=True, in_order=True) as commands:
        commands.append_copy(source, words)
        commands.append_launch(module.kernel(_KERNEL), 1, 1, arguments)
        commands.append_copy(sums, result)
        commands.synchronize()
    return sums
