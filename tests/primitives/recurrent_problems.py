"""Random recurrent networks, and a way to choose how their steps are launched."""

import contextlib

import pytest
from hypothesis import strategies as st

from dnnl_lz._check.networks import network
from dnnl_lz._planning.recurrent import steps
from dnnl_lz._planning.recurrent.division import METHODS
from dnnl_lz._planning.recurrent.network import CELLS, DIRECTIONS
from dnnl_lz.memory_desc import MemoryDesc

from .strategies import FLOATS, descs, one_of

__all__ = ["CELLS", "DIRECTIONS", "METHODS", "networks", "only", "strided_networks"]

_STRIDED = ("plain", "permuted", "permuted", "gaps", "broadcast")


@contextlib.contextmanager
def only(suits):
    """Meanwhile, planners consider only a method, or the divisions that a function accepts."""
    accepts = suits if callable(suits) else lambda division: division.method == suits

    def filtered(divisions):
        def choices(*args):
            # Every plan needs the unfused one to fall back on.
            pairs = [(c, d) for c, d in divisions(*args) if accepts(d) or d.method == "unfused"]
            assert any(accepts(division) for _, division in pairs)
            return [(cost if accepts(d) else float("inf"), d) for cost, d in pairs]

        return choices

    with pytest.MonkeyPatch.context() as patch:
        for loop in (steps.steps_cpu, steps.steps_gpu):
            patch.setattr(loop, "divisions", filtered(loop.divisions))
        yield


@st.composite
def networks(draw, types=FLOATS, cells=tuple(CELLS)):
    cell, dtype, options = draw(one_of(*cells)), draw(one_of(*types)), {}
    optional = ["bias", "src_iter", "lengths"]
    if cell == "lstm":
        optional += ["src_iter_c", "weights_peephole"]
        options["projection"] = draw(one_of(None, None, 7, 32, 70))
    if cell == "vanilla":
        # Rounding to 16 bits takes too many sums to the other side of a ReLU's kink.
        options["activation"] = draw(one_of("tanh", "logistic", *["relu"] * (dtype == "f32")))
        options["alpha"] = draw(one_of(0.0, 0.25, -0.5)) * (options["activation"] == "relu")
    return network(
        cell,
        dtype,
        (draw(one_of(4, 1, 2, 7)), draw(one_of(5, 1, 2, 8, 13, 37, 100)), draw(one_of(19, 1, 64))),
        draw(one_of(33, 1, 5, 16, 64, 72, 150)),
        layers=draw(one_of(1, 2, 3)),
        having=tuple(name for name in optional if draw(one_of(True, True, False))),
        direction=draw(one_of(*DIRECTIONS)),
        merge_layers=draw(st.booleans()),
        final_states=draw(one_of(True, True, False)),
        **options,
    )


@st.composite
def strided_networks(draw):
    """With any strides, offsets, and types where they are free."""
    problem = draw(networks())
    for name, desc in problem.items():
        if isinstance(desc, MemoryDesc):
            is_free = name in ("bias", "src_iter_c", "weights_peephole")
            # Equal weights would add up the errors that the reference takes to be independent.
            layouts = _STRIDED[:-1] if name.startswith("weights") else _STRIDED
            problem[name] = draw(descs(desc.shape, FLOATS if is_free else (desc.dtype,), layouts))
    return problem | {
        "offset": draw(one_of(0, 0, 1)),
        "in_place": draw(st.booleans()),
        "diff_weights_dtype": draw(one_of(None, "f32")),
    }
