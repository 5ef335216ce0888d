"""The same problems through dnnl_lz and the real oneDNN.

The types are those that oneDNN implements on every x86-64 CPU.
"""

import numpy as np
import pytest
from hypothesis import strategies as st

import dnnl_lz as lz
from dnnl_lz import MemoryDesc
from dnnl_lz._reference.post_ops import ARITHMETIC, COMPARISONS
from dnnl_lz.post_ops import Binary, Sum
from tests.primitives import checks, problems, strategies
from tests.primitives.harness import desc_of, sweep, uniform
from tests.primitives.strategies import BYTES, DENSE_LAYOUTS, dense, examples

from .onednn_agreement import assert_agree

pytestmark = pytest.mark.differential

F32 = ("f32",)
LAYOUTS = DENSE_LAYOUTS


def _without(problem, name):
    return {key: value for key, value in problem.items() if key != name}


@examples(10, problems.lrn_problems(F32, LAYOUTS, conventions=("onednn",)))
def test_lrn(engine, peer, problem):
    trial = checks.check_lrn(engine, **problem, backward=True)
    options = _without(problem, "convention")
    assert_agree(trial, peer("both_ways", "lrn", trial.inputs, **options))


@examples(10, problems.batch_norm_problems(F32, LAYOUTS, fusions=1))
def test_batch_norm(engine, peer, problem):
    trial = checks.check_batch_norm(engine, **problem, backward=True)
    options = _without(problem, "training")
    assert_agree(trial, peer("both_ways", "batch_norm", trial.inputs, **options))


def test_s8_batch_norm(engine, peer):
    problem = {"src": dense((3, 48, 8, 8), "last", "s8"), "use_global_stats": True}
    trial = checks.check_batch_norm(engine, **problem, use_scale=True, use_shift=True)
    theirs = peer(
        "forward", "batch_norm_forward", trial.inputs, **problem, use_scale=True, use_shift=True
    )
    assert_agree(trial, theirs)


def _has_onednn_meaning(problem):
    """oneDNN has no ceil mode, and gives a window of padding alone a finite maximum."""
    if "kernel" not in problem:
        return True
    axes = zip(problem["kernel"], problem["dilation"], problem["padding"], strict=True)
    return not problem["ceil_mode"] and all(max(pads) <= (k - 1) * d for k, d, pads in axes)


def _pooling_options(problem, trial):
    window = problems.window_of(problem)
    window.pop("ceil_mode", None)
    return {
        "src": problem["src"],
        "dst": trial.descs["dst"],
        "algorithm": problem["algorithm"],
        **window,
    }


@examples(16, problems.pooling_problems(F32, LAYOUTS).filter(_has_onednn_meaning))
def test_pooling(engine, peer, problem):
    trial = checks.check_pooling(engine, **problem, backward=True)
    options = _pooling_options(problem, trial)
    assert_agree(trial, peer("both_ways", "pooling", trial.inputs, **options))


@examples(6, problems.pooling_problems(BYTES, LAYOUTS).filter(_has_onednn_meaning))
def test_integer_pooling(engine, peer, problem):
    trial = checks.check_pooling(engine, **problem)
    options = _pooling_options(problem, trial)
    assert_agree(trial, peer("forward", "pooling_forward", trial.inputs, **options))


def _reduces_something(problem):
    integer_product = problem["algorithm"] == "mul" and problem["src"].dtype.kind != "f"
    return problems.reduced_shape(problem) != problem["src"].shape and not integer_product


@examples(20, problems.reduction_problems((*F32, *BYTES), LAYOUTS).filter(_reduces_something))
def test_reduction(engine, peer, problem):
    trial = checks.check_reduction(engine, **problem)
    options = _without(problem, "axes")
    assert_agree(
        trial, peer("forward", "reduction", trial.inputs, dst=trial.descs["dst"], **options)
    )


@examples(10, problems.sum_problems(F32, LAYOUTS))
def test_sum(engine, peer, problem):
    trial = checks.check_sum(engine, **problem)
    options = problem | {"dst": trial.descs["dst"]}
    assert_agree(trial, peer("forward", "weighted_sum", trial.inputs, **options))


