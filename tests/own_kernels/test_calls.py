"""engine.compile, calling a kernel, and the types of its pointers."""

import gc
import weakref

import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz import ze
from dnnl_lz._kernels import compiler, source_cache
from dnnl_lz._runtime import exchange
from tests.tools import require_clang, require_module
from tests.ze.support import SAMPLE

SOURCE = """
typedef float real;
typedef struct { int a; float b; } Pair;
kernel void scale(global real *y, const global float *x, float a) {
    y[get_global_id(0)] = a * x[get_global_id(0)] + SPEC_CONSTANT(1, 0);
}
kernel void typed(global float4 *a, constant ushort *b, global atomic_uint *c, global uchar *d,
                  global half *e, global long (*f)[2], global void *g, global Pair *h,
                  local int *i) {}
"""
POINTEES = ["float", "ushort", "uint", "uchar", "half", "long", None, None, None]
FITTING = ["f32", "bf16", "s32", "u8", "f16", "s64", "s8", "f32"]


@pytest.fixture(scope="module")
def module(engine):
    """As in test_builtins.py, a cache from another machine can stand in for clang."""
    try:
        return engine.compile(SOURCE)
    except ze.CompileError:
        require_clang()
        raise


@pytest.fixture(scope="module")
def scale(module):
    return module.kernel("scale")


@pytest.fixture
def compiles(monkeypatch, tmp_path):
    """The files that clang's front end is given, with caches that start empty."""
    require_clang()
    sources, to_ir = [], compiler.to_ir
    monkeypatch.setattr(compiler, "to_ir", lambda *given: sources.append(given) or to_ir(*given))
    monkeypatch.setenv("DNNL_LZ_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("DNNL_LZ_CACHE_LIMIT", raising=False)
    source_cache._entries.clear()
    return sources


def poisoned(engine, count=64):
    return engine.from_numpy(np.full(count, np.nan, np.float32))


def test_calls_run_in_the_engines_order(engine, scale):
    values = np.arange(1 << 16, dtype=np.float32)
    x, y = engine.from_numpy(values), poisoned(engine, values.size)
    with engine.record() as commands:
        commands.append_launch(scale, 1024, 64, (y, x, 2.0))
    engine.execute(commands)
    scale(1024, 64, x, y, 3.0)
    scale(1024, 64, y, lz.Sum(engine, [x.desc, y.desc])(srcs=[x, y]).dst, 0.5)
    np.testing.assert_array_equal(y.numpy(), 4 * values)


def test_a_half_takes_a_number_on_any_device(engine):
    source = "kernel void f(global float *x, const half h, half2 pair) { *x = h; }"
    try:
        codes = [source_cache.code_for(source, format) for format in ("spirv", "ptx")]
    except ze.CompileError:
        require_clang()
        raise
    for code in codes:
        parameters = ze.read_interface(code).kernels["f"]
        assert list(map(str, parameters)) == ["pointer", "float16", "bytes[4]"]
    x = poisoned(engine, 1)
    engine.compile(source).kernel("f")(1, 1, x, -1.5, bytes(4))
    assert x.item() == -1.5


def test_modules_are_cached_and_take_constants(engine, module):
    assert engine.compile(SOURCE) is module
    y = poisoned(engine)
    x = engine.from_numpy(np.ones(64, np.float32))
    engine.compile(SOURCE, constants={1: 5}).kernel("scale")(1, 64, y, x, 2)
    assert (y.numpy() == 7).all()


def test_the_cache_goes_by_text_options_and_headers(compiles, tmp_path, monkeypatch):
    def compile(**defines):
        source = '#include "v.h"\nkernel void f(global float *p) { *p = V * W; }'
        return source_cache.code_for(source, "spirv", defines, [first, second]), len(compiles)

    first, second = tmp_path / "first", tmp_path / "second"
    first.mkdir(), second.mkdir()
    (second / "v.h").write_text("#define V 1")
    code, _ = compile(W=2)
    assert compile(W=2) == (code, 1)
    assert np.float32(2.5).tobytes() in compile(W=2.5)[0]
    source_cache._entries.clear()
    with monkeypatch.context() as patch:
        patch.setenv("DNNL_LZ_CLANG", "no-such-clang")
        assert compile(W=2) == (code, 2)
        with pytest.raises(ze.CompileError, match="conda install -c conda-forge clang-23"):
            compile(W=3)
    for folder, value in ((second, 7), (first, 9)):
        (folder / "v.h").write_text(f"#define V {value}")
        assert np.float32(2 * value).tobytes() in compile(W=2)[0]


def test_the_cache_goes_by_clangs_own_search_path(compiles, tmp_path, monkeypatch):
    for value in (7, 9):
        (folder := tmp_path / str(value)).mkdir()
        (folder / "v.h").write_text(f"kernel void f(global float *p) {{ *p = {value}; }}")
        monkeypatch.setenv("CPATH", str(folder))
        assert np.float32(value).tobytes() in source_cache.code_for("#include <v.h>", "spirv")


def test_an_error_shows_its_line(engine):
    require_clang()
    with pytest.raises(ze.CompileError) as raised:
        engine.compile("kernel void f(global int *p) {\n\n    *p = oops;\n}")
    lines = str(raised.value).splitlines()
    assert lines[1] == "<source>:3:10: error: use of undeclared identifier 'oops'"
    assert lines[2].endswith("|     *p = oops;")
    with pytest.raises(ze.CompileError, match=r"^<source> defines no kernel"):
        engine.compile("")


def test_a_crash_of_clang_gives_no_stack_and_leaves_no_files(tmp_path, monkeypatch):
    require_clang()
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    source = "kernel void f(global float *p) { *p = sub_group_shuffle_xor(*p, 1); }"
    with pytest.raises(
        ze.CompileError, match=r"for this target\.\nclang gave up.*extensions\n<source>:1"
    ):
        source_cache.code_for(source, "spirv")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("format", "call"),
    [
        ("spirv", "sub_group_ballot(*p).x"),
        ("spirv", "declared(1)"),
        ("ptx", "declared(1)"),
        ("ptx", 'printf("%d")'),
    ],
)
def test_a_failure_after_the_front_end_shows_its_line(format, call):
    require_clang()
    source = f"""int declared(int);
        int helper(global int *p) {{
            return {call};
        }}
        kernel void f(global int *p) {{ p[get_global_id(0)] = helper(p) + get_local_id(0); }}"""
    with pytest.raises(ze.CompileError) as raised:
        source_cache.code_for(source, format)
    place, text, caret = str(raised.value).splitlines()[-3:]
    assert place.startswith(f"<source>:3:20: error: this call of '{call.partition('(')[0]}'")
    assert text[caret.index("^") :] == f"{call};"


