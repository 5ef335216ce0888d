"""Products reach the matrix units of the devices that have them, and spill on none."""

import subprocess

import pytest
from hypothesis import strategies as st

import dnnl_lz as lz
from dnnl_lz._kernels import module_cache
from tests.intel.support import SIMULATED
from tests.intel.test_primitives import exercise
from tests.primitives import matrix_problems as problems, strategies
from tests.primitives.matrix_problems import matmul_problems, matrix
from tools.intel import packages

UNITS = {"dg2": "xmx8", "pvc": "xmx16", "bmg": "xmx16", "lnl-m": "xmx16", "mtl-h": None}
TYPES = st.one_of(problems.SAME_FLOATS, problems.INTEGERS, problems.SMALL_WEIGHTS, problems.MIXED)


def disassembly(engine, launch, folder):
    source = module_cache._shipped_source(engine.device, launch.kernel, engine.target, launch.wide)
    constants = {key: launch.constants.get(key, 0) for key in source.interface.constants}
    (folder / "kernel.bin").write_bytes(engine._modules.module(source, constants).native_binary())
    libraries = packages.libraries()
    ocloc = next(libraries.parents[1].glob("bin/ocloc*"))
    loader = [libraries / "ld-linux-x86-64.so.2", "--library-path", libraries]
    options = ["disasm", "-file", "kernel.bin", "-dump", "dump"]
    subprocess.run([*loader, ocloc, *options], cwd=folder, check=True, capture_output=True)
    return (folder / "dump" / f".text.{launch.kernel}.asm").read_text()


@pytest.mark.parametrize("types", ["bf16 bf16", "f16 f16", "u8 s8", "s8 s8", "f32 f32"])
def test_the_disassembly_has_dpas_where_the_device_has_xmx(engine, types, tmp_path):
    src_type, weights_type = types.split()
    product = lz.MatMul(engine, matrix(2048, 1024, src_type), matrix(1024, 2048, weights_type))
    unit = UNITS[SIMULATED] if src_type != "f32" else None
    assert product.implementation == f"gpu:{unit or 'tiled'}"
    exercise(engine, product)
    text = disassembly(engine, product.plan.launches[-1], tmp_path)
    assert "send" in text
    assert ("dpas.8x8" in text) == bool(unit)


@strategies.examples(24, st.booleans().flatmap(lambda scaled: matmul_problems(TYPES, scaled)))
def test_random_problems(engine, problem):
    del problem["offset"]
    exercise(engine, lz.MatMul(engine, **problem))


@pytest.mark.quick(2)
@pytest.mark.parametrize("types", ["bf16 bf16", "s8 s8", "f16 u4", "f32 f32"])
@pytest.mark.parametrize("shape", [(200, 4099, 8001), (4001, 1024, 4096), (4, 4099, 4099)], ids=str)
def test_large_tiles(engine, shape, types):
    (rows, depth, columns), (src_type, weights_type) = shape, types.split()
    options = {"bias": matrix(1, columns), "post_ops": [lz.post_ops.Eltwise("gelu_erf")]}
    if weights_type == "u4":
        options |= {"weights_scales": matrix(-(-depth // 128), columns), "group_size": 128}
    if src_type == "s8":
        options |= {"src_zero_points": matrix(1, 1, "s32"), "weights_scales": matrix(1, columns)}
    exercise(
        engine,
        lz.MatMul(
            engine, matrix(rows, depth, src_type), matrix(depth, columns, weights_type), **options
        ),
    )
