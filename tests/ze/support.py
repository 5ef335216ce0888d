"""What the tests of the binding, the engine and the runner share."""

import contextlib
import ctypes
import gc
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

import dnnl_lz as lz
from dnnl_lz import ze
from dnnl_lz.ze import _core, _timeline

# Rebuild the binaries with `dnnl-lz compile tests/ze/kernels/sample.cl`.
SAMPLE = Path(__file__).parent / "kernels" / "sample.cl"
SPIRV = SAMPLE.with_suffix(".spv").read_bytes()
# The sample as another compiler would have written it, without our checksum.
FOREIGN = SPIRV.replace(b"dnnl_lz checksum", b"another compiler")
PTX = SAMPLE.with_suffix(".ptx").read_bytes()

DEVICE_LOST = 0x70000001
OUT_OF_DEVICE_MEMORY = 0x70000003
UNKNOWN_ERROR = 0x7FFFFFFE

_Before = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_uint32)
_After = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_uint32, ctypes.c_uint64, ctypes.c_int)


class _Hook(ctypes.Structure):
    _fields_ = (("before", _Before), ("after", _After))


class Rig:
    """A context with a queue and the sample module. It uses regular lists only."""

    def __init__(self, device):
        self.device = device
        self.context = ze.Context(device.driver)
        self.queue = ze.CommandQueue(self.context, device)
        self.module = ze.Module.from_file(self.context, device, SAMPLE)
        # A queue keeps the fence of its first run for later ones, which would look like a leak.
        self.run(self.commands())

    def commands(self, **options):
        return ze.CommandList(self.context, self.device, **options)

    def event(self, **options):
        return ze.EventPool(self.context, 1, **options).event()

    def host(self, values):
        """A host buffer that holds `values`, and an array over it."""
        buffer = self.context.alloc_host(values.nbytes)
        array = np.frombuffer(buffer, values.dtype).reshape(values.shape)
        array[...] = values
        return buffer, array

    def run(self, commands):
        commands.close()
        self.queue.execute(commands)
        assert self.queue.synchronize()

    def launch(self, name, *args, groups=1, group_size=1, module=None):
        commands = self.commands()
        commands.append_launch((module or self.module).kernel(name), groups, group_size, args)
        self.run(commands)


def live_handles():
    """The number of native objects of each kind, once all work has ended."""
    gc.collect()
    _timeline.finish_all()
    return _core.live_handles()


@contextlib.contextmanager
def no_leaks():
    before = live_handles()
    yield
    _timeline.finish_all()
    assert _core.live_handles() == before or live_handles() == before, (before, live_handles())


@contextlib.contextmanager
def call_hook(before=lambda name: 0, after=lambda name, result: result):
    """Intercept driver calls. A result from `before` other than 0 is given in place of the call."""
    names = _core.FUNCTION_NAMES
    hook = _Hook(
        _Before(lambda function: before(names[function])),
        _After(lambda function, start, result: after(names[function], result)),
    )
    _core.set_call_hook(ctypes.addressof(hook))
    try:
        yield
    finally:
        _core.set_call_hook(0)


def failing(*names, result=UNKNOWN_ERROR):
    """Make every call of the named functions fail."""
    return call_hook(lambda name: result if name in names else 0)


@contextlib.contextmanager
def driver_calls():
    """The names of the driver calls that the block makes."""
    calls = []
    with call_hook(lambda name: calls.append(name) or 0):
        yield calls


@contextlib.contextmanager
def held_back(engine):
    """Keep the engine's recorded work from starting until the block ends."""
    gate = ze.EventPool(engine.context, 1).event()
    with engine.record() as commands:
        commands.append_barrier(wait=gate)
    engine.execute(commands)
    try:
        yield gate
    finally:
        if not gate.is_signaled:
            gate.signal()


def churned(value, steps):
    """What the kernel `churn` computes."""
    for _ in range(steps):
        value = ((value ^ (value >> 7)) * 1664525 + 1013904223) % 2**32
    return value


def build_mock_drivers(folder):
    """The library of mock_drivers.c."""
    from tests.driver import programs  # It imports pytest, which would slow run_python's scripts.

    source = Path(__file__).with_name("mock_drivers.c")
    return programs.build(folder / "libmock.so", source, "-shared", "-fPIC")


def run_python(script, **environment):
    """Run `script` in a new interpreter that has np, lz, ze and this module's names."""
    prelude = "from tests.ze.support import *\n"
    roots = [str(Path(lz.__file__).parents[1]), str(Path(__file__).parents[2])]
    return subprocess.run(
        [sys.executable, "-X", "faulthandler", "-c", prelude + textwrap.dedent(script)],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(roots), **environment},
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