def test_blocks_run(engine):
    require_clang()
    source = """
        int (^const twice)(int) = ^(int x) { return 2 * x; };
        kernel void f(global int *p) {
            int first = p[0];
            int (^add)(int) = ^(int x) { return x + first; };
            int (^next)(int) = ^(int x) { return x + 1; };
            p[1] = next(add(twice(p[1])));
        }"""
    memory = engine.from_numpy(np.int32([100, 7]))
    engine.compile(source).kernel("f")(1, 1, memory)
    assert memory[1].item() == 115


def test_a_vector_takes_only_its_own_type(engine):
    require_clang()
    source = "kernel void f(global float *y, float2 v, uint2 n) { *y = v.y + n.y; }"
    for format in ("spirv", "ptx"):
        parameters = ze.read_interface(source_cache.code_for(source, format)).kernels["f"]
        assert [parameter.pointee for parameter in parameters] == ["float", "float", "uint"]
    kernel, pair, counts = engine.compile(source).kernel("f"), np.float32([1, 2]), np.int32([3, 4])
    for given in (pair, (1, 2.0), pair.tobytes(), pair.view("f4,f4")):
        kernel(1, 1, y := poisoned(engine, 1), given, counts)
        assert y.item() == 6
    for wrong in (counts, pair.astype(">f4"), np.float64(1)):
        with pytest.raises(TypeError, match="vector of float, which takes 2 values of float32"):
            kernel(1, 1, y, wrong, counts)
    for wrong in (1.0, y):
        with pytest.raises(TypeError, match="vector of float, which takes a tuple"):
            kernel(1, 1, y, wrong, counts)


def test_a_pointer_to_double_takes_bytes_or_a_lent_array(engine):
    require_clang()
    if not engine.device.module.fp64:
        pytest.skip("the device lacks double precision")
    kernel = engine.compile("kernel void f(global double *y) { *y += 1; }").kernel("f")
    kernel(1, 1, y := engine.from_numpy(np.ones(1).view(np.uint8)))
    assert y.numpy().view(np.float64) == 2
    with pytest.raises(TypeError, match=r"no Memory holds doubles.*view\(np.uint8\)"):
        kernel(1, 1, poisoned(engine))
    if engine.device.type == "cpu" and not exchange.hides_memory(engine.device):
        kernel(1, 1, lent := np.ones(1))
        assert lent == 2
        with pytest.raises(TypeError, match="points to double, but got int64"):
            kernel(1, 1, np.zeros(1, np.int64))


@pytest.mark.parametrize(
    ("source", "options", "error", "message"),
    [
        (SAMPLE, {}, TypeError, "read_text"),
        ("saxpy.cl", {}, ValueError, "read_text"),
        ("", {"defines": ["A"]}, TypeError, "must map names"),
        ("", {"defines": {"A B": 1}}, ValueError, "not a macro's name"),
        ("", {"defines": {"A": None}}, TypeError, "a str or a number"),
        ("", {"defines": {"A": "\0"}}, ValueError, "one line"),
        ("", {"defines": {"A": np.inf}}, ValueError, "finite"),
        ("", {"include_dirs": [SAMPLE]}, ValueError, "not a directory"),
    ],
)
def test_bad_arguments_of_compile(engine, source, options, error, message):
    with pytest.raises(error, match=message):
        engine.compile(source, **options)


