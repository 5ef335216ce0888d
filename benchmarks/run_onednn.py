"""Time oneDNN on the CPU cases of dnnl-lz bench: python -m benchmarks.run_onednn --json FILE.

DNNL_LZ_ONEDNN names the library.
"""

from __future__ import annotations

import argparse
import functools
import os
import sys
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from dnnl_lz._reference import WrongResult
from dnnl_lz._timing import method, tensors
from dnnl_lz.bench import options, sampling
from dnnl_lz.bench.operation import Case
from dnnl_lz.bench.results import Result, ResultLog, Run
from dnnl_lz.memory_desc import MemoryDesc

from .peers import cpu, onednn

_LIBRARY = "oneDNN"
_RESTARTED = "DNNL_LZ_ONEDNN_PROCESS"


@dataclass(frozen=True)
class _Work:
    """The calls that are timed, on one set of tensors."""

    calls: Sequence[onednn.Call]

    def run(self) -> None:
        for call in self.calls:
            call()

    def output(self, name: str) -> npt.NDArray[Any]:
        return next(call[name] for call in reversed(self.calls) if name in call).numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    options.add_case_options(parser)
    args = parser.parse_args()
    try:
        cases = options.chosen_cases(args, "cpu", cpu.matrix_instructions())
        earlier = options.earlier_run(args)
        _restart_in_environment()
        run = describe()
    except (ValueError, OSError, onednn.OneDnnError) as error:
        parser.error(str(error))
    print(f"{run.software} on {run.device} copies {run.copy_bandwidth / 1e9:.1f} GB/s")
    log = ResultLog(run, len(cases), args.json, earlier, best=args.best)
    for case in cases:
        log.add(measure(case))


def describe() -> Run:
    """A run without results, with the copy bandwidth measured now."""
    software = f"{_LIBRARY} {onednn.version()}"
    return Run(software, cpu.name(), "cpu", _copy_bandwidth(), cpu.threads())


def measure(case: Case) -> Result:
    """Check and time a case, or say why it cannot be."""
    try:
        return _measure(case)
    except (onednn.OneDnnError, WrongResult, MemoryError) as error:
        return Result.failure(_LIBRARY, case, error)


def environment() -> dict[str, str]:
    """The library's search path and thread count, which are read when a process starts."""
    return {**onednn.process_environment(), "OMP_NUM_THREADS": str(cpu.threads())}


def _restart_in_environment() -> None:
    if _RESTARTED not in os.environ:
        variables = {**os.environ, **environment(), _RESTARTED: "1"}
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], variables)


def _copy_bandwidth() -> float:
    desc = MemoryDesc((method.COPY_BYTES["cpu"] // 4,), "f32")
    copy = onednn.reorder(desc, desc).bind(src=_random("src", desc))
    return 2 * desc.nbytes / method.median_seconds(lambda: method.host_sample(copy), 1)


def _measure(case: Case) -> Result:
    inputs = {
        name: _random(name, desc, centred=name in case.operation.centred)
        for name, desc in case.inputs.items()
    }
    inputs |= case.parameters
    if (mask := case.operation.mask(case)) is not None:
        inputs["src"] += mask.astype(case.src.dtype)
    sets = [_Work(_calls(case, inputs))]

    def fetch(name: str, *sample: Sequence[int]) -> sampling.Array:
        array = inputs[name] if name in inputs else sets[0].output(name)
        return array[np.ix_(*sample)].astype(np.float64)

    def batch() -> None:
        for index in range(rotation.calls):
            sets[index % rotation.sets].run()

    sets[0].run()
    sampling.check([next(case.operation.expect(case, fetch))], fetch)
    rotation = method.rotation_for(sets[0].run, case.footprint, "cpu")
    sets += [_Work(_calls(case, inputs)) for _ in range(rotation.sets - 1)]
    seconds = method.median_seconds(lambda: method.host_sample(batch), rotation.calls)
    implementation = " + ".join(call.primitive.implementation for call in sets[0].calls)
    return Result.of(_LIBRARY, case, seconds=seconds, implementation=implementation)


def _calls(case: Case, inputs: Mapping[str, Any]) -> list[onednn.Call]:
    """The calls to time, on tensors of their own. A backward's forward runs here, once."""
    operation = case.operation
    described = operation.onednn(onednn, case)
    forward, in_place = described if isinstance(described, tuple) else (described, None)
    timed = forward
    if case.is_backward:
        timed = getattr(onednn, f"{operation.family}_{case.mode}")(forward)
    if case.flops and timed.implementation.startswith("ref"):
        # It takes minutes, and beating it would mean nothing.
        raise onednn.UnimplementedError("oneDNN has only reference code for this product here")
    if case.is_backward:
        saved = _bind(forward, inputs)() if operation.needs_forward else {}
        return [_bind(timed, {**inputs, **saved})]
    call = _bind(forward, inputs)
    if in_place is None:
        return [call]
    left = [inputs[name] for name in case.inputs if name not in call]
    operands = [call["dst"], *left, call["dst"]]
    return [call, in_place.bind(**dict(zip(in_place.arguments, operands, strict=True)))]


def _bind(primitive: onednn.Primitive, inputs: Mapping[str, Any]) -> onednn.Call:
    """A call of `primitive` on those of `inputs` that it takes."""
    if "src_0" in primitive.arguments:
        return primitive.bind(srcs=inputs.values())
    return primitive.bind(**{name: inputs[name] for name in primitive.arguments if name in inputs})


@functools.cache
def _period(name: str, kind: tensors.Distribution) -> npt.NDArray[Any]:
    return kind.draw(zlib.crc32(name.encode()), tensors.PERIOD)


def _random(name: str, desc: MemoryDesc, *, centred: bool = False) -> npt.NDArray[Any]:
    kind = tensors.Distribution.of(desc.dtype, centred=centred)
    array = np.resize(_period(name, kind), desc.shape)
    if kind.has_peak:
        array.flat[-1] = tensors.PEAK
    return array


if __name__ == "__main__":
    main()
