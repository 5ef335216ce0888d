"""The kernel build on small kernels: their targets, their contracts, and what is rebuilt when."""

import struct
import subprocess

import numpy as np
import pytest

from dnnl_lz._kernels import compiler, manifest
from dnnl_lz._kernels.target import Target
from tests.tools import require_clang, require_program
from tools.kernels import build, history, ptx_tools, variants
from tools.kernels.outside import Failure
from tools.kernels.store import Store
from tools.kernels.variants import BuildError

HEADER = """
#define SPEC(id) SPEC_CONSTANT(id, 0)
#define FACTOR SPEC(3)
#define TERMS (LAST + 1)
#define SMALL 0x1p-12f
#define LARGE (3L << 61)
#define TWICE (2 * FACTOR)
enum Place { FIRST, LAST = 2 };
typedef struct Entry { short code; } Entry;
typedef struct {
    char flag;
    long count;
    struct { int step; float weight; } terms[TERMS];
} Params;
"""
BODY = """
#include "common/params.h"
kernel void NAME(Params p, global long *out) {
    *out = p.flag + p.count + p.terms[1].step * (long)p.terms[1].weight + p.terms[2].step + EXTRA;
}
"""
HOPPER_ONLY = """// build: sm_90a ptx=8.3 -DWAITING=0
kernel void hopper(global int *out) {
    if (SPEC_CONSTANT(1, 0) == 77)
        __asm__ volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(WAITING));
}
"""
VALUE = {"flag": -1, "count": 2**64 + 2**40, "terms": [None, {"step": -3, "weight": 5}]}


def add_kernel(root, name, *declarations):
    lines = "".join(f"// build: {line} -DEXTRA=0\n" for line in declarations)
    (root / "ops" / f"{name}.cl").write_text(lines + BODY.replace("NAME", name))


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def contract_of(root, kernel="small"):
    (variant,) = variants.declared(root / "ops" / f"{kernel}.cl")
    return manifest.Contract(kernel, variant.wide, Store(root).contract(variant))


@pytest.fixture
def root(tmp_path):
    """A tree with one kernel, which is built."""
    require_clang()
    for folder in ("ops", "common"):
        (tmp_path / folder).mkdir()
    (tmp_path / "common" / "params.h").write_text(HEADER)
    add_kernel(tmp_path, "small", "gpu")
    assert build.build(tmp_path) == ["small.gpu.spv"]
    return tmp_path


def test_the_contract_is_what_the_source_declares(root):
    contract = contract_of(root)
    assert contract.arguments == ("p", "out")
    assert contract.constants == {"FACTOR": 3}
    assert contract.enums == {"Place": {"FIRST": 0, "LAST": 2}}
    assert contract.limits == {"TERMS": 3, "SMALL": 2**-12, "LARGE": 3 << 61}
    assert contract.offsets("Params") == {"flag": 0, "count": 8, "terms": 16}
    assert (contract.size_of("Params"), contract.size_of("Entry")) == (40, 2)
    assert contract.pack("Params", VALUE) == struct.pack("bqififif", -1, 2**40, 0, 0, -3, 5, 0, 0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"size": 1}, "small: Params has no member 'size'"),
        ({"terms": [{"step": 1}]}, r"Params.terms\[0\] lacks the member 'weight'"),
        ({"terms": [None] * 4}, "Params.terms has 4 items; the limit is 3"),
        ({"terms": [(1, 2.0)]}, r"terms\[0\] must be a mapping of step, weight"),
        ({"count": 1.5}, "Params.count must be an integer"),
    ],
)
def test_packing_names_what_does_not_fit(root, change, message):
    with pytest.raises(ValueError, match=message):
        contract_of(root).pack("Params", VALUE | change)


def test_a_kernel_reads_what_was_packed_in_any_order_of_members(root, engine):
    add_kernel(root, "small", "sm_75" if engine.target.capability else "gpu")
    edit(root / "common" / "params.h", "int step; float weight;", "float weight; int step;")
    (name,) = build.build(root)
    kernel = engine.load_module(root / "bin" / name).kernel("small")
    out = engine.from_numpy(np.zeros(2, np.int32))
    params = contract_of(root).pack("Params", VALUE)
    with engine.record() as commands:
        commands.append_launch(kernel, groups=1, group_size=1, args=(params, out))
    engine.execute(commands)
    assert out.numpy().view(np.int64) == -1 + 2**40 - 15


