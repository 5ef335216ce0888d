"""What products refuse, and which kernels they choose."""

import itertools
import random
import re
import struct
from dataclasses import replace

import pytest

import dnnl_lz as lz
from dnnl_lz import MemoryDesc, post_ops
from dnnl_lz._kernels import instructions
from dnnl_lz._kernels.plan import Local

from .matrix_problems import matrix

CPU = lz.Target.named("x86_64", 16)
HOPPER = lz.Target.named("sm_90", 132)
TARGETS = {
    "cpu": CPU,
    "amx": replace(CPU, matrix_instructions={"avx512", "avx512_vnni", "amx"}),
    "turing": lz.Target.named("sm_75", 40),
    "ada": replace(lz.Target.named("sm_89", 58), local_memory=99 << 10),
    "hopper": HOPPER,
    "xe": lz.Target.named("xe", 8),
    "xmx8": replace(lz.Target.named("xe", 32), matrix_instructions={"xmx8"}),
    "xmx16": replace(lz.Target.named("xe", 20), matrix_instructions={"xmx16"}),
}
A, B = matrix(2, 6), matrix(6, 4)
BYTES = {"src": matrix(2, 6, "u8"), "weights": matrix(6, 4, "s8")}


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"weights": matrix(5, 4)}, ValueError, "(2, 6) and weights (5, 4)"),
        (
            {"src": MemoryDesc((2, 2, 6), "f32"), "weights": MemoryDesc((3, 6, 4), "f32")},
            ValueError,
            "(2, 2, 6) and weights (3, 6, 4), whose batch",
        ),
        ({"src": MemoryDesc((6,), "f32")}, ValueError, "src must have rank 2"),
        ({"src": MemoryDesc((2, 6), "f32", "aB16b")}, ValueError, "src must not have a blocked"),
        ({"src": matrix(2, 6, "s4")}, TypeError, "src must have type"),
        ({"weights": matrix(6, 4, "s32")}, TypeError, "weights must have type"),
        ({"src": matrix(2, 6, "u8")}, TypeError, "weights must be int8 or uint8"),
        ({"bias": MemoryDesc((2,), "f32")}, ValueError, "(2,), which does not broadcast to dst's"),
        ({"dst": matrix(4, 2)}, ValueError, "dst must have shape (2, 4)"),
        ({"dst_dtype": "u4"}, TypeError, "dst_dtype must be one of"),
        ({"math": "fast"}, ValueError, "math"),
        ({"packed": "yes"}, TypeError, "packed"),
        ({"weights_scales": matrix(4, 4)}, ValueError, "group_size, or else divide K"),
        ({"weights_scales": matrix(3, 4), "group_size": 4}, ValueError, "(3, 4), which does not"),
        ({"weights_scales": matrix(1, 4), "group_size": 0}, ValueError, "group_size"),
        ({"group_size": 2}, ValueError, "group_size needs weights_scales"),
        ({"weights_scales": matrix(1, 3)}, ValueError, "(1, 3), which does not broadcast"),
        ({"src_scales": matrix(2, 3)}, ValueError, "does not suit src"),
        ({"src_scales": matrix(1, 1, "f16")}, TypeError, "src_scales must have type float32"),
        ({"src_zero_points": matrix(1, 1, "s32")}, ValueError, "needs integer src"),
        (
            {**BYTES, "dst_zero_points": matrix(1, 1, "s32"), "dst_dtype": "f32"},
            ValueError,
            "integer dst",
        ),
        (
            {"src": matrix(1, 2**23 + 1, "s8"), "weights": matrix(2**23 + 1, 1, "s8")},
            ValueError,
            "up to 8388608",
        ),
    ],
)
def test_matmul_refuses(options, error, words):
    with pytest.raises(error, match=re.escape(words)):
        lz.MatMul(CPU, **{"src": A, "weights": B, **options})


def test_inner_product_refuses():
    weights = matrix(4, 6)
    with pytest.raises(ValueError, match=re.escape("(2, 6) and weights (6, 4)")):
        lz.InnerProductForward(CPU, A, B)
    with pytest.raises(ValueError, match=re.escape("(2,), but weights of shape (4, 6)")):
        lz.InnerProductForward(CPU, A, weights, MemoryDesc((2,), "f32"))
    fused = lz.InnerProductForward(CPU, A, weights, post_ops=[post_ops.Eltwise("relu")])
    quantized = lz.InnerProductForward(CPU, A, matrix(4, 6, "s8"))
    for backward in (lz.InnerProductBackwardData, lz.InnerProductBackwardWeights):
        with pytest.raises(ValueError, match="no post-ops"):
            backward(fused)
        with pytest.raises(TypeError, match="weights of forward"):
            backward(quantized)
        with pytest.raises(TypeError, match="InnerProductForward"):
            backward(lz.MatMul(CPU, A, B))


