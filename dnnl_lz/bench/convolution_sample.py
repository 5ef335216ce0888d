"""A few elements of a convolution's result, worked out from only the elements that they sum.

A convolution relates an image [N, C, ...], weights [O, C/groups, ...] and features [N, O, ...].
Every pass of it, and of a deconvolution, gives one of the three from the other two.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import numpy.typing as npt

from .operation import Shape
from .sampling import Array, Fetch, Sample, ends, spread

IMAGE, WEIGHTS, FEATURES = ROLES = ("image", "weights", "features")

_AXES = {IMAGE: "nc", WEIGHTS: "oc", FEATURES: "no"}
_SAMPLED_CHANNELS, _SAMPLED_POSITIONS = 4, 4

# For each term along one spatial axis, its position in each role.
_Terms = dict[str, npt.NDArray[np.intp]]


@dataclass(frozen=True)
class Relation:
    """The `shapes` of the three roles, and the window, which is the same on every axis."""

    shapes: Mapping[str, Shape]
    stride: int
    padding: int
    dilation: int
    groups: int

    def sampled(self, role: str, group: int, inputs: Fetch) -> tuple[Sample, Array]:
        """A sample of `role` within `group`, and its values. `inputs` takes the other roles."""
        lines = self._lines(role, group)
        # A weight sums whole images, so few of them are taken.
        count = 2 if role == WEIGHTS else _SAMPLED_POSITIONS
        wanted = [spread(extent, count) for extent in self.shapes[role][2:]]
        terms = [self._terms(axis, role, chosen) for axis, chosen in enumerate(wanted, start=2)]
        places = {other: [np.unique(axis[other]).tolist() for axis in terms] for other in ROLES}
        places[role] = list(wanted)
        sample = (*lines[role], *wanted)
        result = np.zeros([len(chosen) for chosen in sample])
        if not all(len(axis[role]) for axis in terms):
            return sample, result
        factors = [other for other in ROLES if other != role]
        values = {other: inputs(other, *lines[other], *places[other]) for other in factors}
        first, second = (_AXES[other] for other in factors)
        for at in np.ndindex(result.shape[2:]):
            parts = []
            for other in factors:
                index = [
                    np.searchsorted(known, axis[other][axis[role] == chosen[n]])
                    for known, axis, chosen, n in zip(places[other], terms, wanted, at, strict=True)
                ]
                part = values[other]
                for number, positions in enumerate(index, start=2):
                    part = part.take(positions, number)
                parts.append(part.reshape(*part.shape[:2], -1))
            sums = np.einsum(f"{first}t,{second}t->{_AXES[role]}", *parts)
            np.moveaxis(result, (0, 1), (-2, -1))[at] = sums
        return sample, result

    def _lines(self, role: str, group: int) -> dict[str, tuple[Sequence[int], Sequence[int]]]:
        """The positions on each role's first two axes: a few if `role` has that axis, else all."""
        outputs, inputs = self.shapes[WEIGHTS][0] // self.groups, self.shapes[WEIGHTS][1]
        batch, count = self.shapes[IMAGE][0], 2 if role == WEIGHTS else _SAMPLED_CHANNELS
        n = ends(batch) if "n" in _AXES[role] else range(batch)
        c = spread(inputs, count) if "c" in _AXES[role] else range(inputs)
        o = spread(outputs, count) if "o" in _AXES[role] else range(outputs)
        o = [group * outputs + at for at in o]
        return {IMAGE: (n, [group * inputs + at for at in c]), WEIGHTS: (o, c), FEATURES: (n, o)}

    def _terms(self, axis: int, role: str, wanted: Sequence[int]) -> _Terms:
        taps, windows = np.indices([self.shapes[r][axis] for r in (WEIGHTS, FEATURES)])
        image = windows * self.stride - self.padding + taps * self.dilation
        terms = {IMAGE: image, WEIGHTS: taps, FEATURES: windows}
        kept = (image >= 0) & (image < self.shapes[IMAGE][axis]) & np.isin(terms[role], wanted)
        return {other: positions[kept] for other, positions in terms.items()}
