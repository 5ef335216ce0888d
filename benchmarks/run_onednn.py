"""Time oneDNN on the CPU cases of dnnl-lz bench: python -m benchmarks.run_onednn --json FILE.

DNNL_LZ_ONEDNN names the library.
"""

from __future__ import annotations

import argparse
import functools
import os
import sys
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from dnnl_lz import post_ops
from dnnl_lz.bench import method, options, reference
from dnnl_lz.bench.cases import LRN, BatchNorm, Case, Pooling, Reduction, Shape, Sum
from dnnl_lz.bench.results import Recorder, Result, Run
from dnnl_lz.memory_desc import MemoryDesc

from .peers import cpu, onednn

Arrays = dict[str, npt.NDArray[Any]]

_LIBRARY = "oneDNN"
_RESTARTED = "DNNL_LZ_ONEDNN_PROCESS"
_PERIOD = 1_000_003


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
        cases = options.chosen_cases(args, "cpu")
        earlier = options.earlier_run(args)
        _restart_in_environment()
        software = f"{_LIBRARY} {onednn.version()}"
    except (ValueError, OSError, onednn.OneDnnError) as error:
        parser.error(str(error))
    run = Run(software, cpu.name(), "cpu", _copy_bandwidth(), cpu.threads())
    print(f"{software} on {run.device} copies {run.copy_bandwidth / 1e9:.1f} GB/s")
    recorder = Recorder(run, len(cases), args.json, earlier)
    for case in cases:
        try:
            result = _measure(case)
        except (onednn.OneDnnError, reference.WrongResult, MemoryError) as error:
            result = Result.failure(_LIBRARY, case, error)
        recorder.add(result)


def _restart_in_environment() -> None:
    """The library's search path and thread count are read when a process starts."""
    if _RESTARTED not in os.environ:
        added = {_RESTARTED: "1", "OMP_NUM_THREADS": str(cpu.threads())}
        environment = {**os.environ, **onednn.process_environment(), **added}
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)


def _copy_bandwidth() -> float:
    desc = MemoryDesc((method.COPY_BYTES["cpu"] // 4,), "f32")
    copy = onednn.reorder(desc, desc).bind(src=_random("src", desc.shape, desc.dtype))
    return 2 * desc.nbytes / method.median_seconds(lambda: method.host_sample(copy), 1)


def _measure(case: Case) -> Result:
    dtype = MemoryDesc((), case.dtype).dtype
    inputs = {name: _random(name, shape, dtype) for name, shape in case.tensor_inputs.items()}
    inputs |= {name: reference.channel_values(name, case.shape[1]) for name in case.channel_inputs}
    rotation = method.rotation(case.footprint, "cpu")
    sets = [_bind(case, inputs) for _ in range(rotation.sets)]

    def fetch(name: str, images: Sequence[int], channels: Sequence[int]) -> reference.Array:
        array = inputs[name] if name in inputs else sets[0].output(name)
        sample = array[channels] if array.ndim == 1 else array[np.ix_(images, channels)]
        return sample.astype(np.float64)

    def batch() -> None:
        for index in range(rotation.calls):
            sets[index % rotation.sets].run()

    sets[0].run()
    reference.check(reference.expect(case, fetch)[:1], fetch)
    seconds = method.median_seconds(lambda: method.host_sample(batch), rotation.calls)
    implementation = " + ".join(call.primitive.implementation for call in sets[0].calls)
    return Result.of(_LIBRARY, case, seconds=seconds, implementation=implementation)


@functools.cache
def _period(name: str) -> npt.NDArray[np.float64]:
    return np.random.default_rng(zlib.crc32(name.encode())).normal(reference.MEAN, size=_PERIOD)


def _random(name: str, shape: Shape, dtype: np.dtype[Any]) -> npt.NDArray[Any]:
    array = np.resize(_period(name).astype(dtype), shape)
    array.flat[-1] = reference.PEAK
    return array


def _bind(case: Case, inputs: Arrays) -> _Work:
    src = MemoryDesc(case.shape, case.dtype, case.src_layout)
    dst = MemoryDesc(case.dst_shape, case.dst_dtype, case.dst_layout)
    match operation := case.operation:
        case LRN(size=size, alpha=alpha, beta=beta, k=k):
            training = case.is_backward
            forward = onednn.lrn_forward(
                src, local_size=size, alpha=alpha, beta=beta, k=k, training=training
            )
            backward = onednn.lrn_backward
        case BatchNorm(mode=mode, eps=eps):
            forward = onednn.batch_norm_forward(
                src,
                eps=eps,
                training=mode != "inference",
                use_global_stats=mode == "inference",
                use_scale=True,
                use_shift=True,
            )
            backward = onednn.batch_norm_backward
        case Pooling():
            forward = onednn.pooling_forward(
                src,
                dst,
                operation.algorithm,
                kernel=operation.kernel,
                strides=operation.stride,
                padding=operation.padding,
                training=operation.mode != "forward",
            )
            backward = onednn.pooling_backward
        case Reduction():
            forward = onednn.reduction(src, dst, operation.algorithm)
        case Sum(count=count):
            return _Work([onednn.weighted_sum([src] * count, dst).bind(srcs=inputs.values())])
        case _:
            forward = onednn.reorder(src, dst)

    call = _bind_known(forward, inputs)
    if case.is_backward:
        return _Work([_bind_known(backward(forward), {**inputs, **call()})])
    if "addend" in inputs:
        # Nothing fuses these on a CPU; the least work is an addition in place that ends in a ReLU.
        add = onednn.binary(src, src, src, "add", post_ops=[post_ops.Eltwise("relu")])
        return _Work([call, add.bind(src0=call["dst"], src1=inputs["addend"], dst=call["dst"])])
    return _Work([call])


def _bind_known(primitive: onednn.Primitive, values: dict[str, Any]) -> onednn.Call:
    return primitive.bind(**{name: values[name] for name in primitive.arguments if name in values})


if __name__ == "__main__":
    main()