def test_pack_refuses(engine):
    weights = engine.empty(B)
    with pytest.raises(ValueError, match="packed=True"):
        lz.MatMul(engine, A, B).pack(weights)
    with pytest.raises(ValueError, match="needs an engine"):
        lz.MatMul(engine.target, A, B, packed=True).pack(weights)
    with pytest.raises(ValueError, match="weights"):
        lz.MatMul(engine, A, matrix(6, 5), packed=True).pack(weights)


@pytest.mark.parametrize(
    ("options", "dtype"),
    [
        ({"src": matrix(2, 6, "bf16")}, "bfloat16"),
        ({"src": matrix(2, 6, "e4m3")}, "float32"),
        (BYTES, "int32"),
        ({**BYTES, "bias": matrix(1, 4, "s32"), "src_zero_points": matrix(1, 1, "s32")}, "int32"),
        ({**BYTES, "bias": matrix(1, 4)}, "float32"),
        ({**BYTES, "weights_scales": matrix(1, 4)}, "float32"),
    ],
)
def test_the_default_type(options, dtype):
    assert lz.MatMul(CPU, **{"src": A, "weights": B, **options}).outputs["dst"] == matrix(
        2, 4, dtype
    )


@pytest.mark.parametrize(
    ("target", "dtype", "math", "implementation"),
    [
        ("cpu", "bf16", None, "cpu:blocked"),
        ("amx", "bf16", None, "cpu:amx"),
        ("amx", "s8", None, "cpu:amx"),
        ("amx", "f32", None, "cpu:blocked"),
        ("amx", "f32", "bf16", "cpu:amx"),
        ("turing", "f16", None, "gpu:tiled"),
        ("ada", "f16", None, "gpu:mma"),
        ("ada", "f32", None, "gpu:tiled"),
        ("ada", "f32", "tf32", "gpu:mma"),
        ("hopper", "bf16", None, "gpu:wgmma"),
        ("hopper", "s8", None, "gpu:wgmma"),
        ("hopper", "f32", None, "gpu:tiled"),
        ("xe", "bf16", None, "gpu:tiled"),
        ("xmx8", "s8", None, "gpu:xmx8"),
        ("xmx16", "bf16", None, "gpu:xmx16"),
    ],
)
def test_the_unit_follows_the_target(target, dtype, math, implementation):
    square = matrix(512, 512, dtype)
    assert lz.MatMul(TARGETS[target], square, square, math=math).implementation == implementation


@pytest.mark.parametrize("types", ["f32 f32", "bf16 bf16", "s8 s8", "f16 u4"])
@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_scratch_and_local_memory_stay_within_their_limits(target, types):
    src_type, weights_type = types.split()
    for rows, depth, columns in itertools.product((1, 17, 1003, 9001), repeat=3):
        src, weights = matrix(rows, depth, src_type), matrix(depth, columns, weights_type)
        product = lz.MatMul(target, src, weights)
        operands = src.nbytes + weights.nbytes + product.outputs["dst"].nbytes
        assert product.plan.scratch_bytes <= max(operands, 32 << 20)
        shared = [a for n in product.plan.launches for a in n.args if isinstance(a, Local)]
        assert all(argument.nbytes <= target.local_memory for argument in shared)


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_long_exact_sums_and_gradients_stay_within_the_scratch_memory(target):
    factors = matrix(16384, 32769, "s8"), matrix(32769, 16384, "s8")
    layer = lz.InnerProductForward(
        target, matrix(20126, 11, "bf16"), matrix(827, 11, "bf16"), MemoryDesc((827,), "bf16")
    )
    exact = lz.MatMul(target, *factors, dst_dtype="s8")
    for product in (
        exact,
        lz.InnerProductBackwardWeights(layer),
        lz.InnerProductBackwardData(layer),
    ):
        operands = sum(desc.nbytes for desc in {**product.inputs, **product.outputs}.values())
        assert product.plan.scratch_bytes <= max(operands, 32 << 20)


