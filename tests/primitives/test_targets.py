"""Plans for targets that are not at hand, and building many plans at once."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz import _reference as reference
from dnnl_lz._kernels import manifest
from dnnl_lz._kernels.plan import ALIGNMENT, Local
from dnnl_lz._planning.core.contracts import ANY_KERNEL, Call, limit, usual_contract

from .harness import run
from .test_contract import BUILDERS, SRC

ARCHITECTURES = ["x86_64", "xe", "sm_75", "sm_90", "sm_120"]


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("name", BUILDERS)
def test_every_primitive_plans_within_what_its_target_can_do(name, architecture):
    target = lz.Target.named(architecture, 8)
    primitive = BUILDERS[name](target, SRC)
    assert primitive.engine is None
    assert primitive.implementation.startswith(f"{target.schedule}:")
    assert primitive.plan.launches
    for launch in primitive.plan.launches:
        assert np.prod(launch.group_size) <= target.group_limit
        assert manifest.binary(launch.kernel, target, launch.wide).runs_on(target)
        assert f"  {launch.kernel}: " in str(primitive.plan)


@pytest.mark.parametrize("name", BUILDERS)
def test_a_plan_does_not_depend_on_the_engine(engine, name):
    assert BUILDERS[name](engine.target, SRC).plan == BUILDERS[name](engine, SRC).plan


def test_a_plan_prints_its_constants_and_what_it_passed_over():
    pooling = lz.PoolingForward(lz.Target.named("sm_90", 132), SRC, "max", kernel=3)
    text = str(pooling.plan)
    assert text.startswith("gpu:windowed on sm_90")
    assert "KERNEL_H=3" in text
    assert "not gpu:global: the window is not the whole image" in text


def test_planned_primitives_run_once_they_are_built(engine):
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=(3, length)).astype(np.float32) for length in (8, 100, 100)]
    planned = [lz.SoftmaxForward(engine.target, lz.MemoryDesc(x.shape, "f32")) for x in arrays]
    with pytest.raises(TypeError, match=r"only planned.*build\(engine"):
        planned[0](src=engine.from_numpy(arrays[0]))
    lz.build(engine, [*planned, planned[0]])
    lz.build(engine, planned)
    for primitive, x in zip(planned, arrays, strict=True):
        expected = reference.softmax_forward(x)["dst"]
        reference.assert_within(run(primitive, {"src": x})["dst"], expected)
    assert lz.SoftmaxBackward(planned[0]).engine is engine


def test_threads_may_build_the_same_primitives(engine):
    planned = [lz.SoftmaxForward(engine.target, lz.MemoryDesc((n, 8), "f32")) for n in range(1, 9)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: lz.build(engine, planned), range(4)))
    assert {primitive.engine for primitive in planned} == {engine}


def test_nothing_is_built_if_one_primitive_does_not_suit(engine):
    good = lz.SoftmaxForward(engine.target, SRC)
    other = replace(engine.target, compute_units=engine.target.compute_units + 1)
    refusals = [
        (lz.SoftmaxForward(other, SRC), ValueError, r"primitives\[1\] was planned for"),
        (lz.SoftmaxForward(lz.Engine(engine.device), SRC), ValueError, "another engine"),
        ("softmax", TypeError, "must be a Primitive"),
    ]
    for bad, error, message in refusals:
        with pytest.raises(error, match=message):
            lz.build(engine, [good, bad])
    assert good.engine is None


@pytest.mark.parametrize(
    ("architecture", "units", "message"),
    [("sm_70", 1, "'sm_75' or later"), ("arm", 1, "got 'arm'"), ("xe", 0, "at least 1")],
)
def test_bad_targets(architecture, units, message):
    with pytest.raises(ValueError, match=message):
        lz.Target.named(architecture, units)


def test_a_name_that_the_kernel_lacks_is_refused():
    contract = usual_contract("softmax")
    with pytest.raises(KeyError, match="no parameter output"):
        Call(pointers={"output": None}).arguments(contract)
    with pytest.raises(KeyError, match="TAKES_ROOT"):
        Call({"TAKES_ROOT": 1}).specialization(contract)
    with pytest.raises(ValueError, match="shape"):
        Call().arguments(contract)


def test_the_hosts_alignment_is_the_kernels_widest_access():
    assert limit(ANY_KERNEL, "VECTOR_BYTES") == ALIGNMENT


@pytest.mark.parametrize(
    ("src", "options", "name"),
    [
        (lz.MemoryDesc((256, 64, 111, 111), "bf16"), {"training": True}, "gpu:windowed"),
        (lz.MemoryDesc((256, 35, 111, 111), "bf16", "nhwc"), {}, "gpu:tiled"),
    ],
    ids=["stage", "tile"],
)
def test_a_stage_fits_the_targets_local_memory(src, options, name):
    def stage_bytes(target):
        plan = lz.PoolingForward(target, src, "max", kernel=3, strides=2, **options).plan
        (launch,) = plan.launches
        assert plan.implementation == name
        return sum(argument.nbytes for argument in launch.args if isinstance(argument, Local))

    roomy = lz.Target.named("xe", 8)
    assert stage_bytes(replace(roomy, local_memory=32768)) <= 32768 < stage_bytes(roomy)
