"""OpenCL C's built-in functions as NVIDIA GPUs get them, against the CPU runtime's own.

They run on the device under test if that is an NVIDIA GPU, and else in host_model.py. A GPU's
machine needs no clang if DNNL_LZ_CACHE_DIR holds what a run on another machine left there.
"""

import re
from pathlib import Path

import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz._kernels import compiler, linking, source_cache
from dnnl_lz.ze import _seal
from tests.own_kernels import cases
from tests.own_kernels.host_model import HostModel
from tests.own_kernels.probes import GROUP_SIZE
from tests.tools import missing, require_clang, require_libclc, require_program
from tools.kernels import ptx_tools

pytestmark = pytest.mark.differential

QUICK = {"mathematics-float-1", "mathematics-double-1", "atomics-int-1"}
PRINTING = r"""
kernel void run(global void *out, global void *values) {
    global float *x = values;
    int status = printf("%d %5.2f|%-4s|%c %#x %lu%% %+e\n", -7, x[1], "ab", 'z', 255, -1l, x[2]);
    status |= printf("%v4hlg \"%v3hhd\" \\ %v2hu %hhu\n", vload4(0, x), (char3)-2, (short2)-1, 257);
    status |= printf("%v16hld; %v16hlg; %v2ld.\n", (int16)3, vload16(0, x), (long2)(1l << 40));
    *(global int *)out = status | printf("nothing\n");
}
"""
PRINTED = f"""-7  1.00|ab  |z 0xff {2**64 - 1}% +2.000000e+00
0,1,2,3 "-2,-2,-2" \\ 65535,65535 1
{",".join("3" * 16)}; {",".join(map(str, range(16)))}; {2**40},{2**40}.
nothing
"""


def probes():
    """A family's first type takes every width, and the others take them in turn."""
    for family, (names, widths) in cases.FAMILIES.items():
        chosen = [(names[0], lanes) for lanes in widths]
        chosen += [(name, widths[n % len(widths)]) for n, name in enumerate(names[1:])]
        for name, lanes in chosen:
            label = f"{family.__name__}-{name}-{lanes}"
            marks = [] if label in QUICK else [pytest.mark.long]
            yield pytest.param(family, name, lanes, id=label, marks=marks)


def code_for(text, format):
    try:
        return source_cache.code_for(text, format)
    except lz.ze.CompileError:
        require_libclc()
        raise


def launch_on(engine, text, groups, group_size, out, values):
    is_ptx = engine.target.capability
    # With a seal, the CPU's compiler needs no process of its own.
    code = code_for(text, "ptx") if is_ptx else _seal.sealed(code_for(text, "spirv"))
    memories = [engine.from_numpy(array.reshape(-1).view(np.uint8)) for array in (out, values)]
    engine._module(code, None).kernel("run")(groups, group_size, *memories)
    out[...] = memories[0].numpy().view(out.dtype).reshape(out.shape)


@pytest.fixture(scope="module")
def cpu():
    try:
        return lz.Engine("cpu")
    except lz.ze.NoDeviceError as error:
        missing(str(error))


@pytest.fixture(scope="module")
def launch_for_nvidia(engine, tmp_path_factory):
    if engine.target.capability:
        return lambda *arguments: launch_on(engine, *arguments)
    require_libclc()
    require_program("ptxas")
    model = HostModel(tmp_path_factory.mktemp("model"))

    def assemble_and_model(text, *arguments):
        ptx_tools.assemble(code_for(text, "ptx"), "sm_75")
        model.run(text, *arguments)

    return assemble_and_model


@pytest.mark.parametrize(("family", "name", "lanes"), list(probes()))
def test_they_agree_with_the_cpus(launch_for_nvidia, cpu, family, name, lanes):
    probe = family(name, lanes)
    got, wanted = probe.arrays(), probe.arrays()
    launch_for_nvidia(probe.source(), probe.groups, GROUP_SIZE, *got)
    launch_on(cpu, probe.source(for_reference=True), probe.groups, GROUP_SIZE, *wanted)
    assert probe.failures(got[0], wanted[0]) == []


def test_the_comparison_sees_small_errors_nan_and_what_is_unwritten():
    probe = cases.Probe("float", 1, [cases.Case("x", 2)], groups=1)
    wanted = np.ones((1, probe.items))
    for got, fails in [(wanted + 2**-22, 0), (wanted + 2**-21, 1), (wanted * np.nan, 1)]:
        assert len(probe.failures(got.view(np.int64), wanted.view(np.int64))) == fails
    assert probe.failures(probe.arrays()[0], probe.arrays()[0])


