"""What the tracer of `dnnl-lz profile PROGRAM` adds to a call.

    python -m benchmarks.tracer

It builds tracer_calls.c, which needs Level Zero's headers and loader, and runs it with and without
the tracer in turns. A figure is the calling thread's CPU time in the quickest round.
"""

import os
import subprocess
import tempfile
from pathlib import Path

import dnnl_lz as lz
from dnnl_lz.bench.report import align
from dnnl_lz.profiler._traced import TracingProfiler

TURNS = 3
ROOM_FOR_ALL = 4_000_000


def microseconds(program, variables):
    environment = {"ZE_ENABLE_ALT_DRIVERS": str(lz.ze.portable_driver_path()), **os.environ}
    output = subprocess.check_output([program], env=environment | variables, text=True)
    pairs = (line.split(": ") for line in output.splitlines())
    return {name: float(nanoseconds) / 1e3 for name, nanoseconds in pairs}


def main():
    plain, traced = [], []
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(__file__).with_name("tracer_calls.c"), Path(folder, "calls")
        subprocess.run(["cc", "-O2", source, "-lze_loader", "-o", program], check=True)
        for _ in range(TURNS):
            with TracingProfiler(max_records=ROOM_FOR_ALL) as profile:
                variables = profile.environment
                traced.append(microseconds(program, variables))
            # The same OpenCL runtime, but no tracer.
            runtime = variables.get("DNNL_LZ_TRACE_OPENCL_RUNTIME")
            plain.append(
                microseconds(program, {"DNNL_LZ_OPENCL_RUNTIME": runtime} if runtime else {})
            )
    assert not any(profile.dropped), profile.dropped
    rows = [["Call", "Plain, us", "Traced, us", "Added, us"]]
    for name in plain[0]:
        off, on = (min(turn[name] for turn in turns) for turns in (plain, traced))
        rows.append([name, f"{off:.2f}", f"{on:.2f}", f"{on - off:.2f}"])
    print(*align(rows, range(1)), sep="\n")


if __name__ == "__main__":
    main()
