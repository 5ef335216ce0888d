"""`dnnl-lz compile`, and the examples of the pages that show it."""

import os
import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from dnnl_lz import cli, ze
from dnnl_lz._kernels import compiler
from tests.tools import require_clang
from tests.ze.support import FOREIGN, PTX, SAMPLE

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture
def _clang():
    require_clang()


def code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def compile_source(*arguments):
    return cli.main(["compile", *map(str, arguments)])


@pytest.mark.usefixtures("_clang")
def test_the_committed_test_kernels_match_their_sources(tmp_path, capsys):
    assert compile_source(SAMPLE, "-o", tmp_path / "new") == 0
    assert "kernel saxpy(pointer, pointer, float32, int32)\n" in capsys.readouterr().out
    assert compile_source(SAMPLE.with_stem("unlinked"), "--only=spirv", "-o", tmp_path / "new") == 0
    built = sorted((tmp_path / "new").iterdir())
    assert [path.name for path in built] == ["sample.ptx", "sample.spv", "unlinked.spv"]
    assert b".reqntid 4, 2, 1" in built[0].read_bytes()
    for path in built:
        committed = SAMPLE.with_name(path.name).read_bytes()
        assert ze.read_interface(path.read_bytes()) == ze.read_interface(committed)


@pytest.mark.usefixtures("_clang")
def test_macros_and_headers_reach_the_kernel(engine, tmp_path):
    (tmp_path / "my headers").mkdir()
    (tmp_path / "my headers" / "base.h").write_text("#define BASE 40\n")
    source = tmp_path / "-a b.v2.cl"
    source.write_text('#include "base.h"\nkernel void f(global int *p) { *p = BASE + MORE; }')
    assert compile_source(source, "-D", "MORE=2", "-I", tmp_path / "my headers") == 0
    out = engine.from_numpy(np.int32([0]))
    with engine.record() as commands:
        commands.append_launch(engine.load_module(source).kernel("f"), 1, 1, (out,))
    engine.execute(commands)
    assert out.numpy()[0] == 42


def check_stale(engine, path, message):
    for load in (engine.load_module, partial(ze.Module.from_file, engine.context, engine.device)):
        with pytest.raises(ValueError, match=f"out of date: .*{message}.*dnnl-lz compile"):
            load(path)


@pytest.mark.usefixtures("_clang")
@pytest.mark.parametrize("output", ["src", "build/deep"])
def test_a_binary_loads_only_while_its_sources_stand(engine, tmp_path, output):
    files = {
        "src/f.cl": '#include "near.h"\nkernel void f(global int *p) { *p = VALUE; }',
        "src/near.h": '#include "far $1 #2 é.h"',
        "my headers/far $1 #2 é.h": "#define VALUE 1",
    }
    root = tmp_path / "first place"
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    assert compile_source(root / "src/f.cl", "-I", root / "my headers", "-o", root / output) == 0
    root = root.rename(tmp_path / "moved")
    stem = root / output / "f"
    for name, text in files.items():
        (root / name).write_text(f"{text} ")
        os.utime(root / name, (0, 0))
        check_stale(engine, stem, re.escape(f"{Path(name).name} has changed"))
        (root / name).write_text(text)
        assert engine.load_module(stem).kernel_names == ("f",)
    (root / "src/near.h").unlink()
    assert compile_source(root / "src/f.cl", "-o", root / output) == 2
    check_stale(engine, f"{stem}.spv", "near.h is gone")
    (root / "src/f.cl").unlink()
    assert engine.load_module(stem).kernel_names == ("f",)


