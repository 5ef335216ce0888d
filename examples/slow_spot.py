"""The end of a residual block, with a slow spot for the profiler to find: see docs/profiling.md.

dnnl-lz profile -o report.html examples/slow_spot.py [--fixed]
"""

import argparse

import numpy as np

import dnnl_lz as lz

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--fixed", action="store_true", help="give both branches the same layout")
fixed = parser.parse_args().fixed

engine = lz.Engine()
values = np.random.default_rng(0).standard_normal((2, 32, 256, 56, 56), np.float32)
branch = engine.from_numpy(values[0], layout="nhwc")
shortcut = engine.from_numpy(values[1], layout="nhwc" if fixed else None)

normalize = lz.BatchNormForward(engine, branch.desc)
add = lz.Sum(engine, [branch.desc, shortcut.desc])
pool = lz.PoolingForward(engine, branch.desc, "max", kernel=3, strides=2, padding=1)

for _ in range(10):
    with lz.profiler.named_range("block"):
        total = add(srcs=[normalize(src=branch).dst, shortcut]).dst
        pool(src=total)
        engine.synchronize()
