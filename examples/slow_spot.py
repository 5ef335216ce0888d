"""A residual block, with a slow spot for the profiler to find: see docs/profiling.md.

dnnl-lz profile -o report.html examples/slow_spot.py [--fixed]
"""

import argparse

import numpy as np

import dnnl_lz as lz

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--fixed", action="store_true", help="give both branches the same layout")
fixed = parser.parse_args().fixed

engine = lz.Engine()
random = np.random.default_rng(0)
values = random.standard_normal((16, 256, 56, 56), np.float32)
images = engine.from_numpy(values, layout="nhwc")
shortcut = engine.from_numpy(values, layout="nhwc" if fixed else None)

convolutions, desc, relu = [], images.desc, lz.post_ops.Eltwise("relu")
for channels, side, post_ops in ((32, 1, [relu]), (32, 3, [relu]), (256, 1, [])):
    shape = channels, desc.shape[1], side, side
    weights = engine.from_numpy(random.standard_normal(shape, np.float32))
    convolve = lz.ConvolutionForward(
        engine, desc, weights.desc, padding=side // 2, post_ops=post_ops, packed=True
    )
    convolutions.append((convolve, convolve.pack(weights)))
    desc = convolve.outputs["dst"]
add = lz.Sum(engine, [desc, shortcut.desc])
pool = lz.PoolingForward(engine, desc, "max", kernel=3, strides=2, padding=1)

for _ in range(10):
    with lz.profiler.named_range("block"):
        branch = images
        for convolve, weights in convolutions:
            branch = convolve(src=branch, weights=weights).dst
        pool(src=add(srcs=[branch, shortcut]).dst)
        engine.synchronize()
