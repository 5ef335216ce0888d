"""Times commands on an engine, in the way that `method` describes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from .. import ze
from ..engine import Engine
from ..memory_desc import MemoryDesc
from ..primitives import MatMul, Reorder
from . import method
from .tensors import RandomTensors

Append = Callable[[ze.CommandList], object]

# Of the product that gives the roof of arithmetic. All but a small CPU take twice these.
_PRODUCT_SIDES = {"cpu": 1024, "gpu": 2048}
_FEW_CORES = 8
_PRODUCT_SAMPLES = 16


def device_type(engine: Engine) -> str:
    """Whatever is no CPU is timed as a GPU."""
    return "cpu" if engine.device.type == "cpu" else "gpu"


def copy_bandwidth(engine: Engine) -> float:
    """Bytes read plus written a second, by the faster of the driver's copy and a copying kernel."""
    return copy_sampler(engine)()


def copy_sampler(engine: Engine) -> Callable[[], float]:
    """A function that measures `copy_bandwidth`, on tensors that it keeps."""
    nbytes = min(method.COPY_BYTES[device_type(engine)], engine.device.properties.max_allocation)
    desc = MemoryDesc((nbytes // 4,), "f32")
    src, dst = RandomTensors(engine).make("src", desc), engine.empty(desc)
    copies: list[Append] = [
        lambda commands: commands.append_copy(dst, src),
        functools.partial(Reorder(engine, desc, desc).append, src=src, dst=dst),
    ]
    calls = method.rotation(2 * nbytes, device_type(engine)).calls
    return lambda: 2 * nbytes / min(seconds(engine, [copy], calls) for copy in copies)


def product_rate(engine: Engine, arithmetic: str) -> float:
    """Operations a second of a large square MatMul, in the type `arithmetic` or in "tf32"."""
    is_large = device_type(engine) == "gpu" or engine.target.compute_units > _FEW_CORES
    side = _PRODUCT_SIDES[device_type(engine)] * (1 + is_large)
    desc = MemoryDesc((side, side), "f32" if arithmetic == "tf32" else arithmetic)
    math = "tf32" if arithmetic == "tf32" else None
    product, tensors = MatMul(engine, desc, desc, math=math, packed=True), RandomTensors(engine)
    append = functools.partial(
        product.append,
        src=tensors.make("src", desc),
        weights=product.pack(tensors.make("weights", desc, centred=True)),
        dst=engine.empty(product.outputs["dst"]),
    )
    # Whatever else runs on the device can only lower a sample, and this is to be a roof.
    sample = _sampler(engine, append)
    return product._flops / min(sample() for _ in range(_PRODUCT_SAMPLES))


def seconds(engine: Engine, sets: Sequence[Append], calls: int) -> float:
    """The time of one call, in a batch of `calls` that take `sets` in turn."""

    def append_batch(commands: ze.CommandList) -> None:
        for index in range(calls):
            sets[index % len(sets)](commands)

    return method.median_seconds(_sampler(engine, append_batch), calls)


def _sampler(engine: Engine, append_batch: Append) -> Callable[[], float]:
    sampler = _host_sampler if device_type(engine) == "cpu" else device_sampler
    return sampler(engine, append_batch)


def _host_sampler(engine: Engine, append_batch: Append) -> Callable[[], float]:
    with engine.record() as commands:
        append_batch(commands)

    def batch() -> None:
        engine.execute(commands)
        engine.synchronize()

    return lambda: method.host_sample(batch)


def device_sampler(engine: Engine, append_batch: Append) -> Callable[[], float]:
    """A function that runs the batch and returns its seconds on the device's clock."""
    events = ze.EventPool(engine.context, 2, timestamps=True)
    start, end = events.event(), events.event()
    with engine.record() as commands:
        # While the device works through this first batch, the host gets ahead of it.
        append_batch(commands)
        commands.append_barrier(signal=start)
        append_batch(commands)
        commands.append_barrier(signal=end)

    def sample() -> float:
        engine.execute(commands)
        engine.synchronize()
        nanoseconds = end.timestamps().ns_since(start.timestamps())
        start.reset()
        end.reset()
        return nanoseconds / 1e9

    return sample
