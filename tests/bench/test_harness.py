from dataclasses import replace

import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz._reference import WrongResult
from dnnl_lz._timing import tensors
from dnnl_lz._timing.device import device_sampler
from dnnl_lz.bench import cases, harness, sampling, workload
from dnnl_lz.bench.families.reduction import Reduction
from tests.bench.samples import (
    case_id,
    small_attention,
    small_cases,
    small_convolutions,
    small_networks,
    small_products,
)

CASES = [
    *small_cases(layouts=["nhwc"]),
    *small_cases(patterns=["norm-backward", "3x3-backward"], layouts=["nchw", "nChw16c"]),
    *small_cases(patterns=["lrn-forward", "reorder"], layouts=["nchw"], types=["bf16"]),
    # One case for each way in which a family builds its primitive or checks its outputs.
    *small_cases(
        suite="networks", patterns=["masked", "bias", "rms-norm-backward"], types=["bf16"]
    ),
    *small_cases(suite="networks", patterns=["erf-b", "log-softmax-b", "layer-norm-b"]),
    *small_cases(
        suite="networks",
        patterns=["group-norm-[bs]", "prelu-b", "concat", "shuffle-b", "linear-b"],
        layouts=["nhwc"],
    ),
    *small_products(),
    *small_convolutions(),
    *small_attention(),
    *small_networks(),
    *small_cases(suite="matrix", patterns=["gelu", "4bit"], types=["bf16", "f16"]),
]
SUM, MAX_ALL = small_cases(patterns=["sum-2", "max-all"], layouts=["nchw"])[::-1]


def measure(engine, *chosen, **options):
    return list(harness.Harness(engine, chosen, **options).results())


@pytest.mark.quick(8)
@pytest.mark.parametrize("case", CASES, ids=case_id)
def test_each_kind_of_case_passes_its_check_and_is_timed(engine, case):
    (result,) = measure(engine, case)
    assert result.error is None
    assert result.seconds > 0
    assert result.implementation


@pytest.mark.parametrize("layout", cases.LAYOUTS)
@pytest.mark.parametrize("channels", [32, 37])
def test_the_host_knows_what_a_tensor_of_several_periods_holds(engine, layout, channels):
    desc = lz.MemoryDesc((3, channels, 160, 141), "bf16", layout)
    random = tensors.RandomTensors(engine)
    memory = random.make("src", desc)
    actual = memory.numpy().astype(np.float64)
    assert desc.size > 2 * tensors.PERIOD
    assert np.array_equal(random.values("src", desc, range(3), range(channels)), actual)
    assert np.array_equal(tensors.read(engine, memory, [2], [0, 17]), actual[2:, [0, 17]])
    sample = ([0, 2], [3, channels - 1], [7, 159])
    assert np.array_equal(random.values("src", desc, *sample), actual[np.ix_(*sample)])
    assert np.flatnonzero(actual == actual.max()).tolist() == [actual.size - 1]
    assert 0.99 < actual.std() < 1.01


@pytest.mark.parametrize("dtype", ["f16", "s8", "s4"])
def test_the_host_knows_what_weights_hold(engine, dtype):
    desc, random = lz.MemoryDesc((2050, 2051), dtype, "ba"), tensors.RandomTensors(engine)
    data = (
        random.make("weights", desc, centred=True).view(lz.MemoryDesc((desc.nbytes,), "u8")).numpy()
    )
    if dtype == "s4":
        actual = np.stack([(data << 4).view(np.int8) >> 4, data.view(np.int8) >> 4], -1)
    else:
        actual = data.view(desc.dtype)
    actual = actual.reshape(desc.shape[::-1]).T.astype(np.float64)
    assert np.array_equal(random.values("weights", desc, range(2050), centred=True), actual)
    assert abs(actual.mean()) < actual.std() / 100


@pytest.mark.parametrize("left_out", ["bias", "post_ops"])
def test_a_product_without_its_bias_or_gelu_is_reported(engine, monkeypatch, left_out):
    (case,) = small_cases(suite="matrix", patterns=["gelu"], types=["bf16"])
    right = lz.primitives.MatMul

    def wrong(*args, **options):
        del options[left_out]
        return right(*args, **options)

    monkeypatch.setattr(lz.primitives, "MatMul", wrong)
    (result,) = measure(engine, replace(case, shape=(3, 3072, 35)))
    assert "dst (float64) is wrong" in result.error


