"""A primitive on the sample kernel `affine`, to test the runner apart from the real ones."""

import struct
import time
from functools import partial
from unittest import mock

import numpy as np

from dnnl_lz._kernels import module_cache
from dnnl_lz._kernels.plan import Argument, Launch, Plan, Scratch, Table
from dnnl_lz._runtime.runner import Runner
from dnnl_lz.primitives.base import target_of
from dnnl_lz.ze import _source
from tests.ze.support import SAMPLE


def _sample_source(device, *which):
    return _source.examine(device, _source.code_for(device, SAMPLE))


class Affine(Runner):
    """dst = 2 * (2 * srcs[0] + srcs[1]) + table, in two launches that meet in scratch memory."""

    def __init__(self, engine, desc, table=None, accumulated=()):
        self.planned = []
        planner = partial(_plan, target_of(engine), desc.size, table, self.planned)
        inputs = {"srcs": (desc, desc)}
        super().__init__(planner, inputs, {"dst": desc}, {("dst", "srcs")}, accumulated)
        self._build(engine, time.monotonic_ns())


def _plan(target, count, table, planned, *, aligned):
    def launch(*pointers):
        args = (*pointers, struct.pack("I", count))
        # The module does not declare constant 99, and 10 is left out.
        return Launch("affine", {3: 2, 99: 1}, (-(-count // 32), 1, 1), (32, 1, 1), args, 0)

    planned.append(aligned)
    first = launch(Scratch(64), Argument("srcs", 0), Argument("srcs", 1))
    second = launch(Argument("dst"), Scratch(64), None if table is None else Table(table.tobytes()))
    return Plan(target, f"affine:{aligned}", (first, second), 64 + 4 * count)


def sample_kernels():
    """Serve the sample module in place of every shipped one."""
    return mock.patch.object(module_cache, "_shipped_source", _sample_source)


def affine(first, second, table=0):
    """What Affine computes. It is exact on the small integers of `random_values`."""
    return 2 * (2 * first.astype(np.float64) + second) + table


def random_values(*shape, seed=0):
    return np.random.default_rng(seed).integers(-99, 99, shape).astype(np.float32)
