"""Random products, inner products and convolutions that are too large to run, but not to plan."""

import math
from functools import partial

import dnnl_lz as lz
from dnnl_lz import MemoryDesc, post_ops

from .strategies import BYTES, FLOATS, layout_tag

_STRIDED = ("plain", "plain", "last", "last", "permuted", "gaps", "broadcast", "overlapping")
_ANY = (*_STRIDED, "blocked", "blocked")
_MOST_ELEMENTS = 2**29


def _extent(rng, most):
    extent = int(2 ** rng.uniform(0, math.log2(most)))
    return rng.choice([extent, extent, -(-extent // 16) * 16])


def _desc(rng, shape, dtype, kinds):
    kind, rank = rng.choice(kinds), len(shape)
    if kind in ("plain", "last", "blocked"):
        return MemoryDesc(shape, dtype, layout_tag(rank, kind, rng.choice([4, 8, 16, 16])))
    strides, stride = [0] * rank, 1
    for axis in rng.sample(range(rank), rank):
        if kind != "broadcast" or rng.random() < 0.5:
            strides[axis] = stride
            is_overlapped = kind == "overlapping" and rng.random() < 0.5
            stride *= min(shape[axis], rng.randint(1, 3)) if is_overlapped else shape[axis]
            stride += rng.choice([0, 1, 8]) * (kind == "gaps")
    return MemoryDesc(shape, dtype, strides=strides)


def _types(rng):
    same = rng.choice(FLOATS)
    mixed, exact = (tuple(rng.choices(types, k=2)) for types in (FLOATS, BYTES))
    return rng.choice([(same, same), (same, same), mixed, exact, ("u8", "s8")])


def _options(rng, src, weights, shape, extents, kinds):
    """For a dst of `shape`. `extents` are those that the options of each tensor may have."""
    options = {"packed": rng.random() < 0.25, "math": rng.choice([None, None, "tf32", "bf16"])}
    is_integer = src.dtype.kind in "iu"
    dst_type = rng.choice((*BYTES, "s32", "f32") if is_integer else (src.dtype, src.dtype, "f32"))
    distinct = [kind for kind in kinds if kind not in ("broadcast", "overlapping")]
    options["dst"] = _desc(rng, shape, dst_type, distinct)
    if not is_integer and weights.dtype.name[0] in "fb" and rng.random() < 0.6:
        return options
    for name, tensor in {"src": src, "weights": weights, "dst": options["dst"]}.items():
        for option, dtype in (("scales", "f32"), ("zero_points", "s32")):
            if "int" in tensor.dtype.name and rng.random() < 0.5:
                options[f"{name}_{option}"] = MemoryDesc(rng.choice([(1,), extents[name]]), dtype)
    other = rng.choice([shape, [rng.choice([1, n]) for n in shape]])
    binary = post_ops.Binary("add", _desc(rng, other, rng.choice(["f32", "s8"]), _ANY))
    return options | {"post_ops": rng.sample([binary, post_ops.Sum()], rng.choice([0, 0, 1, 2]))}


def matmul(rng):
    src_type, weights_type = _types(rng)
    if src_type in FLOATS and rng.random() < 0.3:
        weights_type = rng.choice(["s8", "u4", "e4m3"])
    rows, columns, depth = _extent(rng, 2**18), _extent(rng, 2**18), _extent(rng, 2**23 - 16)
    batch = [_extent(rng, 300) for _ in range(rng.choice([0, 0, 1, 2]))]
    src_batch, weights_batch = ([rng.choice([1, n, n]) for n in batch] for _ in range(2))
    src = _desc(rng, (*src_batch, rows, depth), src_type, _STRIDED)
    weights = _desc(rng, (*weights_batch, depth, columns), weights_type, _STRIDED)
    shape = (*map(max, src_batch, weights_batch), rows, columns)
    extents = {"src": (*src_batch, rows, 1), "weights": (*weights_batch, 1, columns), "dst": (1,)}
    options = _options(rng, src, weights, shape, extents, _STRIDED)
    if "weights_scales" in options and rng.random() < 0.3:
        groups = (*weights_batch, -(-depth // 128), columns)
        options |= {"weights_scales": MemoryDesc(groups, "f32"), "group_size": 128}
    return partial(lz.MatMul, src=src, weights=weights, **options)


def inner_product(rng):
    features = [_extent(rng, 2**13), *(_extent(rng, 300) for _ in range(rng.randint(0, 3)))]
    shape, ones = (_extent(rng, 2**17), _extent(rng, 2**14)), [1] * len(features)
    src, weights = (
        _desc(rng, (lines, *features), dtype, _ANY)
        for lines, dtype in zip(shape, _types(rng), strict=True)
    )
    extents = {"src": (shape[0], *ones), "weights": (shape[1], *ones), "dst": (1,)}
    options = _options(rng, src, weights, shape, extents, _STRIDED)
    bias = rng.choice([None, MemoryDesc(shape[1:], "f32")])
    return partial(lz.InnerProductForward, src=src, weights=weights, bias=bias, **options)


def convolution(rng, *, transposed=False):
    rank, batch = rng.choice([1, 2, 2, 3]), rng.choice([1, _extent(rng, 256)])
    groups = rng.choice([1, 1, _extent(rng, 8), _extent(rng, 1024)])
    inputs, outputs = (_extent(rng, 16384 // groups) for _ in range(2))
    kernel = [rng.choice([1, 2, 3, 3, 3, 5, 7, _extent(rng, 512 // rank**3)]) for _ in range(rank)]
    strides, dilation = ([rng.choice([1, 1, 1, 2, 2, 3, 4]) for _ in kernel] for _ in range(2))
    spans = [(taps - 1) * step + 1 for taps, step in zip(kernel, dilation, strict=True)]
    padding = [rng.choice([0, span // 2, span // 2, span - 1]) for span in spans]
    window = {"strides": strides, "dilation": dilation, "padding": padding, "groups": groups}
    sizes = [_extent(rng, 2 ** (22 // rank)) + span - 1 for span in spans]
    pair = (inputs * groups, outputs) if transposed else (outputs * groups, inputs)
    src, weights = (
        _desc(rng, shape, dtype, _ANY)
        for shape, dtype in zip(
            [(batch, inputs * groups, *sizes), (*pair, *kernel)], _types(rng), strict=True
        )
    )
    places = (
        (size - 1) * stride + span - 2 * pad
        if transposed
        else (size + 2 * pad - span) // stride + 1
        for size, stride, span, pad in zip(sizes, strides, spans, padding, strict=True)
    )
    shape, ones = (batch, outputs * groups, *places), [1] * rank
    channels = (1, shape[1], *ones) if transposed else (shape[1], 1, *ones)
    extents = {"src": (batch, 1, *ones), "weights": channels, "dst": (1,)}
    options = _options(rng, src, weights, shape, extents, _ANY)
    kind = lz.DeconvolutionForward if transposed else lz.ConvolutionForward
    bias = rng.choice([None, MemoryDesc(shape[1:2], "f32")])
    return partial(kind, src=src, weights=weights, bias=bias, **window, **options)


KINDS = {
    "matmul": matmul,
    "inner_product": inner_product,
    "convolution": convolution,
    "deconvolution": partial(convolution, transposed=True),
}


def problem(rng, kind):
    """A constructor that lacks only its target, with tensors that a device could hold."""
    while True:
        try:
            forward = KINDS[kind](rng)
        except ValueError:
            continue
        src, weights, dst = (forward.keywords[name] for name in ("src", "weights", "dst"))
        is_held = max(desc.nbytes // desc.itemsize for desc in (src, weights, dst)) < _MOST_ELEMENTS
        # An inner product copies such views, some megabytes at a time.
        is_held &= kind != "inner_product" or max(src.size, weights.size) < _MOST_ELEMENTS
        terms = src.shape[-1] if kind == "matmul" else weights.size // dst.shape[1]
        if is_held and terms <= 2**23 and dst.size * terms < 2**46:
            return forward


def passes(forward):
    """A planned `forward`, and its backward passes if it has them."""
    yield forward
    stem = type(forward).__name__.removesuffix("Forward")
    is_float = all(desc.dtype.name[0] in "fb" for desc in forward.inputs.values())
    if stem != "MatMul" and is_float and forward._is_linear:
        yield from (getattr(lz, f"{stem}Backward{name}")(forward) for name in ("Data", "Weights"))
