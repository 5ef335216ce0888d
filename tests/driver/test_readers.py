"""The SPIR-V and PTX readers on their own, under AddressSanitizer and UBSan."""

import re

import pytest

from tests.driver.raw import KERNELS

HEAD = ".version 7.0\n.target sm_75\n.address_size 64\n"


def test_both_formats_give_the_same_signatures(read):
    from_spirv, from_ptx = (read(KERNELS / f"kernels.{kind}").stderr for kind in ("spv", "ptx"))
    assert sorted(from_spirv.splitlines()) == sorted(from_ptx.splitlines())
    assert "locals pointer:8@0 local:8@8 local:8@16\n" in from_ptx
    assert "arguments pointer:8@0 value:1@8 value:32@16 value:2@48 pointer:8@56 v" in from_ptx


@pytest.mark.parametrize("name", ["kernels.spv", "kernels.ptx"])
def test_damaged_modules_never_crash_a_reader(read, name):
    done = read(KERNELS / name, "fuzz")
    assert done.returncode == 0, done.stderr
    refusals, rounds = map(int, done.stdout.split(" of "))
    assert 0 < refusals < rounds


def test_ptx_constants(read):
    tokens = "__spec_12, __spec_12_5, __spec_1, __spec_120_6, x__spec_12; // __spec_1_x"
    assert read(HEAD + tokens).stdout.rstrip() == HEAD + "4000000000, 4000000000, 0, 6, x__spec_12;"
    for token in ("__spec_1_x", "__spec_1_4294967296"):
        assert f"{token} is not of the form" in read(HEAD + token).stderr


def test_ptx_edits_keep_line_numbers(read):
    original = (KERNELS / "kernels.ptx").read_text()
    prepared = read(KERNELS / "kernels.ptx", "chained").stdout
    assert prepared.count("\n") == original.count("\n")
    assert prepared.count("griddepcontrol.wait") == original.count(".entry")
    assert re.search(r"\.version 7\.8\s+\.target sm_90\s", prepared)
    assert ".ptr .shared" not in prepared
    assert "griddepcontrol" not in read(KERNELS / "kernels.ptx").stdout


def test_a_local_argument_is_rebased_whatever_its_load_is_named(read):
    text = HEAD + ".entry k(.param .u64 .ptr .shared p) { ld.param::entry.u64 %rd1, [p]; }"
    assert "add.s64 %rd1, %rd1, %base;" in read(text).stdout


def test_a_kernel_that_places_its_own_wait(read):
    text = HEAD + ".entry a() { ret; }\n.entry b() { mov.u32 %r1, 0; __await_previous; ret; }\n"
    text += ".entry c() { ret; // __await_previous;\n}"
    first, second, third = read(text, "chained").stdout.split(".entry")[1:]
    assert [part.count("griddepcontrol.wait") for part in (first, second, third)] == [1, 1, 1]
    assert second.index("mov.u32 %r1") < second.index("griddepcontrol.wait")
    assert read(text).stdout == text.replace("0; __await_previous;", "0; ")
    assert "must be followed by a semicolon" in read(HEAD + "__await_previous ret;").stderr


@pytest.mark.parametrize(
    ("parameters", "reason"),
    [
        (".param .u64 .ptr .const .align 4 p", "constant memory"),
        (".param .u32 .ptr .global .align 4 p", "64-bit pointers"),
        (".param .align 4 .b8 p[4097]", "limit of 256 arguments in 4096 bytes"),
        (", ".join([".param .u8 p"] * 257), "limit of 256 arguments"),
        (".param .texref p", "cannot pass"),
    ],
    ids=["constant", "narrow", "large", "many", "texture"],
)
def test_ptx_parameters_that_cannot_be_passed(read, parameters, reason):
    assert reason in read(f"{HEAD}.entry k({parameters}) {{ ret; }}").stderr


@pytest.mark.parametrize(("limit", "left"), [("__spec_1", ""), ("__spec_1_40", ".maxnreg 40")])
def test_a_register_limit_of_zero_is_left_out(read, limit, left):
    done = read(f"{HEAD}.entry k()\n.maxnreg {limit}\n{{\nret;\n}}\n")
    assert done.stdout.splitlines()[-4].strip() == left


def test_a_cluster_size_of_zero_is_left_out(read):
    for size, is_kept in [("__spec_1", False), ("__spec_1, 1, 1", False), ("__spec_1_2", True)]:
        done = read(f"{HEAD}.entry k()\n.reqnctapercluster {size}\n{{\nret;\n}}\n")
        assert done.returncode == 0, done.stderr
        assert (".reqnctapercluster" in done.stdout) == is_kept
        assert "," not in done.stdout


def test_a_tensor_map_is_an_aligned_argument_of_its_size(read):
    def with_map(parameter, number=1):
        body = f"{{ mov.b64 %rd1, __tensor_map_{number}; }}"
        return read(f"{HEAD}.entry k(.param .u32 n, .param {parameter}) {body}")

    assert "mov.b64 %rd1, map;" in with_map(".align 64 .b8 map[128]").stdout
    for wrong in [(".align 8 .b8 map[128]",), (".align 64 .b8 map[64]",), (".u64 map", 2)]:
        assert "names no argument of 128 bytes" in with_map(*wrong).stderr
