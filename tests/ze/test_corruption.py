"""Corrupt SPIR-V ends in an exception, whoever compiled it."""

import numpy as np
import pytest

from dnnl_lz import ze
from dnnl_lz.ze import _isolated
from tests.ze.support import FOREIGN, SPIRV

OP_TYPE_VOID, OP_LOAD, OP_STORE = 19, 61, 62
BOUND = 3


@pytest.fixture(autouse=True)
def _takes_spirv(device):
    if device.module.spirv_version is None:
        pytest.skip("the device takes PTX")


def first(words, opcode):
    at = 5
    while words[at] & 0xFFFF != opcode:
        at += int(words[at]) >> 16
    return at


def undefined_id(words):
    words[first(words, OP_STORE) + 1] = words[BOUND]
    words[BOUND] += 1


def wrong_type(words):
    words[first(words, OP_LOAD) + 1] = words[first(words, OP_TYPE_VOID) + 1]


def type_as_value(words):
    words[first(words, OP_STORE) + 2] = words[first(words, OP_TYPE_VOID) + 1]


def unknown_opcode(words):
    words[first(words, OP_STORE)] |= 0x3F00


def damaged(code, damage):
    words = np.frombuffer(code, np.uint32).copy()
    damage(words)
    return words.tobytes()


@pytest.mark.parametrize("damage", [undefined_id, wrong_type, type_as_value, unknown_opcode])
def test_invalid_instructions_are_refused(rig, damage):
    with pytest.raises(ValueError, match="damaged"):
        ze.Module(rig.context, rig.device, damaged(SPIRV, damage))
    with pytest.raises(ze.BuildError):
        ze.Module(rig.context, rig.device, damaged(FOREIGN, damage))


def test_any_flipped_bit_in_our_own_code_is_noticed(rig):
    label = SPIRV.index(b"dnnl_lz checksum")
    # A flip in the checksum's own text leaves a whole module of unknown origin.
    places = np.delete(np.arange(len(SPIRV)), np.s_[label : label + 82])
    rng = np.random.default_rng(0)
    for place in rng.choice(places, 300):
        code = bytearray(SPIRV)
        code[place] ^= 1 << rng.integers(8)
        with pytest.raises(ValueError, match="SPIR-V"):
            ze.Module(rig.context, rig.device, code)


def test_another_compilers_module_runs_with_its_constants(rig):
    module = ze.Module(rig.context, rig.device, FOREIGN, constants={3: 41, 10: -2})
    buffer, values = rig.host(np.zeros(2, np.int32))
    rig.launch("constants", buffer, module=module)
    assert values.tolist() == [41, -2]


def test_only_code_of_unknown_origin_needs_a_child_which_may_not_take_for_ever(rig, monkeypatch):
    monkeypatch.setattr(_isolated, "SECONDS", 0)
    assert ze.Module(rig.context, rig.device, SPIRV).kernel_names
    with pytest.raises(ze.BuildError, match="did not end"):
        ze.Module(rig.context, rig.device, FOREIGN)