@examples(16, problems.reorder_problems(("f32", "bf16", *BYTES), LAYOUTS))
def test_reorder(engine, peer, problem):
    trial = checks.check_reorder(engine, **problem)
    assert_agree(trial, peer("forward", "reorder", trial.inputs, **problem))


@pytest.mark.parametrize(
    ("types", "options"),
    [
        (("f32", "s8"), {"dst_scales": (1, 6, 1), "dst_zero_points": (1,)}),
        (("u8", "f32"), {"src_scales": (4, 6, 1), "src_zero_points": (1,)}),
        (("s8", "f32"), {"src_scales": (1,), "dst_scales": (1,), "post_ops": [Sum(0.5)]}),
    ],
)
def test_quantization(engine, peer, types, options):
    problem = {
        "src": dense((4, 6, 33), "plain", types[0]),
        "dst": dense((4, 6, 33), "last", types[1]),
    }
    for name, value in options.items():
        dtype = "f32" if name.endswith("scales") else "s32"
        problem[name] = value if name == "post_ops" else MemoryDesc(value, dtype)
    trial = checks.check_reorder(engine, **problem)
    assert_agree(trial, peer("forward", "reorder", trial.inputs, **problem))


def _check_chain(engine, peer, chain, values):
    """oneDNN promises its eltwise functions to 2e-5, absolute."""
    src = dense((2, 400))
    trial = checks.check_reduction(engine, src, "max", axes=[0], post_ops=chain, values=values)
    theirs = peer(
        "forward", "reduction", trial.inputs, src, trial.descs["dst"], "max", post_ops=chain
    )
    assert_agree(trial, theirs, floor=2e-5)


@pytest.mark.parametrize("op", strategies.FUNCTIONS, ids=strategies.function_id)
def test_eltwise_post_ops(engine, peer, op):
    positive = op.algorithm in ("sqrt", "log", "pow")
    _check_chain(engine, peer, [op], uniform(0.1 if positive else -6, 4))


@pytest.mark.parametrize("algorithm", [*ARITHMETIC, *COMPARISONS])
def test_binary_post_ops(engine, peer, algorithm):
    _check_chain(engine, peer, [Binary(algorithm, dense((1, 400)))], uniform(-4, 3))


def test_sum_post_op(engine, peer):
    _check_chain(engine, peer, [Sum(-0.5)], uniform(-4, 3))


@examples(
    20, st.tuples(strategies.shapes(3, 5), st.sampled_from(LAYOUTS), st.sampled_from([8, 16]))
)
def test_layouts_are_the_same_byte_for_byte(engine, peer, problem):
    shape, kind, block = problem
    desc = MemoryDesc(shape, "f32", strategies.layout_tag(len(shape), kind, block))
    array = np.arange(1, desc.size + 1, dtype=np.float32).reshape(shape)
    ours = engine.from_numpy(array, desc.layout).view(MemoryDesc((desc.nbytes,), "u8"))
    assert ours.numpy().tobytes() == peer("layout_bytes", desc, array)


@pytest.mark.parametrize("options", problems.ELTWISE_OPTIONS, ids=problems.eltwise_id)
def test_eltwise(engine, peer, options):
    """Whole numbers fall on the kinks."""
    desc, backward = desc_of(sweep()), options["algorithm"] != "round"
    low = 0.1 if options["algorithm"].startswith(("sqrt", "log", "pow")) else -6
    src = np.linspace(low, 6, desc.size, dtype=np.float32)
    src[::5] = np.ceil(src[::5])
    trial = checks.check_eltwise(engine, desc, **options, given={"src": src}, backward=backward)
    how = ("both_ways", "eltwise") if backward else ("forward", "eltwise_forward")
    assert_agree(trial, peer(*how, trial.inputs, desc, **options), floor=2e-5)


def _is_onednn_binary(problem):
    """Its select broadcasts only src1, and has a condition of type s8."""
    return problem["algorithm"] != "select"


@examples(4, problems.binary_problems((*F32, *BYTES), LAYOUTS).filter(_is_onednn_binary))
def test_binary(engine, peer, problem):
    trial = checks.check_binary(engine, **problem)
    options = _without(problem, "values") | {"dst": trial.descs["dst"]}
    assert_agree(trial, peer("forward", "binary", trial.inputs, **options))