@pytest.mark.parametrize(("architecture", "packs"), [("x86_64", True), ("sm_90", False)])
def test_only_a_cpu_packs_and_only_a_layers_weights(architecture, packs):
    target = lz.Target.named(architecture, 2)
    for case in small_cases(suite="matrix", patterns=["cube", "bert "]):
        taken = workload.build(target, case)[1].inputs["weights"]
        assert (taken != case.inputs["weights"]) == (packs and "bert" in case.name)


def test_a_wrong_result_is_reported_and_the_run_goes_on(engine, monkeypatch):
    right = lz.primitives.Sum
    monkeypatch.setattr(
        lz.primitives, "Sum", lambda engine, srcs: right(engine, srcs, scales=[1, 1.001])
    )
    wrong, following = measure(engine, SUM, MAX_ALL)
    assert wrong.seconds is None
    assert "dst (float64) is wrong" in wrong.error
    assert following.error is None


def test_a_wrong_parameter_gradient_is_reported(engine):
    (case,) = small_cases(suite="networks", patterns=["layer-norm-backward"])
    work = workload.Workload(engine, case, tensors.RandomTensors(engine))
    arguments = work.arguments()
    work.primitive(**arguments)
    arguments["diff_scale"].write(arguments["diff_scale"].numpy() * np.float32(1.01))
    with pytest.raises(WrongResult, match="diff_scale"):
        sampling.check(
            work.expectations, lambda name, *at: tensors.read(engine, arguments[name], *at)
        )


@pytest.mark.long
@pytest.mark.parametrize("dtype", ["f32", "bf16", "f16"])
def test_a_gradient_of_long_attention_that_is_5_percent_off_is_reported(engine, dtype):
    case = next(case for case in small_attention() if "llama-backward" in case.name)
    case = replace(case, shape=(1, 4, 600, 600, 64), dtype=dtype)
    work = workload.Workload(engine, case, tensors.RandomTensors(engine))
    arguments = work.arguments()
    work.primitive(**arguments)

    def outputs(name, *at):
        return tensors.read(engine, arguments[name], *at)

    sampling.check(work.expectations, outputs)
    assert [item.name for item in work.expectations] == list(work.primitive.outputs)
    for item in work.expectations:
        with pytest.raises(WrongResult, match=item.name):
            sampling.check([item], lambda *at: 1.05 * outputs(*at))


def test_the_masked_softmax_gets_a_causal_mask(engine):
    (case,) = small_cases(suite="networks", patterns=["masked"], types=["bf16"])
    work = workload.Workload(engine, case, tensors.RandomTensors(engine))
    src = work.arguments()["src"].numpy().astype(np.float32)
    assert (np.isfinite(src) == np.tri(*case.shape[-2:], dtype=bool)).all()


def test_a_case_that_cannot_be_built_is_reported(engine):
    (result,) = measure(engine, replace(MAX_ALL, operation=Reduction("max", (7,))))
    assert result.seconds is None
    assert "axes" in result.error


def test_outputs_start_as_nan_which_never_passes(engine):
    dst = workload.poisoned(engine, {"dst": lz.MemoryDesc((5,), "f32")})["dst"].numpy()
    with pytest.raises(WrongResult, match="5 of 5"):
        sampling.check([sampling.Expected("dst", (), np.zeros(5), np.full(5, 1e30))], lambda _: dst)


def test_scaling_runs_ten_times_the_batch(engine, monkeypatch):
    monkeypatch.setattr(harness.Harness, "_checked_seconds", lambda _, work: work.case.shape[0] / 8)
    (result,) = measure(engine, SUM, scaling=True)
    assert (result.seconds, result.time_growth) == (3 / 8, 10)


def test_the_device_clock_can_be_sampled_again_and_again(engine):
    memory = engine.empty(lz.MemoryDesc((1 << 20,), "f32"))
    sample = device_sampler(engine, lambda commands: commands.append_fill(memory, b"\1"))
    assert all(sample() > 0 for _ in range(3))
