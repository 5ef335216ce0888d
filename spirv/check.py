"""Check the shipped SPIR-V with outside tools: ``python spirv/check.py``.

spirv-val must accept every module, and Intel's offline compiler must build every GPU module for
three generations of GPUs. The specializations that the default GPU benchmarks need must build
without spilling registers. Nothing runs on a GPU; planning needs any one device.
"""

from __future__ import annotations

import argparse
import array
import functools
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import dnnl_lz as lz
from dnnl_lz._kernels.module_cache import LARGE_REGISTER_FLAG
from dnnl_lz._kernels.plan import Launch, Plan
from dnnl_lz._kernels.target import Target
from dnnl_lz.bench import cases, workload
from dnnl_lz.primitives import Primitive

BIN = Path(__file__).resolve().parent / "bin"
DEVICES = ("tgllp", "dg2", "pvc")
# Where spills are refused, with the sub-slices of an Arc A770 and of one tile of a Max 1550.
COMPUTE_UNITS = {"dg2": 32, "pvc": 64}

_DEFAULT_SUITES = ("standard", "networks")
_TOOLS = {"spirv-val": "spirv-tools", "ocloc": "intel-opencl-icd"}
_HEADER_WORDS = 5
_OP_SPEC_CONSTANT, _OP_DECORATE, _SPEC_ID = 50, 71, 1
# A binary's .ze_info section lists these if the kernel keeps anything outside its registers.
_SPILL_MARK = b"per_thread_memory_buffers"
# 320 values are live across the loop, and no GPU has that many registers.
_SPILLING_KERNEL = """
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


class Failure(Exception):
    """A tool refuses a module, or the module spills."""


class Check(NamedTuple):
    """`run` raises Failure if something is wrong with `subject`."""

    subject: str
    run: Callable[[], object]


def _instructions(words: Sequence[int]) -> Iterator[tuple[int, int]]:
    """The opcode and position of each instruction."""
    position = _HEADER_WORDS
    while position < len(words):
        count, opcode = divmod(words[position], 1 << 16)
        yield opcode, position
        position += max(count, 1)


def specialized(code: bytes, constants: Mapping[int, int]) -> bytes:
    """The module `code` with `constants` as its defaults, since ocloc cannot set any."""
    words = array.array("I", code)
    ids = {}
    for opcode, at in _instructions(words):
        if opcode == _OP_DECORATE and words[at + 2] == _SPEC_ID:
            ids[words[at + 1]] = words[at + 3]
        elif opcode == _OP_SPEC_CONSTANT:
            words[at + 3] = constants.get(ids[words[at + 2]], 0) % 2**32
    return words.tobytes()


def _run(*command: str | Path, folder: Path | None = None) -> None:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise Failure(f"{command[0]} ends with {done.returncode}\n{done.stdout}{done.stderr}")


def validate(path: Path) -> None:
    """Requires valid SPIR-V 1.2. The OpenCL environments would refuse the optional Float16."""
    _run("spirv-val", "--target-env", "spv1.2", path)


def build(code: bytes | str, device: str, flags: str = "") -> bytes:
    """The native binary of SPIR-V, or of OpenCL C text."""
    is_text = isinstance(code, str)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "module").write_bytes(code.encode() if isinstance(code, str) else code)
        options = ["--format", "zebin", "-device", device, *([] if is_text else ["-spirv_input"])]
        _run("ocloc", "compile", "-file", "module", "-options", flags, *options, folder=folder)
        (binary,) = folder.glob("*.bin")
        return binary.read_bytes()


def _require_no_spill(code: bytes, device: str) -> None:
    # An engine builds a kernel that spills there again, with twice the registers.
    attempts = ("", LARGE_REGISTER_FLAG) if device == "pvc" else ("",)
    if all(_SPILL_MARK in build(code, device, flags) for flags in attempts):
        raise Failure("it spills registers, or keeps private variables in memory")


def _require_visible_spill() -> None:
    if _SPILL_MARK not in build(_SPILLING_KERNEL, "dg2"):
        raise Failure("this ocloc does not report spills in the way that is looked for")


def _launches(engine: lz.Engine, case: cases.Case) -> list[Launch]:
    """What `case` would launch on the engine's target. No kernel is built."""
    launches: list[Launch] = []
    plan = Primitive._plan

    def note_plan(primitive: Primitive, aligned: bool) -> Plan:
        launches.extend(plan(primitive, aligned).launches)
        return Plan("none", ())

    with mock.patch.object(Primitive, "_plan", note_plan):
        workload.build(engine, case)
    return launches


def _module_checks() -> Iterator[Check]:
    for path in sorted(BIN.glob("*.spv")):
        yield Check(path.name, functools.partial(validate, path))
        if ".gpu." in path.name:
            for device in DEVICES:
                run = functools.partial(build, path.read_bytes(), device)
                yield Check(f"{path.name} on {device}", run)


def _spill_checks(device: str, selected: Sequence[cases.Case]) -> Iterator[Check]:
    """One check for each distinct specialization that the cases need."""
    engine = lz.Engine()
    engine._target = Target.named("xe", COMPUTE_UNITS[device])
    seen = set()
    for case in selected:
        for launch in _launches(engine, case):
            name = f"{launch.kernel}.gpu{'.wide' if launch.wide else ''}.spv"
            code = specialized((BIN / name).read_bytes(), launch.constants)
            if code not in seen:
                seen.add(code)
                subject = f"{name} on {device} for {case.label} {case.variant}, {launch.constants}"
                yield Check(subject, functools.partial(_require_no_spill, code, device))


def _passes(check: Check) -> bool:
    try:
        check.run()
    except Failure as failure:
        print(f"{check.subject}: {failure}", flush=True)
        return False
    return True


def main() -> int:
    """Runs the checks, and prints those that fail."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", help="only look for spills, in these cases")
    parser.add_argument("--suite", action="append", choices=list(cases.SUITES))
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument(
        "--every", type=int, default=1, metavar="N", help="look for spills in every Nth variant"
    )
    options = parser.parse_args()
    if options.every < 1:
        parser.error("--every needs a positive number")
    for tool, package in _TOOLS.items():
        if not shutil.which(tool):
            sys.exit(f"{tool} is not on PATH; Debian has it in {package}")
    selected = [
        case
        for suite in options.suite or _DEFAULT_SUITES
        for case in cases.select("gpu", suite=suite, patterns=options.patterns)
    ]
    if not selected:
        sys.exit(f"no benchmark case matches {' or '.join(options.patterns)}")

    checks = [Check("a kernel that must spill", _require_visible_spill)]
    for device in COMPUTE_UNITS:
        checks += list(_spill_checks(device, selected))[:: options.every]
    if not options.patterns:
        checks += _module_checks()
    with ThreadPoolExecutor(options.jobs) as pool:
        passed = sum(pool.map(_passes, checks))
    print(f"{passed} of {len(checks)} checks passed")
    return int(passed < len(checks))


if __name__ == "__main__":
    sys.exit(main())
