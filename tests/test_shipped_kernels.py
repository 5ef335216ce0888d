"""The committed SPIR-V and PTX are those of today's sources. This needs no compiler."""

import hashlib
import json
import shutil

import pytest

import dnnl_lz as lz
from dnnl_lz._kernels import module_cache
from dnnl_lz.ze import _seal
from spirv import build

MANIFEST = json.loads(build.MANIFEST.read_text())
ADVICE = "run `make kernels`"


def test_there_is_one_binary_for_each_kernel_and_variant():
    expected = {f"{kernel}.{ending}" for kernel in build.kernels() for ending in build.VARIANTS}
    assert expected
    expected |= {build.MANIFEST.name, build.SOURCES.name}
    assert {path.name for path in build.BIN.iterdir()} == expected, ADVICE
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


def test_all_spirv_has_its_checksum():
    assert all(_seal.is_sealed(path.read_bytes()) for path in build.BIN.glob("*.spv")), ADVICE


def test_a_checkout_runs_no_kernel_that_is_behind_its_source(device, tmp_path, monkeypatch):
    assert json.loads(build.SOURCES.read_text()) == build.source_digests(), ADVICE
    root, desc = shutil.copytree(build.ROOT, tmp_path / "spirv"), lz.MemoryDesc((4,), "f32")
    monkeypatch.setattr(module_cache, "KERNEL_DIRECTORY", root / "bin")
    (root / "common" / "types.h").write_text("#error")
    with pytest.raises(ValueError, match=r"types\.h has changed\. Run `make kernels`"):
        lz.Sum(lz.Engine(device), [desc])
    for source in root.glob("*.cl"):  # As in the wheel.
        source.unlink()
    assert lz.Sum(lz.Engine(device), [desc]).implementation
