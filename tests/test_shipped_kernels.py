"""The committed SPIR-V and PTX are those of today's sources. This needs no compiler."""

import dataclasses
import shutil

import pytest

import dnnl_lz as lz
from dnnl_lz._kernels import checkout, manifest, module_cache
from dnnl_lz._kernels.plan import Launch
from dnnl_lz._kernels.target import Target
from dnnl_lz.ze import _seal
from tools.kernels import variants
from tools.kernels.store import ROOT, Store

VARIANTS = variants.under(ROOT)
ADVICE = "run `make kernels`"


def test_there_is_one_binary_for_each_variant():
    expected = {variant.file for variant in VARIANTS}
    listed = {b.path.name for kernel in manifest.kernels() for b in manifest.binaries(kernel)}
    assert expected and listed == expected, ADVICE
    expected |= {manifest.NAME, checkout.RECORDS}
    assert {path.name for path in manifest.DIRECTORY.iterdir()} == expected, ADVICE


def test_no_binary_is_stale():
    store = Store()
    for variant in VARIANTS:
        assert store.is_intact(variant), f"{variant.file}: {ADVICE}"
        checkout.require_current(store.directory / variant.file)


def test_every_header_counts_as_a_source():
    counted = {ROOT / name for record in Store().records.values() for name in record["files"]}
    # Only users' kernels get the built-ins.
    assert counted >= set(ROOT.rglob("*.h")) - set(ROOT.glob("builtins/*.h"))


def test_all_spirv_has_its_checksum():
    assert all(_seal.is_sealed(p.read_bytes()) for p in manifest.DIRECTORY.glob("*.spv")), ADVICE


@pytest.mark.parametrize(
    ("architecture", "narrow", "wide"),
    [
        ("x86_64", "cpu.spv", "cpu.spv"),
        ("xe", "gpu.spv", "gpu.wide.spv"),
        ("sm_75", "sm_75.wide.ptx.xz", "sm_75.wide.ptx.xz"),
        ("sm_80", "sm_80.ptx.xz", "sm_75.wide.ptx.xz"),
        ("sm_120", "sm_80.ptx.xz", "sm_75.wide.ptx.xz"),
    ],
)
def test_each_target_has_its_binary_and_that_ones_contract(architecture, narrow, wide):
    target = Target.named(architecture, 1)
    for is_wide, ending in enumerate((narrow, wide)):
        assert manifest.binary("sum", target, bool(is_wide)).path.name == f"sum.{ending}"
        contract = manifest.contract("sum", target, bool(is_wide))
        assert contract.wide == (ending == wide)
        assert contract.size_of("idx") == (8 if contract.wide else 4)


def test_a_checkout_runs_no_kernel_that_is_behind_its_source(engine, tmp_path, monkeypatch):
    root, binary = shutil.copytree(ROOT, tmp_path / "spirv"), manifest.binary
    monkeypatch.setattr(manifest, "binary", lambda *choice: binary(*choice, root / "bin"))
    monkeypatch.setattr(module_cache, "_shipped_source", module_cache._shipped_source.__wrapped__)
    cache = module_cache.ModuleCache(engine.context, engine.device, "")
    launch = Launch("sum", {}, (1, 1, 1), (1, 1, 1), (), 0)
    (root / "common" / "types.h").write_text("#error")
    with pytest.raises(ValueError, match=r"types\.h has changed\. Run `make kernels`"):
        cache.shipped(launch, engine.target)
    shutil.rmtree(root / "ops")  # As in the wheel.
    assert cache.shipped(launch, engine.target).name == "sum"


def test_hopper_with_an_old_driver_takes_the_binaries_of_earlier_gpus():
    hopper = Target.named("sm_90", 132)
    older = dataclasses.replace(hopper, matrix_instructions=frozenset({"mma"}))
    for target, name, is_clustered in ((hopper, "sm_90", True), (older, "sm_80", False)):
        assert manifest.binary("softmax", target, False).path.name == f"softmax.{name}.ptx.xz"
        (launch,) = lz.SoftmaxForward(target, ((512, 100_000), "f32"), axis=1).plan.launches
        assert (launch.groups[0] > 512) == is_clustered