def test_printf(launch_for_nvidia, capfd):
    status = np.int32([5])
    launch_for_nvidia(PRINTING, 1, (1, 1), status, np.arange(16, dtype=np.float32))
    assert (capfd.readouterr().out, status[0]) == (PRINTED, 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ('printf("%d %v4hlf", 1, *p)', r"has %v4hlf, which does not suit argument 2"),
        ('printf("%s")', r"has %s, which does not suit argument 1"),
        ("printf(text)", "must be a string literal"),
    ],
)
def test_a_printf_that_cannot_work_is_refused(call, message):
    require_clang()
    with pytest.raises(lz.ze.CompileError, match=message):
        code_for(f"kernel void f(global float *p, constant char *text) {{ {call}; }}", "ptx")


def test_without_libclc_the_rest_compiles_and_the_error_says_how_to_get_it(monkeypatch):
    require_clang()
    monkeypatch.delenv("DNNL_LZ_LIBCLC", raising=False)
    monkeypatch.setattr(linking, "_LIBCLC_FOLDERS", ())
    source = "kernel void without(global float *p) {{ float x = *p; *p = {}; }}"
    terms = ["work_group_reduce_max(exp(x))", "pow(x, x)", "tanh(x)", "expm1(x)", "log1p(x)"]
    terms += ["sqrt(0.5 * x)", "fmax(floor(0.1 * x), 0.0)", "popcount((uchar)x)"]
    ptx = source_cache.code_for(source.format(" + ".join(terms)), "ptx")
    assert b"ex2.approx" in ptx
    assert b"sqrt.rn.f64" in ptx
    with pytest.raises(lz.ze.CompileError, match=r"GPUs: exp, sin\. .*apt install libclc"):
        source_cache.code_for(source.format("sin(x) + exp(0.5 * x)"), "ptx")


def test_the_table_of_pi_is_aligned_for_its_loads():
    ptx = code_for("kernel void f(global double *p) { *p = sin(*p); }", "ptx")
    assert set(re.findall(rb"\.global \.align (\d+) \.b8", ptx)) == {b"16"}


def test_a_users_own_function_may_have_a_built_ins_name(engine):
    require_clang()
    source = """
        int atomic_load(int a, int b) { return a - b; }
        kernel void all(global int *p) {
            p[0] = atomic_load(9, 2), p[1] = any((int2){p[1], p[2]}), p[2] = any(p[2]);
        }"""
    if engine.target.capability:
        require_libclc()
    values = engine.from_numpy(np.int32([0, -1, 1]))
    engine.compile(source).kernel("all")(1, 1, values)
    assert values.numpy().tolist() == [7, 1, 0]


def test_spirvs_atomics_have_the_order_and_scope_that_opencl_implies():
    require_clang()
    source = """kernel void f(global atomic_uint *p, uint old) {{
        atomic_fetch_min{0}(p, 1{1}{2});
        atomic_compare_exchange_weak{0}(p, &old, 1{1}{1}{2});
        atomic_store_explicit(p, 1, memory_order_release{2});
    }}"""
    implied = source.format("", "", "")
    spelled = source.format("_explicit", ", memory_order_seq_cst", ", memory_scope_device")
    assert code_for(implied, "spirv") == code_for(spelled, "spirv")


@pytest.mark.long
def test_every_function_that_clang_declares_is_defined_but_for_images():
    def defined(bitcode):
        flags = [*linking.OPTIONS, *compiler.NO_PASSES, "-S", "-emit-llvm"]
        module = compiler.from_ir(Path(), bitcode, flags)
        return set(re.findall(rb"^define .*?@(\w+)", module, re.MULTILINE))

    libclc = require_libclc()
    dump = "-include", "opencl-c.h", "-fsyntax-only", "-Xclang", "-ast-dump=json", "-"
    tree = compiler.run(Path(), [*compiler.LANGUAGE, *linking.OPTIONS, *dump])
    declared = set(re.findall(rb'"mangledName": "(_Z\w+)"', tree))
    assert len(declared) > 10_000
    lacking = declared - defined(linking.library()) - defined(libclc.read_bytes())
    assert [name for name in lacking if b"ocl_image" not in name] == []
