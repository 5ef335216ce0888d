"""How every library is timed: dnnl_lz, and its peers in benchmarks/.

Cache state. A case gets as many separate sets of inputs and outputs as fill ROTATION_BYTES,
several times any last-level cache that we have measured on, and calls take the sets in turn. So
no call finds its tensors in the cache, however small they are, and each pays for writing back
the one before, as a layer of a real network does. A call may still hit what it has itself read.
A case so slow that its batch would pass _LONGEST_BATCH_SECONDS gets fewer calls, and perhaps fewer
sets: memory is not what it waits for.

Time. One sample is a batch of calls, back to back, divided by their number; the result is the
median of SAMPLES samples after a warm-up. On a GPU the batch is recorded beforehand (a command
list here, a CUDA graph for PyTorch) and queued behind other work, and two device timestamps
enclose it. So every kernel of a call counts, as do the device's own gaps between kernels, and the
host's launch time counts against nobody. On a CPU the host's clock encloses the batch; a call
takes a thousand times as long as Python needs to make it.
"""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

ROTATION_BYTES = 256 << 20
SAMPLES = 7
# The size of the source of the large copy that gives the roofline.
COPY_BYTES = {"cpu": 512 << 20, "gpu": 1 << 30}

# A GPU's batch lasts about a millisecond, which makes a timestamp's microseconds negligible.
_BATCH_BYTES = {"cpu": ROTATION_BYTES, "gpu": 4 << 30}
# Only cases far smaller than the listed ones reach these limits.
_MAX_SETS = 64
_MAX_CALLS = 256
# A batch that takes this long varies little, and gets fewer samples.
_SLOW_SECONDS = 0.5
_SLOW_SAMPLES = 3
_LONGEST_BATCH_SECONDS = {"cpu": 1.5, "gpu": 0.03}


@dataclass(frozen=True)
class Rotation:
    """A batch makes `calls` calls, of which call i uses set ``i % sets``."""

    sets: int
    calls: int


def rotation(footprint: int, device_type: str) -> Rotation:
    """The rotation for a call that touches `footprint` bytes."""
    sets = min(-(-ROTATION_BYTES // footprint), _MAX_SETS)
    rounds = -(-_BATCH_BYTES[device_type] // (footprint * sets))
    return Rotation(sets, sets * min(rounds, _MAX_CALLS // sets))


def rotation_for(call: Callable[[], object], footprint: int, device_type: str) -> Rotation:
    """`rotation`, cut short if `call`, which waits for its work, is very slow."""
    whole = rotation(footprint, device_type)
    if whole.calls == 1:
        return whole
    seconds, longest = host_sample(call), _LONGEST_BATCH_SECONDS[device_type]
    if longest < seconds * whole.calls and (seconds < longest or device_type != "cpu"):
        # A first call may have been slow only for being the first.
        seconds = min(seconds, host_sample(call))
    if seconds * whole.calls <= longest:
        return whole
    calls = max(int(longest / seconds), 1)
    return Rotation(min(whole.sets, calls), calls)


def host_sample(batch: Callable[[], object]) -> float:
    """The seconds that `batch`, which waits for its work, takes on the host's clock."""
    start = time.perf_counter()
    batch()
    return time.perf_counter() - start


def median_seconds(sample: Callable[[], float], calls: int) -> float:
    """The time of one call, where `sample` times a batch of `calls`."""
    count = SAMPLES if sample() < _SLOW_SECONDS else _SLOW_SAMPLES
    return statistics.median(sample() for _ in range(count)) / calls
