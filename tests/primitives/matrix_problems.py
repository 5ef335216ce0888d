"""Random matrix products, and the units that a device can run them on."""

import os

from hypothesis import strategies as st

from dnnl_lz import MemoryDesc

from .strategies import BYTES, FLOATS, TYPES, broadcast_shapes, chains, descs, distinct, one_of

FLOAT8 = ("e4m3", "e5m2")
NIBBLES = ("s4", "u4")

# As a schedule and a value of DNNL_LZ_MATRIX. A CPU emulates those that it lacks.
_ON_A_CPU = (
    *(("cpu", ""), ("gpu", "none"), ("cpu", "none"), ("cpu", "avx_vnni"), ("cpu", "amx")),
    ("cpu", "avx512,avx512_vnni,avx512_bf16"),
    *(("gpu", "mma"), ("gpu", "xmx8"), ("gpu", "xmx16")),
)
_ON_A_GPU = (("gpu", ""), ("gpu", "none"), ("gpu", "mma"))

_SIZES = (70, 1, 2, 3, 4, 5, 8, 16, 17, 33, 48, 64, 100, 128, 136, 257, 300)
_DEPTHS = (72, 1, 2, 7, 16, 31, 32, 64, 96, 129, 256, 531, 1040, 2300)
_STRIDED = ("plain", "plain", "permuted", "permuted", "gaps", "broadcast")


def units():
    on_cpu = os.environ["DNNL_LZ_DEVICE"].startswith("cpu")
    forced = os.environ.get("DNNL_LZ_SCHEDULE")
    return [unit for unit in (_ON_A_CPU if on_cpu else _ON_A_GPU) if forced in (None, unit[0])]


def _pairs(*names):
    return one_of(*(tuple(name.split()) for name in names))


SAME_FLOATS = _pairs("bf16 bf16", "f32 f32", "f16 f16")
INTEGERS = _pairs("u8 s8", "s8 s8", "u8 u8", "s8 u8")
SMALL_WEIGHTS = st.tuples(one_of("bf16", *FLOATS), one_of(*NIBBLES, *BYTES))
MIXED = st.tuples(one_of(*FLOAT8, *FLOATS), one_of(*FLOAT8, *FLOATS))


def _option(draw, shape, dtype):
    shape = draw(st.just((1,)) | st.just(shape) | broadcast_shapes(shape))
    return draw(descs(shape, (dtype,), ("plain", "plain", "gaps")))


def _quantization(draw, name, tensor, extents):
    options = {}
    if draw(st.booleans()):
        options[f"{name}_scales"] = _option(draw, extents, "f32")
    if "int" in tensor.dtype.name and draw(st.booleans()):
        options[f"{name}_zero_points"] = _option(draw, extents, "s32")
    return options


@st.composite
def matmul_problems(draw, types, quantized=False):
    src_type, weights_type = draw(types)
    rows, columns, depth = draw(one_of(*_SIZES)), draw(one_of(*_SIZES)), draw(one_of(*_DEPTHS))
    batch = draw(one_of((), (), (3,), (2, 3), (2, 1, 2, 2))) if rows * columns < 10_000 else ()
    src_batch, weights_batch = (draw(st.just(batch) | broadcast_shapes(batch)) for _ in range(2))
    batch = tuple(map(max, src_batch, weights_batch))
    weights_batch = (
        weights_batch[draw(one_of(0, len(batch))) :] if src_batch == batch else weights_batch
    )
    src = draw(descs((*src_batch, rows, depth), (src_type,), _STRIDED))
    weights = draw(descs((*weights_batch, depth, columns), (weights_type,), _STRIDED))
    shape = (*batch, rows, columns)
    dst_types = (*TYPES, "s32") if src_type in BYTES else (*FLOATS, "f32", "s8", "e4m3")
    problem = {
        "src": src,
        "weights": weights,
        "dst": draw(descs(shape, dst_types, ("plain", *distinct(_STRIDED)))),
        "post_ops": draw(chains(shape)),
        "packed": draw(one_of(False, False, True)),
        "math": draw(one_of(None, None, None, "tf32", "bf16")),
        "offset": draw(one_of(0, 0, 0, 1)),
    }
    if draw(st.booleans()):
        bias_shape = draw(st.just((columns,)) | broadcast_shapes(shape))
        problem["bias"] = draw(descs(bias_shape, ("f32", "bf16", "s32"), _STRIDED))
    if quantized:
        group = draw(one_of(depth, depth, 32, 16, 5, 1))
        groups = (*weights_batch, -(-depth // group), columns)
        problem |= _quantization(draw, "src", src, (*src_batch, rows, draw(one_of(1, 1, 1, depth))))
        problem |= _quantization(draw, "dst", problem["dst"], shape)
        if own := _quantization(draw, "weights", weights, groups):
            problem |= own | {"group_size": group}
    return problem


@st.composite
def inner_product_problems(draw, types):
    src_type, weights_type = draw(types)
    rows, outputs = draw(one_of(*_SIZES[:12])), draw(one_of(*_SIZES[:12]))
    features = (draw(one_of(32, 1, 3, 19, 48)), *draw(one_of((), (5,), (3, 3), (1, 1), (2, 3, 2))))
    problem = {
        "src": draw(descs((rows, *features), (src_type,))),
        "weights": draw(descs((outputs, *features), (weights_type,))),
        "bias": draw(st.none() | descs((outputs,), FLOATS, _STRIDED)),
        "packed": draw(one_of(False, False, True)),
        "offset": draw(one_of(0, 0, 1)),
    }
    if src_type in FLOATS and draw(one_of(True, True, False)):
        return problem | {"backward": True, "diff_weights_dtype": draw(one_of(None, "f32"))}
    for name in ("src", "weights"):
        tensor = problem[name]
        problem |= _quantization(draw, name, tensor, (tensor.shape[0], *[1] * len(features)))
    return problem | {"post_ops": draw(chains((rows, outputs)))}


def matrix(rows, columns, dtype="f32", *, transposed=False):
    return MemoryDesc((rows, columns), dtype, "ba" if transposed else "ab")