@pytest.mark.usefixtures("_clang")
@pytest.mark.parametrize(
    ("text", "written", "message"),
    [
        ('#include "system.h"', "second/v.h", "v.h has changed"),
        ('#include "v.h"', "v.h", "v.h has appeared"),
        ("#include <v.h>", "first/v.h", "v.h has appeared"),
        ('#include "system.h"', "first/v.h", "v.h has appeared"),
        ('#if __has_include("new/w.h")\n#endif', "new/w.h", "w.h has appeared"),
        ("#include <v.h>", "v.h", None),
    ],
)
def test_a_binary_is_stale_once_clang_would_read_other_text(
    engine, tmp_path, text, written, message
):
    def write(name, text):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)

    write("f.cl", f"{text}\nkernel void f() {{}}")
    write("second/system.h", "#pragma clang system_header\n#include <v.h>")
    write("second/v.h", "")
    source = tmp_path / "f.cl"
    assert compile_source(source, "-I", tmp_path / "first", "-I", tmp_path / "second") == 0
    assert b"opencl-c" not in source.with_suffix(".ptx").read_bytes()
    write(written, "#define V 2")
    if message:
        check_stale(engine, source, message)
        assert compile_source(source, "-I", tmp_path / "first", "-I", tmp_path / "second") == 0
    assert engine.load_module(source).kernel_names == ("f",)


def test_a_binary_without_notes_goes_by_its_age(engine, tmp_path):
    source = tmp_path / "f.cl"
    for suffix, code in {".spv": FOREIGN, ".ptx": PTX}.items():
        source.with_suffix(suffix).write_bytes(code.replace(b"made from", b"elsewhere"))
    for text, age, message in [("", 2**32, "f.cl is newer"), ("#include <a.h>", 0, "headers")]:
        source.write_text(text)
        os.utime(source, (age, age))
        check_stale(engine, source, message)
    source.write_text("")
    os.utime(source, (0, 0))
    assert "saxpy" in engine.load_module(source).kernel_names


@pytest.mark.usefixtures("_clang")
def test_an_edit_during_the_compile_is_noticed(tmp_path, monkeypatch, capsys):
    def compile_and_edit(*arguments):
        output = run(*arguments)
        source.write_text("kernel void g() {}")
        return output

    source, run = tmp_path / "f.cl", compiler.run
    source.write_text("kernel void f() {}")
    monkeypatch.setattr(compiler, "run", compile_and_edit)
    assert compile_source(source) == 2
    assert "changed while it was compiled" in capsys.readouterr().err


@pytest.mark.usefixtures("_clang")
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("kernel void f() { oops; }", "undeclared identifier 'oops'"),
        ("int helper(void) { return 1; }", "defines no kernel"),
    ],
)
def test_a_bad_source_writes_nothing(tmp_path, capsys, text, message):
    source = tmp_path / "bad.cl"
    source.write_text(text)
    assert compile_source(source) == 2
    assert message in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.usefixtures("_clang")
def test_spirv_is_written_though_the_ptx_fails(tmp_path, capsys):
    source = tmp_path / "f.cl"
    source.write_text("int g(void); kernel void f(global int *p) { *p = g(); }")
    source.with_suffix(".ptx").write_bytes(PTX)
    assert compile_source(source) == 2
    assert "no definition on NVIDIA GPUs: g." in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["f.cl", "f.spv"]
    assert list(ze.read_interface(source.with_suffix(".spv").read_bytes()).kernels) == ["f"]


def test_what_is_refused_without_compiling(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("DNNL_LZ_CLANG", str(tmp_path / "no-clang"))
    for source, message in [
        (tmp_path / "absent.cl", "is not a file"),
        (SAMPLE.with_suffix(".spv"), "is compiled already"),
        (SAMPLE, "cannot find the compiler"),
    ]:
        assert compile_source(source, "-o", tmp_path) == 2
        assert message in capsys.readouterr().err


def run_examples(page):
    blocks, names = code_blocks(page, "python"), {}
    assert len(blocks) >= 3
    for block in blocks:
        exec(block, names)


@pytest.mark.usefixtures("_clang")
def test_the_examples_of_the_level_zero_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("saxpy.cl").write_text(*code_blocks("level-zero.md", "c"))
    assert compile_source("saxpy.cl") == 0
    run_examples("level-zero.md")


def test_the_examples_of_the_memory_page():
    run_examples("memory.md")
