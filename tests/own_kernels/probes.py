"""One kernel that evaluates many expressions, and the comparison of two runs of it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

# Two whole warps and a short one, on two axes.
GROUP_SIZE = 10, 7
TYPES = {
    **{"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2"},
    **{"int": "i4", "uint": "u4", "long": "i8", "ulong": "u8"},
    **{"half": "f2", "float": "f4", "double": "f8"},
}
_POISON = 0x7E57_7E57_7E57_7E57
_KERNEL = """
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#pragma OPENCL EXTENSION cl_khr_int64_extended_atomics : enable
typedef {type} T;
constant T table[32] = {{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19}};
kernel void run(global void *out, global void *values) {{
    local T shared[{group} * 16] __attribute__((aligned(128)));
    uint item = get_local_id(1) * get_local_size(0) + get_local_id(0);
    uint i = get_group_id(0) * {group} + item;
    global T *in = values, *spare = in + {items} * {stride} * 3;
    global {vector} *vectors = values;
    {vector} x = vectors[i], y = vectors[{items} + i], z = vectors[{items} * 2 + i];
    int{n} k = (int{n})(i % 19) - 9;
    {body}
}}
"""


@dataclass(frozen=True)
class Case:
    """An expression of x, y and z, of the probe's type, and of the small integer k.

    Without `ulps` it gives integers. `reference` is what the CPU evaluates in its place, and
    `lanes` is its width if that is not the probe's. `floor` is the least magnitude that an ulp is
    taken of, and `where` tells from x, y and z which results are defined.
    """

    code: str
    ulps: float | None = None
    reference: str | None = None
    lanes: int | None = None
    floor: float | Callable = 0.0
    where: Callable | None = None


class Probe:
    """`cases` on vectors of `lanes` values of the OpenCL type `name`."""

    def __init__(self, name, lanes, cases, groups=16, moderate=False):
        self.name, self.lanes, self.cases, self.groups = name, lanes, cases, groups
        self.dtype, self.items = np.dtype(TYPES[name]), groups * GROUP_SIZE[0] * GROUP_SIZE[1]
        self._stride, self._moderate = 4 if lanes == 3 else lanes, moderate

    def source(self, for_reference=False):
        body, row, n = [], 0, self.lanes if self.lanes > 1 else ""
        for case in self.cases:
            code = (for_reference and case.reference) or case.code
            kind, lanes = "long" if case.ulps is None else "double", case.lanes or self.lanes
            body.append(f"{{ __auto_type r = {code.replace('#', str(n))};")
            for lane in range(lanes):
                value = f"r.s{lane:x}" if lanes > 1 else "r"
                body.append(f"((global {kind} *)out)[{(row + lane) * self.items} + i] = {value};")
            body.append("}")
            row += lanes
        sizes = {"items": self.items, "group": self.items // self.groups, "stride": self._stride}
        vector = f"{self.name}{n}"
        return _KERNEL.format(type=self.name, vector=vector, n=n, body="\n".join(body), **sizes)

    def arrays(self):
        """The poisoned output, and x, y, z and room to spare."""
        rows = sum(case.lanes or self.lanes for case in self.cases)
        shape, rng = (4, self.items, self._stride), np.random.default_rng(0)
        if self._moderate:
            values = rng.integers(0 if self.dtype.kind == "u" else -9, 10, shape)
        else:
            values = (_reals if self.dtype.kind == "f" else _integers)(self.dtype, shape, rng)
        with np.errstate(over="ignore"):
            return _aligned(np.full((rows, self.items), _POISON)), _aligned(
                values.astype(self.dtype)
            )

    def failures(self, got, wanted):
        """A line for each case in which the outputs differ by more than it allows."""
        inputs, lines, row = self.arrays()[1][:3].transpose(0, 2, 1)[:, : self.lanes], [], 0
        for case in self.cases:
            rows = slice(row, row := row + (case.lanes or self.lanes))
            a, b = got[rows], wanted[rows]
            unwritten = (a == _POISON) | (b == _POISON)
            with np.errstate(all="ignore"):
                given = inputs.astype(float)
                if case.ulps is None:
                    wrong = a != b
                else:
                    a, b = a.view(float), b.view(float)
                    floor = case.floor(*given) if callable(case.floor) else case.floor
                    wrong = ~_is_near(a, b, self.dtype, case.ulps, floor)
                wrong = unwritten | (wrong & case.where(*given) if case.where else wrong)
            if wrong.any():
                lane, item = np.argwhere(wrong)[0]
                lines.append(
                    f"{case.code}: {wrong.sum()} wrong; {a[lane, item]!r} for {b[lane, item]!r} at "
                    f"item {item}, with {inputs[:, min(lane, self.lanes - 1), item].tolist()}"
                )
        return lines


def _is_near(got, wanted, dtype, ulps, floor):
    same = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
    if not ulps:
        return same
    info = np.finfo(dtype)
    scale = np.maximum(np.maximum(np.abs(wanted), floor), float(info.tiny))
    ulp = np.ldexp(1.0, np.frexp(scale)[1] - 1 - info.nmant)
    near = np.isfinite(wanted) & (np.abs(got - wanted) <= ulps * ulp)
    # OpenCL lets a float's subnormal results be 0.
    flushed = (dtype == np.float32) & (got == 0) & (np.abs(wanted) - ulps * ulp < info.tiny)
    return same | near | flushed | (got == wanted.astype(dtype))


def _reals(dtype, shape, rng):
    info = np.finfo(dtype)
    edges = [0, 0.5, 1, 1.5, 2, 3, 127, 128, 255.5, 32768, 2**31, 2**32, 2.0**63, 2.0**64]
    edges += [float(info.tiny), float(info.max), np.inf, np.nan]
    kinds = [
        rng.choice(edges, shape),
        rng.uniform(0, 1, shape),
        rng.uniform(0, 4, shape),
        rng.uniform(0, 100, shape),
        1 + rng.uniform(-1, 1, shape) ** 5 / 2,
        rng.integers(0, 600, shape) / 2,
        2 ** rng.uniform(max(info.minexp, -30), min(info.maxexp, 66), shape),
        2 ** rng.uniform(info.minexp, info.maxexp - 1, shape),
    ]
    return np.choose(rng.integers(0, len(kinds), shape), kinds) * rng.choice([-1, 1], shape)


def _integers(dtype, shape, rng):
    info = np.iinfo(dtype)
    edges = np.array([0, 1, info.min, info.min + 1, info.max, info.max - 1], dtype)
    anything = rng.integers(info.min, info.max, shape, dtype, endpoint=True)
    kinds = [
        rng.choice(edges, shape),
        anything,
        anything >> rng.integers(0, info.bits, shape, dtype),
    ]
    return np.choose(rng.integers(0, len(kinds), shape), kinds)


def _aligned(array):
    """A copy on a multiple of 128 bytes, as the widest vectors need."""
    room = np.empty(array.nbytes + 128, np.uint8)
    copy = room[-room.ctypes.data % 128 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