def test_only_a_change_of_code_or_flags_rebuilds(root):
    header = root / "common" / "params.h"
    add_kernel(root, "other", "cpu")
    assert build.build(root) == ["other.cpu.spv"]
    edit(header, "long count;", "/* A comment. */\n\n long\n count ;")
    edit(header, "0x1p-12f", "0.5f")
    assert build.build(root) == []
    assert contract_of(root).limits["SMALL"] == 0.5
    edit(root / "ops" / "other.cl", "-DEXTRA=0", "-DEXTRA=0 -cl-mad-enable")
    assert build.build(root) == ["other.cpu.spv"]
    edit(header, "LAST = 2", "LAST = 3")
    assert build.build(root, ["sm*.gpu"]) == ["small.gpu.spv"]
    assert build.build(root) == ["other.cpu.spv"]
    (root / "ops" / "other.cl").unlink()
    (root / "bin" / "small.gpu.spv").write_bytes(b"damaged")
    assert build.build(root) == ["small.gpu.spv"]
    assert not list(root.glob("bin/other*"))


def test_a_change_of_the_tools_rebuilds_what_it_changes(root, monkeypatch):
    add_kernel(root, "other", "sm_80", "gpu")
    build.build(root)
    compile_ptx = compiler.compile_ptx
    monkeypatch.setattr(compiler, "compile_ptx", lambda *given: compile_ptx(*given) + b"\n")
    assert build.build(root) == ["other.sm_80.ptx.xz"]


def test_a_failure_keeps_what_was_built_before_it(root):
    add_kernel(root, "other", "gpu")
    (root / "ops" / "wrong.cl").write_text("// build: sm_80\nkernel void wrong() { oops; }")
    with pytest.raises(compiler.CompileError, match="oops"):
        build.build(root)
    assert build.build(root, ["other"]) == []


def test_a_target_gets_the_most_specific_binary(root):
    add_kernel(root, "tuned", "default", "sm_90", "sm_90a", "xe")
    build.build(root)
    expected = {"x86_64": "cpu", "xe": "xe", "sm_89": "sm_80", "sm_90": "sm_90a", "sm_100": "sm_90"}
    for architecture, variant in expected.items():
        binary = manifest.binary("tuned", Target.named(architecture, 1), False, root / "bin")
        assert binary.path.name.split(".")[1] == variant


def test_a_kernel_can_be_for_one_architecture_alone(root):
    (root / "ops" / "hopper.cl").write_text(HOPPER_ONLY)
    assert build.build(root) == ["hopper.sm_90a.ptx.xz"]
    assert manifest.binary("hopper", Target.named("sm_90", 1), False, root / "bin").path.exists()
    for architecture, wide in [("sm_90", True), ("sm_89", False), ("sm_100", False), ("xe", False)]:
        with pytest.raises(ValueError, match=f"not built for {architecture} .* hopper.sm_90a"):
            manifest.binary("hopper", Target.named(architecture, 1), wide, root / "bin")

    ptx = Store(root).content(*variants.declared(root / "ops" / "hopper.cl"))
    assert b".version 8.3\n.target sm_90a" in ptx
    require_program("ptxas")
    assert ptx_tools.architectures("sm_90a") == ["sm_90a"]
    ptx_tools.assemble(ptx, "sm_90a")
    with pytest.raises(Failure, match="wgmma"):
        ptx_tools.assemble(ptx.replace(b"sm_90a", b"sm_90"), "sm_100")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("// build: hopper", "'hopper' is no variant"),
        ("// build: gpu", "declares the variant gpu twice"),
        ("// build: sm_999", "needs a PTX version"),
        ("#define AGAIN SPEC(3)", "share the id 3"),
        ("enum { NAMELESS };", "needs a tag"),
        ("typedef struct Link { global int *next; } Link;", "cannot write the member next"),
    ],
)
def test_what_cannot_be_kept_to_fails_the_build(root, text, message):
    edit(root / "ops" / "small.cl", "kernel void", f"{text}\nkernel void")
    with pytest.raises(BuildError, match=message):
        build.build(root)


def test_history_tells_which_binaries_changed(root):
    def commit():
        for words in (["add", "."], ["commit", "-qm", "Change"]):
            subprocess.run([*git, *words], check=True)

    git = [require_program("git"), "-C", root, "-c", "user.name=A", "-c", "user.email=a@a.invalid"]
    subprocess.run([*git, "init", "-qb", "main"], check=True)
    commit()
    assert history.changed(Store(root)) == set()
    for name in ("first", "second", "third"):
        add_kernel(root, name, "gpu")
        build.build(root)
        commit()
        if name == "first":
            assert history.changed(Store(root)) == {"first.gpu.spv"}
            subprocess.run([*git, "checkout", "-qb", "topic"], check=True)
    assert history.changed(Store(root)) == {"second.gpu.spv", "third.gpu.spv"}