@pytest.mark.parametrize("seed", range(4))
def test_tensor_maps_are_within_cuda_s_limits_and_their_memory(seed):
    rng, maps = random.Random(seed), 0
    for _ in range(40):
        rows, depth, columns = (int(2 ** rng.uniform(5, 13)) & rng.choice([-1, -8]) for _ in "mkn")
        dtype, batch = rng.choice(["bf16", "s8"]), rng.choice([1, 3])
        src, weights = (
            MemoryDesc((batch, *shape), dtype, rng.choice(["abc", "acb"]))
            for shape in [(rows, depth), (depth, columns)]
        )
        product = lz.MatMul(HOPPER, src, weights)
        descs, plan = {**product.inputs, **product.outputs}, product.plan
        for launch in (n for n in plan.launches if n.kernel == "matmul_wgmma"):
            for members in (struct.unpack_from("14I4Q", value) for value in launch.args[1:4]):
                rank, argument, kind, swizzle = members[:4]
                if not rank:
                    continue
                extents, box, strides = members[4:7], members[9:12], members[14:16]
                size, start, maps = 1 << kind, launch.args[argument], maps + 1
                assert box[0] * size == swizzle in (32, 64, 128)
                assert 0 < min(box) <= max(box) <= 256
                assert all(n % 16 == 0 for n in (start.offset, *strides))
                reach = sum((n - 1) * s for n, s in zip(extents, (size, *strides), strict=True))
                room = descs[start.name].nbytes if hasattr(start, "name") else plan.scratch_bytes
                assert start.offset + reach + size <= room
    assert maps > 50


def test_packed_nibbles_reach_the_tensor_cores():
    product = lz.MatMul(HOPPER, matrix(8, 4096, "f16"), matrix(4096, 4096, "u4"), packed=True)
    assert product.implementation == "gpu:few_rows_mma"


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_new_rows_reuse_the_kernels(target):
    weights = matrix(1024, 4096, "bf16")
    plans = [
        lz.MatMul(target, matrix(rows, 1024, "bf16"), weights).plan for rows in range(900, 5000, 41)
    ]
    kernels = {(n.kernel, *sorted(n.constants.items())) for plan in plans for n in plan.launches}
    # Hopper has more tiles to choose from.
    assert len(kernels) <= (6 if target is HOPPER else 3)


def test_a_copy_of_sliding_windows_does_not_cut_the_product_into_rows():
    windows = MemoryDesc((16384, 4, 256), "f32", strides=(1, 20000, 1))
    layer = lz.InnerProductForward(HOPPER, windows, MemoryDesc((16, 4, 256), "f32"))
    assert len(layer.plan.launches) <= 12


def test_a_batch_with_shared_weights_is_one_product():
    weights = matrix(768, 768)
    plans = [
        lz.MatMul(HOPPER, MemoryDesc(shape, "f32"), weights).plan
        for shape in [(64, 3, 768), (192, 768)]
    ]
    assert plans[0].launches == plans[1].launches


@pytest.mark.parametrize("size", [2, 6])
@pytest.mark.parametrize("target", ["turing", "ada", "xmx16"])
def test_more_groups_than_one_dimension_holds_get_wide_indices(target, size):
    """The tensors are within the reach of narrow ones, which know only the first dimension."""
    batch = MemoryDesc((9_000_000, size, size), "bf16")
    launch = lz.MatMul(TARGETS[target], batch, batch).plan.launches[-1]
    assert launch.groups[1] > 1
    assert launch.wide


def test_the_switch_refuses_an_unknown_instruction(device, monkeypatch):
    monkeypatch.setenv("DNNL_LZ_MATRIX", "mmx")
    with pytest.raises(ValueError, match="DNNL_LZ_MATRIX"):
        lz.Engine(device)


def test_an_instruction_that_does_not_work_is_passed_over(monkeypatch):
    """The probe's child dies on an instruction that the CPU lacks, and the product goes on."""
    monkeypatch.setenv("DNNL_LZ_SCHEDULE", "cpu")
    try:
        lz.Engine("cpu")
    except lz.ze.NoDeviceError:
        pytest.skip("there is no CPU runtime")
    # Not avx_vnni, whose kernels also work on a CPU that has only AVX-512's form of it.
    lacking = sorted({"avx512_bf16", "avx512_vnni"} - instructions._cpu_flags())
    if not lacking:
        pytest.skip("this CPU has them all")
    name = lacking[0]
    monkeypatch.setattr(instructions, "of", lambda device, schedule: frozenset([name]))
    square = matrix(64, 64, "bf16" if name == "avx512_bf16" else "s8")
    assert lz.MatMul(lz.Engine("cpu"), square, square).implementation == "cpu:blocked"


def test_the_runtime_reaches_the_instructions_of_x86(device, monkeypatch):
    """A probe that always failed would only make products slow."""
    monkeypatch.setenv("DNNL_LZ_SCHEDULE", "cpu")
    if device.type != "cpu" or "pocl" in lz.ze.discovery_report().lower():
        pytest.skip("this needs Intel's CPU runtime")
    target = lz.Engine(device).target
    if "avx2" not in target.matrix_instructions:
        pytest.skip("this CPU has no AVX2")
    assert target.can_use("avx2")
