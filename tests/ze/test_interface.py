"""The readers of SPIR-V and PTX. They need no device."""

import array
import contextlib
import re

import pytest
from hypothesis import given, seed, settings, strategies as st

from dnnl_lz import ze
from dnnl_lz.ze import _spirv
from dnnl_lz.ze.interface import pack_constants
from tests.driver import programs
from tests.tools import require_program
from tests.ze.support import PTX, SAMPLE, SPIRV

WORDS = array.array("I", SPIRV)
UNLINKED = SAMPLE.with_name("unlinked.spv").read_bytes()


def instructions():
    """The position, opcode and word count of each instruction of the sample."""
    position = 5
    while position < len(WORDS):
        count, opcode = divmod(WORDS[position], 1 << 16)
        yield position, opcode, count
        position += count


def signature(interface, kernel):
    return [str(parameter) for parameter in interface.kernels[kernel]]


def test_the_sample_has_the_parameters_of_its_source():
    interface = ze.read_interface(SPIRV)
    assert signature(interface, "scalars")[2:] == ["int8", "int16", "int32", "int64", "float32"]
    assert signature(interface, "records") == ["pointer", "bytes[32]", "bytes[16]"]
    assert signature(interface, "reverse") == ["pointer", "local"]
    assert [pointer.alignment for pointer in interface.kernels["scalars"][:2]] == [8, 4]
    assert interface.constants == {3: ze.Constant("int", 4), 10: ze.Constant("int", 4)}


def test_ptx_has_the_interface_of_its_spirv_twin():
    assert ze.read_interface(PTX) == ze.read_interface(SPIRV)


def test_rarer_types():
    interface = ze.read_interface(UNLINKED)
    assert signature(interface, "unlinked")[1:] == ["pointer", "bytes[5]", "bytes[4]", "float16"]
    packed = pack_constants(interface, {1: -2, 2: True})
    assert packed == {1: b"\0\0\0\xc0\0\0\0\0", 2: b"\1\0\0\0\0\0\0\0"}


def test_constants_of_any_type_can_be_written_into_the_code(tmp_path):
    interface, slots = _spirv.read(UNLINKED)
    path = tmp_path / "specialized.spv"
    path.write_bytes(
        _spirv.with_constants(UNLINKED, slots, pack_constants(interface, {1: -2.25, 2: False}))
    )
    text = programs.run(require_program("spirv-dis"), path).stdout
    declared = sorted(re.findall(r"OpSpecConstant.*", text))
    assert declared == ["OpSpecConstant %float -2.25", "OpSpecConstantFalse %bool"]


def test_every_cut_of_a_module_is_refused():
    ends = {4 * position for position, _, _ in instructions()}
    for end in sorted(ends | {*range(24), *range(1, len(SPIRV), 97), len(SPIRV) - 1}):
        with pytest.raises(ValueError, match="not a usable SPIR-V module"):
            ze.read_interface(SPIRV[:end])


def test_ptx_that_is_cut_inside_a_kernel_is_refused():
    with pytest.raises(ValueError, match="cut short"):
        ze.read_interface(PTX[: PTX.rindex(b"}")])


@pytest.mark.parametrize(
    ("opcode", "value", "message"), [(15, 5, "Vulkan"), (14, 1, "64-bit addresses")]
)
def test_modules_for_other_environments_are_refused(opcode, value, message):
    words = array.array("I", WORDS)
    words[1 + next(at for at, found, _ in instructions() if found == opcode)] = value
    with pytest.raises(ValueError, match=message):
        ze.read_interface(words.tobytes())


def check_read_or_refused(code):
    with contextlib.suppress(ValueError):
        interface = ze.read_interface(code)
        assert interface.kernels
        for parameters in interface.kernels.values():
            assert all(item.size > 0 or item.kind == "unsupported" for item in parameters)


# Small values are ids, widths and storage classes; the pairs make instruction headers.
ANY_WORD = (
    st.integers(0, 400)
    | st.builds(lambda count, opcode: count << 16 | opcode, st.integers(0, 8), st.integers(0, 80))
    | st.integers(0, 2**32 - 1)
)
DECLARATIONS = [
    position + offset
    for position, opcode, count in instructions()
    if opcode <= 59 or opcode == 71
    for offset in range(count)
]


@seed(1)
@settings(max_examples=500, deadline=None, database=None)
@given(st.dictionaries(st.sampled_from(DECLARATIONS), ANY_WORD, min_size=1, max_size=8))
def test_fuzzed_spirv_is_read_or_refused(changes):
    words = array.array("I", WORDS)
    for position, word in changes.items():
        words[position] = word
    check_read_or_refused(words.tobytes())


@seed(2)
@settings(max_examples=200, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 80), st.lists(st.integers(0, 8), max_size=5))))
def test_random_instructions_are_read_or_refused(program):
    words = array.array("I", WORDS)
    for opcode, operands in program:
        words.extend([(len(operands) + 1) << 16 | opcode, *operands])
    check_read_or_refused(words.tobytes())


@seed(3)
@settings(max_examples=100, deadline=None, database=None)
@given(st.integers(0, len(PTX)), st.integers(0, 200), st.binary(max_size=8))
def test_fuzzed_ptx_is_read_or_refused(position, removed, inserted):
    check_read_or_refused(PTX[:position] + inserted + PTX[position + removed :])
