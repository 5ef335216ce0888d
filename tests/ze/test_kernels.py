"""Modules, kernels and launches."""

import ctypes
import lzma
import struct

import numpy as np
import pytest

from dnnl_lz import ze
from dnnl_lz.ze import _source
from tests.ze.support import FOREIGN, PTX, SAMPLE, SPIRV, driver_calls

OPTIONS = np.dtype([("tag", "i1"), ("offset", "i8"), ("scales", "f4", 3)], align=True)


class Options(ctypes.Structure):
    _fields_ = (("tag", ctypes.c_int8), ("offset", ctypes.c_int64), ("scales", ctypes.c_float * 3))


def codes(device):
    """The sample in the format that `device` takes, and in the other."""
    return (SPIRV, PTX) if device.module.spirv_version else (PTX, SPIRV)


def test_saxpy(rig):
    x, y = np.random.default_rng(0).standard_normal((2, 1000), np.float32)
    (x_buffer, _), (y_buffer, result) = rig.host(x), rig.host(y)
    rig.launch("saxpy", y_buffer, x_buffer, 2.5, 999, groups=16, group_size=64)
    np.testing.assert_allclose(result[:999], 2.5 * x[:999].astype("f8") + y[:999], rtol=1e-6)
    assert result[999] == y[999]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ((-128, -(2**15), -(2**31), -(2**63), -0.1), None),
        ((127, 2**15 - 1, 2**31 - 1, 2**63 - 1, np.inf), None),
        ((255, 2**16 - 1, 2**32 - 1, 2**64 - 1, 3), (-1, -1, -1, -1, 3)),
        ((True, np.int8(-3), np.uint64(7), np.int32(-9), np.float16(1.5)), None),
    ],
)
def test_numbers_are_packed_by_the_parameter_type(rig, given, expected):
    (integers, got), (reals, got_real) = rig.host(np.zeros(4, "i8")), rig.host(np.zeros(1, "f4"))
    rig.launch("scalars", integers, reals, *given)
    expected = expected or given
    assert got.tolist() == [int(value) for value in expected[:4]]
    assert got_real[0] == np.float32(expected[4])


@pytest.mark.parametrize(
    ("index", "value", "error", "message"),
    [
        (2, 256, ValueError, "at most 255"),
        (2, -129, ValueError, "at least -128"),
        (4, 2**32, ValueError, "at most 4294967295"),
        (5, 2**64, ValueError, "at most 18446744073709551615"),
        (4, 1.0, TypeError, "must be an integer; got 1.0"),
        (4, None, TypeError, "must be an integer"),
        (6, 1e39, ValueError, "range of float32"),
        (6, 10**400, ValueError, "range of float32"),
        (6, "1", TypeError, "must be a number"),
        (0, 4096, TypeError, "must be a Buffer, a Memory or None; got int"),
        (0, np.zeros(4), TypeError, "got ndarray"),
    ],
)
def test_a_wrong_argument_is_refused_before_any_driver_call(rig, index, value, error, message):
    kernel, commands = rig.module.kernel("scalars"), rig.commands()
    args = [None, None, 0, 0, 0, 0, 0.0]
    args[index] = value
    with driver_calls() as calls, pytest.raises(error, match=rf"args\[{index}\] of sc.*{message}"):
        commands.append_launch(kernel, 1, 1, args)
    assert calls == []


def test_unusable_pointers_are_refused(rig):
    buffer = rig.context.alloc_host(64)
    with pytest.raises(TypeError, match=r"optional\(pointer, pointer\) takes 2 args; got 1"):
        rig.launch("optional", buffer)
    with pytest.raises(ValueError, match="multiple of 4 bytes"):
        rig.launch("optional", buffer.view(2), None)
    with pytest.raises(ValueError, match="another context"):
        rig.launch("optional", ze.Context(rig.device.driver).alloc_host(4), None)
    buffer.destroy()
    with pytest.raises(ValueError, match=r"args\[1\] of optional is a destroyed Buffer"):
        rig.launch("optional", None, buffer)


