"""A primitive on the sample kernel `affine`, to test the runner apart from the real ones."""

import struct
from unittest import mock

import numpy as np

from dnnl_lz._kernels import module_cache
from dnnl_lz._kernels.plan import Argument, Launch, Plan, Scratch, Table
from dnnl_lz._runtime.runner import Runner
from dnnl_lz.ze import _source
from tests.ze.support import SAMPLE


def _sample_source(device, stem):
    return _source.examine(device, _source.code_for(device, SAMPLE))


class Affine(Runner):
    """dst = 2 * (2 * srcs[0] + srcs[1]) + table, in two launches that meet in scratch memory."""

    def __init__(self, engine, desc, table=None, accumulated=()):
        self.count, self.table = desc.size, table
        self.planned = []
        super().__init__(
            engine, {"srcs": (desc, desc)}, {"dst": desc}, {("dst", "srcs")}, accumulated
        )

    def _plan(self, aligned):
        self.planned.append(aligned)
        table = None if self.table is None else Table(self.table.tobytes())
        first = self._launch(Scratch(64), Argument("srcs", 0), Argument("srcs", 1))
        second = self._launch(Argument("dst"), Scratch(64), table)
        return Plan(f"affine:{aligned}", (first, second), 64 + 4 * self.count)

    def _launch(self, *pointers):
        args = (*pointers, struct.pack("I", self.count))
        # The module does not declare constant 99, and 10 is left out.
        return Launch("affine", {3: 2, 99: 1}, (-(-self.count // 32), 1, 1), (32, 1, 1), args, 0)


def sample_kernels():
    """Serve the sample module in place of every shipped one."""
    return mock.patch.object(module_cache, "_shipped_source", _sample_source)


def affine(first, second, table=0):
    """What Affine computes. It is exact on the small integers of `random_values`."""
    return 2 * (2 * first.astype(np.float64) + second) + table


def random_values(*shape, seed=0):
    return np.random.default_rng(seed).integers(-99, 99, shape).astype(np.float32)
