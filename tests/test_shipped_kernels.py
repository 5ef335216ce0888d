"""The committed SPIR-V and PTX are those of today's sources. This needs no compiler."""

import hashlib
import json

import pytest

from spirv import build

MANIFEST = json.loads(build.MANIFEST.read_text())
ADVICE = "run `make kernels`"


def test_there_is_one_binary_for_each_kernel_and_variant():
    expected = {f"{kernel}.{ending}" for kernel in build.kernels() for ending in build.VARIANTS}
    assert expected
    assert {path.name for path in build.BIN.iterdir()} == {*expected, build.MANIFEST.name}, ADVICE
    assert sorted(MANIFEST) == build.kernels(), ADVICE


@pytest.mark.parametrize("kernel", build.kernels())
def test_the_binaries_are_not_stale(kernel):
    assert MANIFEST[kernel]["sources"] == build.source_hash(kernel), ADVICE
    names = [f"{kernel}.{ending}" for ending in build.VARIANTS]
    digests = {name: hashlib.sha256(build.content(build.BIN / name)).hexdigest() for name in names}
    assert MANIFEST[kernel]["binaries"] == digests, ADVICE


def test_every_header_counts_as_a_source():
    counted = {path for kernel in build.kernels() for path in build.sources_of(kernel)}
    assert counted >= set(build.ROOT.rglob("*.h"))