@pytest.mark.parametrize("format", ["spirv", "ptx"])
def test_both_formats_know_what_pointers_point_to(format):
    require_clang()
    parameters = ze.read_interface(source_cache.code_for(SOURCE, format)).kernels["typed"]
    assert [parameter.pointee for parameter in parameters] == POINTEES
    assert [parameter.is_const for parameter in parameters[:3]] == [False, True, False]


def test_a_memory_of_another_type_is_refused(engine, module):
    def memory(dtype):
        return engine.empty(lz.MemoryDesc((16,), dtype))

    typed, local = module.kernel("typed"), ze.LocalMemory(4)
    fitting = [memory(dtype) for dtype in FITTING]
    typed(1, 1, *fitting, local)
    typed(1, 1, *[engine.context.alloc_device(engine.device, 64)] * len(fitting), local)
    # Each of these has just been accepted for another pointer.
    for index, wrong in enumerate(fitting[n] for n in (2, 0, 0, 6, 1, 2)):
        args = [*fitting[:index], wrong, *fitting[index + 1 :], local]
        message = rf"args\[{index}\] of typed points to {POINTEES[index]}.*got {wrong.dtype}.*view"
        with pytest.raises(TypeError, match=message):
            typed(1, 1, *args)
        with pytest.raises(TypeError, match=message), engine.record() as commands:
            commands.append_launch(typed, 1, 1, args)


def test_bad_calls(engine, scale):
    x = poisoned(engine)
    with lz.Engine(engine.device, context=engine.context) as other:
        with pytest.raises(ValueError, match=r"args\[1\] of scale belongs to another engine"):
            scale(1, 64, x, poisoned(other), 1.0)
        orphan = other.load_module(SAMPLE).kernel("saxpy")
    with pytest.raises(ValueError, match="destroyed"):
        orphan(1, 1, None, None, 1.0, 0)
    with pytest.raises(TypeError, match="takes 3 args; got 2"):
        scale(1, 64, x, x)
    with pytest.raises(TypeError, match=r"args\[0\] of scale must be"):
        scale(1, 64, [1.0], x, 1.0)
    with pytest.raises(ValueError, match="nbytes must be at least 0"):
        scale(1, 64, x, x, 1.0, nbytes=-1)
    with pytest.raises(TypeError, match="flops must be a number"):
        scale(1, 64, x, x, 1.0, flops="many")
    with pytest.raises(TypeError, match="belongs to no engine"):
        ze.Module.from_file(engine.context, engine.device, SAMPLE).kernel("saxpy")(1, 1)


def test_a_kernel_does_not_keep_its_engine_and_outlives_it(device):
    engine = lz.Engine(device)
    saxpy, gone = engine.load_module(SAMPLE).kernel("saxpy"), weakref.ref(engine)
    gc.disable()
    try:
        del engine
        assert gone() is None
    finally:
        gc.enable()
    saxpy(1, 1, None, None, 1.0, 0)


def test_the_profiler_is_told_the_work(engine, scale):
    x = poisoned(engine)
    with engine.record() as commands:
        commands.append_launch(scale, 1, 64, (x, x, 1.0), label="recorded", nbytes=3e3, flops=1)
    with lz.Profiler(engine, copy_gb_per_s=10) as profile:
        scale(1, 64, x, x, 1.0, nbytes=512, flops=64)
        scale(1, 64, x, x, 1.0, label="uncounted")
        engine.execute(commands)
    counts = [(row.name, row.nbytes) for row in profile.records]
    assert counts == [("scale", 512), ("uncounted", None), ("recorded", 3000)]


@pytest.mark.differential
def test_pytorchs_tensors_are_used_in_place(engine, scale):
    torch = require_module("torch")
    kind, number = exchange.native_device(engine.device)
    place = {exchange.CPU: "cpu", exchange.CUDA: f"cuda:{number}"}.get(kind, "xpu")
    weight = torch.nn.Parameter(torch.arange(1 << 20, dtype=torch.float32, device=place))
    y = torch.full((1024, 1024), torch.nan, device=place)
    scale(1 << 14, 64, y, weight, 2.0)
    assert torch.equal(y.flatten(), 2 * weight)
    with pytest.raises(ValueError, match=r"args\[1\] of scale is not contiguous"):
        scale(1, 64, y, y.T, 1.0)
    with pytest.raises(TypeError, match=r"args\[1\] of scale points to float.*got float16"):
        scale(1, 64, y, y.half(), 1.0)
    with pytest.raises(TypeError, match=r"args\[1\] of scale: .*got float64"):
        scale(1, 64, y, y.double(), 1.0)


@pytest.mark.differential
def test_a_read_only_array_goes_only_to_a_const_pointer(engine, scale):
    if engine.device.type != "cpu":
        pytest.skip("only a CPU's kernels reach NumPy's memory")
    x, y = np.frombuffer(np.ones(64, np.float32).tobytes(), np.float32), np.full(64, np.nan, "f4")
    scale(1, 64, y, x, 3.0)
    assert (y == 3).all()
    with pytest.raises(ValueError, match=r"args\[0\] of scale is read-only"):
        scale(1, 64, x, y, 1.0)
