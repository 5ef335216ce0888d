"""Resident memory over many create, run and destroy cycles, on one thread and on several.

Each cycle copies a tensor in, builds a primitive, records, runs and destroys a list, makes a
one-shot call, and checks the result. It takes several minutes, and exits with status 1 if memory
grows after the first step.
"""

import argparse
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import dnnl_lz as lz

STEPS = 5
# A leak of a hundred bytes a cycle is past this in the default run.
ALLOWED_GROWTH_MIB = 4


def resident_mib() -> float:
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def run_cycles(engine: lz.Engine, count: int) -> None:
    for cycle in range(count):
        with engine.from_numpy(np.full(256, cycle, np.float32)) as src:
            primitive = lz.Sum(engine, [src.desc] * 2)
            dst = primitive(srcs=[src, src]).dst
            with engine.record() as commands:
                primitive.append(commands, srcs=[dst, src], dst=dst)
            engine.execute(commands)
            commands.destroy()
        if not (dst.numpy() == 3 * cycle).all():
            sys.exit(f"cycle {cycle} gave a wrong result")


def measure(engine: lz.Engine, cycles: int, threads: int) -> list[float]:
    """Resident MiB after each of STEPS equal shares of the cycles."""
    sizes = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(STEPS):
            share = cycles // (STEPS * threads)
            for work in [pool.submit(run_cycles, engine, share) for _ in range(threads)]:
                work.result()
            sizes.append(resident_mib())
    return sizes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cycles", type=int, default=100_000)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 8])
    args = parser.parse_args()
    engine, growths = lz.Engine(), []
    print(f"{engine.device.name}: resident MiB after each {args.cycles // STEPS} cycles")
    for threads in args.threads:
        sizes = measure(engine, args.cycles, threads)
        print(f"{threads} thread(s): " + "  ".join(f"{size:.1f}" for size in sizes), flush=True)
        growths.append(sizes[-1] - sizes[0])
    return int(max(growths) > ALLOWED_GROWTH_MIB)


if __name__ == "__main__":
    sys.exit(main())
