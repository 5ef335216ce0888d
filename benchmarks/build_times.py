"""How long a device's compiler takes over each kernel of the `networks` suite, with no cache.

For Intel's: python -m tools.intel.simulator dg2 benchmarks/build_times.py
"""

import argparse
import os
import statistics
import time
from collections import defaultdict

import dnnl_lz as lz
from dnnl_lz.bench import cases, workload


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", help="of the cases, as for dnnl-lz bench")
    patterns = parser.parse_args().patterns
    os.environ.update(DNNL_LZ_CACHE_LIMIT="0", NEO_CACHE_PERSISTENT="0")
    engine = lz.Engine()
    # The first build also starts the compiler.
    lz.EltwiseForward(engine, lz.MemoryDesc((64,), "f32"), "abs")
    launches = {
        (launch.kernel, frozenset(launch.constants.items())): launch
        for case in cases.select(engine.target.schedule, suite="networks", patterns=patterns)
        for launch in workload.build(engine.target, case)[1].plan.launches
    }
    seconds = defaultdict(list)
    for launch in launches.values():
        started = time.process_time()
        engine._modules.shipped(launch, engine.target)
        seconds[launch.kernel].append(time.process_time() - started)
    print(f"{engine.device.name}: seconds of the processor\n{'':26}builds median   most")
    for kernel, times in sorted(seconds.items()):
        print(f"{kernel:26}{len(times):6}{statistics.median(times):7.2f}{max(times):7.2f}")


if __name__ == "__main__":
    main()
