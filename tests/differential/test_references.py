"""The references against PyTorch in float64, with gradients from autograd.

No kernel runs here, so many more problems fit than in the tests of the primitives.
"""

import numpy as np
import pytest

from dnnl_lz import _reference as reference
from dnnl_lz._reference.elementwise import USE_DST
from dnnl_lz._reference.estimate import parameter
from dnnl_lz._reference.post_ops import ARITHMETIC, COMPARISONS
from tests.primitives import problems
from tests.primitives.harness import all_pairs, generator, ordinary, with_specials
from tests.primitives.strategies import combined, examples, one_of
from tests.tools import require_module

pytestmark = [pytest.mark.differential, pytest.mark.quick]

PLAIN = {"types": ("f32",), "layouts": ("plain",)}
VALUES = one_of(ordinary, ordinary, with_specials)


@pytest.fixture(scope="module")
def peer():
    require_module("torch")
    return require_module(f"{__package__}.torch_peer")


def draw(values=ordinary, **shapes):
    """A float32 array for each of `shapes`. `values` is the source of those called src."""
    rng = generator(shapes)
    return {
        name: np.float32((values if "src" in name else ordinary)(rng, shape, "f4"))
        for name, shape in shapes.items()
    }


def assert_same(theirs, ours):
    for name, value in theirs.items():
        np.testing.assert_allclose(ours[name].value, value, 1e-7, 1e-7, err_msg=name)


# Arguments without one answer in PyTorch. Its scalar and vector kernels give these functions
# different gradients at NaN, and it takes the power 0.5 as a root, which differs at -inf.
_UNSETTLED = {"elu": np.isnan, "hardswish": np.isnan, "clip_v2": np.isnan, "pow": np.isneginf}


@pytest.mark.parametrize("options", problems.ELTWISE_OPTIONS, ids=problems.eltwise_id)
def test_eltwise(peer, options):
    algorithm, alpha, beta = options.values()
    inputs = draw(with_specials, src=(500,), diff_dst=(500,))
    if is_unsettled := _UNSETTLED.get(algorithm.removesuffix(USE_DST)):
        inputs["src"][is_unsettled(inputs["src"])] = 1
    ours = reference.eltwise_forward(inputs["src"], **options)
    if algorithm == "round":
        del inputs["diff_dst"]
    else:
        ours |= reference.eltwise_backward(**inputs, dst=ours["dst"].value, **options)
    assert_same(peer.eltwise(inputs, algorithm, parameter(alpha), parameter(beta)), ours)


@pytest.mark.parametrize("algorithm", [*ARITHMETIC, *COMPARISONS, "select"])
def test_binary(peer, algorithm):
    first, second = all_pairs()
    inputs = {"src0": first, "src1": second, "src2": np.roll(second, 20)}
    assert_same(peer.binary(inputs, algorithm), reference.binary(**inputs, algorithm=algorithm))


@examples(30, combined(problems.prelu_problems(**PLAIN), values=VALUES))
def test_prelu(peer, problem):
    shape = problem["src"].shape
    inputs = draw(problem["values"], src=shape, weights=problem["weights"].shape, diff_dst=shape)
    ours = reference.prelu_forward(inputs["src"], inputs["weights"])
    assert_same(peer.prelu(inputs), ours | reference.prelu_backward(**inputs))


@examples(40, combined(problems.softmax_problems(**PLAIN), values=VALUES))
def test_softmax(peer, problem):
    shape, options = problem["src"].shape, {name: problem[name] for name in ("axis", "log")}
    inputs = draw(problem["values"], src=shape, diff_dst=shape)
    ours = reference.softmax_forward(inputs["src"], **options)
    ours |= reference.softmax_backward(ours["dst"].value, inputs["diff_dst"], **options)
    assert_same(peer.softmax(inputs, **options), ours)


def _check_norm(peer, kind, problem, channels, **options):
    shape, eps = problem["src"].shape, parameter(problem["eps"])
    affine = {name: (channels,) for name in ("scale", "shift") if problem[f"use_{name}"]}
    inputs = draw(src=shape, diff_dst=shape, **affine)
    theirs = getattr(peer, kind)(inputs, eps=eps, **options)

    diff_dst = inputs.pop("diff_dst")
    ours = getattr(reference, f"{kind}_forward")(**inputs, eps=eps, **options)
    inputs.pop("shift", None)
    options.pop("rms", None)
    inputs |= {name: ours[name].value for name in ours.keys() - {"dst"}}
    ours |= getattr(reference, f"{kind}_backward")(**inputs, diff_dst=diff_dst, eps=eps, **options)
    assert_same(theirs, ours)


@examples(40, problems.layer_norm_problems(**PLAIN))
def test_layer_norm(peer, problem):
    _check_norm(peer, "layer_norm", problem, problem["src"].shape[-1], rms=problem["rms"])


@examples(40, problems.group_norm_problems(**PLAIN))
def test_group_norm(peer, problem):
    _check_norm(peer, "group_norm", problem, problem["src"].shape[1], groups=problem["groups"])


@pytest.mark.parametrize("kind", ["layer_norm", "group_norm"])
def test_given_statistics_are_constants(kind):
    """The forward is then linear in src and scale, so a finite difference is exact."""
    options, rows = ({"groups": 2}, (3, 2)) if kind == "group_norm" else ({}, (3, 4))
    inputs = draw(src=(3, 4, 4), scale=(4,), mean=rows) | {"variance": np.full(rows, 2.5)}
    diff_dst = draw(diff_dst=(3, 4, 4))["diff_dst"]
    gradients = getattr(reference, f"{kind}_backward")(
        **inputs, diff_dst=diff_dst, use_global_stats=True, **options
    )

    def loss(**change):
        dst = getattr(reference, f"{kind}_forward")(**inputs | change, **options)["dst"]
        return np.sum(dst.value * diff_dst)

    for name in ("src", "scale"):
        step = np.random.default_rng(0).normal(size=inputs[name].shape)
        rise = loss(**{name: inputs[name] + step}) - loss()
        assert rise == pytest.approx(np.sum(gradients[f"diff_{name}"].value * step))


@examples(10, problems.concat_problems(**PLAIN))
def test_concat(peer, problem):
    srcs = [draw(src=src.shape)["src"] for src in problem["srcs"]]
    ours = reference.concat(srcs, problem["axis"], np.float32)
    assert_same(peer.concat({"srcs": srcs}, problem["axis"]), ours)


@examples(20, problems.shuffle_problems(**PLAIN))
def test_shuffle(peer, problem):
    shape = problem.pop("src").shape
    inputs = draw(src=shape, diff_dst=shape)
    ours = reference.shuffle_forward(inputs["src"], **problem)
    ours |= reference.shuffle_backward(inputs["diff_dst"], **problem)
    assert_same(peer.shuffle(inputs, **problem), ours)


@examples(60, problems.resampling_problems(**PLAIN).filter(problems.has_no_ties))
def test_resampling(peer, problem):
    shape = problem.pop("src").shape
    inputs = draw(src=shape, diff_dst=shape[:2] + problem["size"])
    ours = reference.resampling_forward(inputs["src"], **problem)
    ours |= reference.resampling_backward(inputs["diff_dst"], **problem | {"size": shape[2:]})
    assert_same(peer.resampling(inputs, **problem), ours)