@pytest.mark.parametrize(
    "options",
    [
        np.array((-5, 2**20, (0, 0, 0.5)), OPTIONS)[()],
        Options(-5, 2**20, (0, 0, 0.5)),
        struct.pack("bq3f4x", -5, 2**20, 0, 0, 0.5),
    ],
    ids=["numpy", "ctypes", "bytes"],
)
def test_structs_and_vectors(rig, options):
    buffer, result = rig.host(np.zeros(4, np.float32))
    rig.launch("records", buffer, options, np.float32([1, 2, 3, 4]))
    assert result.tolist() == [-5, 2**20, 0.5, 4]
    with pytest.raises(ValueError, match=r"args\[2\] of records must have 16 bytes; got 32"):
        rig.launch("records", buffer, options, np.zeros(8, np.float32))
    with pytest.raises(TypeError, match=r"args\[1\] of records must be bytes.*got tuple"):
        rig.launch("records", buffer, (1, 2, 3, 4), bytes(16))
    with pytest.raises(ValueError, match=r"args\[2\] of records takes 4 numbers.*got 2"):
        rig.launch("records", buffer, options, (1, 2))


def test_arguments_are_copied_when_appended(rig):
    buffer, result = rig.host(np.zeros((3, 4), np.int32))
    source, _ = rig.host(np.int32([42]))
    kernel, commands = rig.module.kernel("optional"), rig.commands(in_order=True)
    for row, maybe in enumerate([source, None, source]):
        commands.append_launch(kernel, 1, 1, (buffer.view(16 * row), maybe))
    rig.run(commands)
    assert result[:, 0].tolist() == [42, -1, 42]


def test_local_memory(rig):
    buffer, result = rig.host(np.arange(64, dtype=np.int32))
    rig.launch("reverse", buffer, ze.LocalMemory(128), groups=2, group_size=32)
    np.testing.assert_array_equal(result, np.arange(64).reshape(2, 32)[:, ::-1].ravel())
    limit = rig.device.compute.max_local_memory
    with pytest.raises(ValueError, match=f"local memory, but .* has {limit}"):
        rig.launch("reverse", buffer, ze.LocalMemory(limit + 1))
    with pytest.raises(TypeError, match="must be a LocalMemory; got int"):
        rig.launch("reverse", buffer, 128)
    with pytest.raises(ValueError, match="nbytes must be at least 1"):
        ze.LocalMemory(0)


def test_three_axes_and_a_required_group_size(rig):
    buffer, result = rig.host(np.zeros(8 * 6 * 5, np.uint32))
    assert rig.module.kernel("grid").properties.required_group_size == (4, 2, 1)
    rig.launch("grid", buffer, groups=(2, 3, 5), group_size=None)
    np.testing.assert_array_equal(result, np.arange(result.size))
    for _ in range(2):  # Intel's driver would accept the second try.
        with pytest.raises(ValueError, match=r"grid requires \(4, 2, 1\)"):
            rig.launch("grid", buffer, group_size=8)


@pytest.mark.parametrize(
    ("groups", "group_size", "error", "message"),
    [
        (1, 0, ValueError, "group_size must be from 1"),
        (1, 2**20, ValueError, "group_size is .* allows"),
        (1, (64, 64, 64), ValueError, "in all"),
        (1, None, TypeError, "group_size must be given"),
        (-1, 1, ValueError, "groups must be from 0"),
        (2**32, 1, ValueError, "groups must be from 0 to 4294967295"),
        (2**26, 64, ValueError, r"2\*\*32 - 1 work-items"),
        ((1, 1, 1, 1), 1, ValueError, "groups must have one to three values"),
        ((), 1, ValueError, "groups must have one to three values"),
        (1.0, 1, TypeError, "groups must be an integer"),
    ],
)
def test_impossible_grids_are_refused(rig, groups, group_size, error, message):
    with pytest.raises(error, match=message):
        rig.launch("optional", None, None, groups=groups, group_size=group_size)


def test_an_empty_grid_runs_nothing_but_still_signals(rig):
    buffer, result = rig.host(np.int32([5]))
    event, commands = rig.event(), rig.commands()
    commands.append_launch(rig.module.kernel("optional"), (4, 0), 1, (buffer, None), signal=event)
    rig.run(commands)
    assert event.is_signaled
    assert result[0] == 5


def test_the_suggested_group_size_divides_the_grid(rig):
    size = rig.module.kernel("saxpy").suggest_group_size((960, 6))
    assert (960 % size[0], 6 % size[1], size[2]) == (0, 0, 1)


