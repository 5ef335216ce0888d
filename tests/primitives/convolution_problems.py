"""Random convolutions and deconvolutions."""

import math

from hypothesis import strategies as st

import dnnl_lz as lz

from .strategies import BYTES, FLOATS, LAYOUTS, TYPES, chains, descs, distinct, one_of

_CHANNELS = (16, 3, 1, 2, 4, 8, 19, 24, 32, 40, 64, 72)
_EXTENTS = {1: (37, 1, 2, 8, 64, 300), 2: (7, 1, 2, 4, 8, 9, 14, 20), 3: (4, 1, 2, 3, 5, 8)}
_USUAL = ("last", "plain") * 3 + LAYOUTS
_UNBLOCKED = ("plain", "plain", "gaps", "broadcast")
_MOST_TERMS = 6_000_000


@st.composite
def _axes(draw, rank, transposed, pointwise):
    """The extent of src, the taps, the stride, the dilation, the padding and the output's."""
    extent, stride = draw(one_of(*_EXTENTS[rank])), draw(one_of(1, 1, 1, 2, 2, 3, 4))
    if pointwise:
        return extent, 1, draw(one_of(1, 1, stride)), 1, (0, 0), 0
    taps = draw(one_of(3, 3, 1, 2, stride, *(5, 7) * (rank < 3)))
    dilation = draw(one_of(1, 1, 1, 2, 3))
    span = (taps - 1) * dilation + 1
    before = draw(one_of(span // 2, span // 2, 0, 1, span + 1))
    after = draw(one_of(before, before, 0, 2, -1))
    if not transposed:
        return max(extent, span - before - after), taps, stride, dilation, (before, after), 0
    more = draw(st.integers(0, max(stride, dilation) - 1))
    extent = max(extent, -((span + more - before - after - 1) // stride) + 1)
    return extent, taps, stride, dilation, (before, after), more


@st.composite
def _layers(draw, types):
    (src_type, weights_type), rank = draw(types), draw(one_of(2, 2, 1, 3))
    transposed, pointwise = draw(one_of(False, False, True)), draw(one_of(*[False] * 5, True))
    axes = [draw(_axes(rank, transposed, pointwise)) for _ in range(rank)]
    extents, kernel, strides, dilation, padding, more = zip(*axes, strict=True)
    batch, groups = draw(one_of(2, 1, 3)), draw(one_of(1, 1, 1, 2, 3))
    inputs, outputs = draw(one_of(*_CHANNELS)), draw(one_of(*_CHANNELS))
    while batch * groups * math.prod((inputs, outputs, *extents, *kernel)) > _MOST_TERMS:
        inputs, outputs = (inputs, -(-outputs // 2)) if outputs > 1 else (-(-inputs // 2), 1)
    pair = (inputs * groups, outputs) if transposed else (outputs * groups, inputs)
    problem = {
        "src": draw(descs((batch, inputs * groups, *extents), (src_type,), _USUAL)),
        "weights": draw(descs((*pair, *kernel), (weights_type,), _USUAL)),
        **{"strides": strides, "dilation": dilation, "padding": padding, "groups": groups},
    }
    if transposed:
        problem["output_padding"] = more
    kind = lz.DeconvolutionForward if transposed else lz.ConvolutionForward
    empty = lz.MemoryDesc((0, *problem["src"].shape[1:]), src_type)
    _, *rest = kind(lz.Target.named("x86_64", 1), **problem | {"src": empty}).outputs["dst"].shape
    problem |= {
        "transposed": transposed,
        "packed": draw(one_of(False, False, True)),
        "offset": draw(one_of(0, 0, 0, 0, 1)),
    }
    return problem, (batch, *rest)


@st.composite
def training_problems(draw, types):
    problem, shape = draw(_layers(types))
    if draw(one_of(False, False, True)):
        problem["dst"] = draw(descs(shape, FLOATS, distinct(LAYOUTS)))
    return problem | {
        "bias": draw(st.none() | descs(shape[1:2], FLOATS, _UNBLOCKED)),
        "math": draw(one_of(None, None, None, "tf32", "bf16")),
        "diff_weights_dtype": draw(one_of(None, "f32")),
        "backward": True,
    }


@st.composite
def inference_problems(draw, types):
    problem, shape = draw(_layers(types))
    is_integer, ones = problem["src"].dtype.kind in "iu", [1] * (len(shape) - 2)
    dst_types = (*TYPES, "s32") if is_integer else (*FLOATS, "f32", *BYTES)
    problem |= {
        "dst": draw(descs(shape, dst_types, distinct(_USUAL))),
        "bias": draw(st.none() | descs(shape[1:2], ("f32", "bf16", "s32"), _UNBLOCKED)),
        "post_ops": draw(chains(shape)),
    }
    extents = {
        "src": (shape[0], 1, *ones),
        "weights": (1, shape[1], *ones) if problem["transposed"] else (shape[1], 1, *ones),
        "dst": (1, shape[1], *ones),
    }
    for name, each in extents.items():
        likely = {"scales": is_integer, "zero_points": problem[name].dtype.kind in "iu"}
        for option, dtype in (("scales", "f32"), ("zero_points", "s32")):
            if likely[option] and draw(one_of(name == "src", False, True)):
                own = draw(one_of((1,), each))
                problem[f"{name}_{option}"] = draw(descs(own, (dtype,), _UNBLOCKED))
    return problem