def test_select(engine, peer):
    src, condition = dense((5, 40)), dense((5, 40), dtype="s8")
    problem = {"src0": src, "src1": dense((1, 40)), "algorithm": "select", "src2": condition}
    trial = checks.check_binary(engine, **problem)
    assert_agree(trial, peer("forward", "binary", trial.inputs, dst=src, **problem))


@examples(4, problems.prelu_problems(F32, LAYOUTS).filter(lambda problem: problem["src"].ndim < 6))
def test_prelu(engine, peer, problem):
    trial = checks.check_prelu(engine, **problem, backward=True)
    assert_agree(trial, peer("both_ways", "prelu", trial.inputs, **problem))


@examples(4, problems.softmax_problems(F32, LAYOUTS))
def test_softmax(engine, peer, problem):
    trial = checks.check_softmax(engine, **problem, backward=True)
    options = problem | {"axis": problem["axis"] % problem["src"].ndim}
    assert_agree(trial, peer("both_ways", "softmax", trial.inputs, **options))


@examples(4, problems.layer_norm_problems(F32, LAYOUTS, ranks=(2, 5)))
def test_layer_norm(engine, peer, problem):
    """In the gradient of RMS normalization, oneDNN 3.13 keeps layer normalization's mean term."""
    trial = checks.check_layer_norm(engine, **problem, backward=True)
    theirs = peer("both_ways", "layer_norm", trial.inputs, **_without(problem, "training"))
    if problem["rms"]:
        del theirs["diff_src"], trial.expected["diff_src"]
    assert_agree(trial, theirs)


@examples(4, problems.group_norm_problems(F32, LAYOUTS).filter(lambda it: it["src"].ndim > 2))
def test_group_norm(engine, peer, problem):
    """Without a spatial axis, oneDNN 3.13 differs from its own formula and from PyTorch."""
    trial = checks.check_group_norm(engine, **problem, backward=True)
    options = _without(problem, "training")
    assert_agree(trial, peer("both_ways", "group_norm", trial.inputs, **options))


@examples(4, st.one_of(problems.concat_problems([dtype], LAYOUTS) for dtype in (*F32, *BYTES)))
def test_concat(engine, peer, problem):
    """oneDNN's sources all have one type."""
    trial = checks.check_concat(engine, **problem)
    dst = trial.descs["dst"]
    options = problem | {"dst": dst, "axis": problem["axis"] % dst.ndim}
    assert_agree(trial, peer("forward", "concat", trial.inputs, **options))


@examples(4, problems.shuffle_problems(F32, LAYOUTS))
def test_shuffle(engine, peer, problem):
    trial = checks.check_shuffle(engine, **problem, backward=True)
    options = problem | {"axis": problem["axis"] % problem["src"].ndim}
    assert_agree(trial, peer("both_ways", "shuffle", trial.inputs, **options))


@examples(
    4,
    problems.resampling_problems(F32, LAYOUTS, problems.MAPPINGS[:2]).filter(problems.has_no_ties),
)
def test_resampling(engine, peer, problem):
    """oneDNN rounds positions to float32, which moves weights in proportion to the extent."""
    trial = checks.check_resampling(engine, **problem, backward=True)
    args = (problem["src"], trial.descs["dst"], problem["algorithm"])
    floor = 2e-6 * max(*problem["src"].shape[2:], *problem["size"])
    assert_agree(trial, peer("both_ways", "resampling", trial.inputs, *args), floor)


def test_the_documented_differences_are_real(engine, peer):
    def both(values):
        src = np.float32([[values]])
        args = (desc_of(src), dense((1, 1, 1)), "max")
        theirs = peer("forward", "pooling_forward", {"src": src}, *args)["dst"]
        ours = lz.PoolingForward(engine, desc_of(src), "max")(src=engine.from_numpy(src)).dst
        return ours.numpy().item(), theirs.item()

    assert both([-np.inf, -np.inf]) == (-np.inf, np.finfo(np.float32).min)
    np.testing.assert_equal(both([1, np.nan, 0]), (np.nan, 1))