def test_constants_survive_in_the_native_binary(rig):
    buffer, result = rig.host(np.zeros(2, np.int32))
    rig.launch("constants", buffer)
    assert result.tolist() == [7, 0]
    built = ze.Module.from_file(rig.context, rig.device, SAMPLE, constants={10: -4})
    assert isinstance(built.build_log, str)
    native = ze.Module(rig.context, rig.device, built.native_binary(), interface=built.interface)
    for module in (built, native):
        result[:] = 0
        rig.launch("constants", buffer, module=module)
        assert result.tolist() == [7, -4]


@pytest.mark.parametrize(
    ("constants", "error", "message"),
    [
        ({4: 1}, ValueError, r"constants\[4\] is not declared .* \[3, 10\]"),
        ({3: 2**32}, ValueError, r"constants\[3\] must be at most"),
        ({3: 0.5}, TypeError, r"constants\[3\] must be an integer"),
        ({"3": 1}, TypeError, "id must be an integer"),
        ([3], TypeError, "constants must map ids to values"),
    ],
)
def test_wrong_constants_are_refused(rig, constants, error, message):
    with pytest.raises(error, match=message):
        ze.Module.from_file(rig.context, rig.device, SAMPLE, constants=constants)


def test_cut_and_foreign_modules_are_refused(rig):
    own, other = codes(rig.device)
    # PTX that ends between two kernels is a whole module.
    cut = own.rindex(b"ret;") if own is PTX else len(own) // 2
    for code, message in [
        (own[:cut], "cut short"),
        (other, "takes (PTX|SPIR-V)"),
        (b"", "neither SPIR-V nor PTX"),
        (SAMPLE.read_bytes(), "dnnl-lz compile"),
        (rig.module.native_binary(), "pass interface="),
        (FOREIGN[:4] + bytes([0, 9, 1, 0]) + FOREIGN[8:], "SPIR-V 1.9, but|takes PTX"),
    ]:
        with pytest.raises(ValueError, match=message):
            ze.Module(rig.context, rig.device, code)
    with pytest.raises(TypeError, match="code must be bytes; got str"):
        ze.Module(rig.context, rig.device, str(SAMPLE))


def test_a_damaged_native_binary_is_a_build_error(rig):
    binary = rig.module.native_binary()
    for code in (binary[: len(binary) // 2], b"\x7fELF" + bytes(100)):
        with pytest.raises(ze.BuildError, match="zeModuleCreate failed with ZE_RESULT_ERROR_"):
            ze.Module(rig.context, rig.device, code, interface=rig.module.interface)


def test_a_failed_build_carries_the_log(rig):
    if rig.device.module.spirv_version:
        code = SAMPLE.with_name("unlinked.spv").read_bytes()
    else:
        code = PTX.replace(b"ret;", b"missing;")
    expected = "BUILD_FAILURE" if rig.device.driver.wraps_handles else "missing"
    with pytest.raises(ze.BuildError, match=expected):
        ze.Module(rig.context, rig.device, code)


def test_an_unknown_kernel_lists_the_known_ones(rig):
    with pytest.raises(ValueError, match=r"no kernel 'axpy'; it has \('saxpy', "):
        rig.module.kernel("axpy")


def test_a_kernel_of_another_context_is_refused(rig):
    commands = ze.CommandList(ze.Context(rig.device.driver), rig.device)
    with pytest.raises(ValueError, match="another context"):
        commands.append_launch(rig.module.kernel("optional"), 1, 1, (None, None))


def test_damaged_packed_ptx_is_named(tmp_path):
    (tmp_path / "a.ptx.xz").write_bytes(lzma.compress(PTX)[:-20])
    with pytest.raises(ValueError, match=r"a\.ptx\.xz is damaged"):
        _source._unpack(tmp_path / "a.ptx.xz")


def test_from_file_takes_any_name_of_the_pair(rig, tmp_path):
    (tmp_path / "a.b.spv").write_bytes(SPIRV)
    (tmp_path / "a.b.ptx.xz").write_bytes(lzma.compress(PTX))
    for name in ("a.b", "a.b.ptx"):
        module = ze.Module.from_file(rig.context, rig.device, tmp_path / name)
        assert module.kernel_names == rig.module.kernel_names
    with pytest.raises(FileNotFoundError, match=r"other\.(spv|ptx)"):
        ze.Module.from_file(rig.context, rig.device, tmp_path / "other.cl")
