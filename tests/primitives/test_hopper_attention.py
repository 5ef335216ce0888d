"""Each way in which Hopper's attention can run, whether or not the planner would choose it.

A CPU emulates its instructions.
"""

import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz import MemoryDesc, _reference as reference
from dnnl_lz._kernels import instructions
from dnnl_lz._planning.attention import gpu, hopper
from dnnl_lz._planning.attention.hopper import Choice

from . import test_attention_edges as edges
from .attention_problems import tensors
from .checks import check_attention
from .harness import generator, random_tensor, run

CHOICES = [
    Choice(1, 64),
    Choice(2, 128),
    Choice(2, 64, overlaps=True),
    Choice(2, 128, overlaps=True, takes_turns=True),
    Choice(3, 64, overlaps=True, takes_turns=True),
    Choice(1, 128, overlaps=True, resident=2),
    Choice(4, 64),
]


@pytest.fixture(scope="module")
def engine(device):
    with pytest.MonkeyPatch.context() as patch:
        if device.type == "cpu":
            patch.setattr(instructions, "_EMULATED", ("wgmma",))
            patch.setenv("DNNL_LZ_SCHEDULE", "gpu")
            patch.setenv("DNNL_LZ_MATRIX", "wgmma")
        engine = lz.Engine(device)
    if not engine.target.can_use("wgmma") or engine.target.local_memory < 227 << 10:
        pytest.skip("this needs a Hopper GPU, or a CPU with as much local memory")
    return engine


def check(engine, **problem):
    trial = check_attention(engine, **problem)
    assert {step.primitive.implementation for step in trial.steps} == {"gpu:wgmma"}


def name_of(choice):
    return "-".join(str(value) for value in choice)


@pytest.mark.long
@pytest.mark.parametrize("causal", [None, "bottom_right"])
@pytest.mark.parametrize("choice", CHOICES, ids=name_of)
def test_each_choice_forward(engine, monkeypatch, choice, causal):
    monkeypatch.setattr(hopper, "choose", lambda *_: choice)
    check(engine, **tensors(270, 777, batches=1, heads=2), causal=causal)


@pytest.mark.quick(1)
@pytest.mark.parametrize("choice", [*CHOICES[:3], Choice(2, 64, True, True)], ids=name_of)
def test_each_choice_backward(engine, monkeypatch, choice):
    monkeypatch.setattr(hopper, "choose", lambda *_: choice)
    sizes = tensors(333, 600, 40, "f16", batches=1, heads=2)
    check(engine, **sizes, causal="bottom_right", backward=True)


@pytest.mark.long
@pytest.mark.parametrize("units", [1, 1000])
@pytest.mark.parametrize(
    "widths", [(8, 8), (64, 64), (80, 80), (128, 128), (192, 128), (64, 256), (256, 256)], ids=str
)
def test_the_planners_choice_for_each_width(engine, monkeypatch, widths, units):
    choose = hopper.choose
    monkeypatch.setattr(hopper, "choose", lambda problem, name, _: choose(problem, name, units))
    sizes = tensors(150, 530, widths[0], batches=1, heads=2, value_width=widths[1])
    check(engine, **sizes, causal="bottom_right", backward=True)


@pytest.mark.long
@pytest.mark.parametrize("width", [64, 128])
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((2, 1, 1, 197), "bf16"), ((2, 4, 1, 197), "u8"), ((4, 140, 197), "f32"), ((140, 1), "u8")],
    ids=str,
)
def test_masks(engine, shape, dtype, width):
    check(engine, **tensors(140, 197, width), mask=MemoryDesc(shape, dtype), backward=True)


@pytest.mark.long
@pytest.mark.parametrize(
    ("causal", "queries", "keys"), [("bottom_right", 400, 70), ("top_left", 70, 400)]
)
def test_tiles_that_see_nothing(engine, causal, queries, keys):
    check(engine, **tensors(queries, keys, batches=1), causal=causal, backward=True)


@pytest.mark.long
def test_gaps_and_keys_that_all_batches_share(engine):
    sizes = tensors(100, 150, 32)
    sizes["query"] = MemoryDesc((2, 4, 100, 32), "bf16", strides=(40000, 96, 384, 1))
    sizes["key"] = MemoryDesc((2, 2, 150, 32), "bf16", strides=(0, 40, 80, 1))
    check(engine, **sizes, backward=True)


@pytest.mark.long
def test_rows_that_a_mask_hides(engine):
    mask = np.zeros((40, 70), np.float32)
    mask[3], mask[4], mask[5, :64] = -np.inf, np.finfo(np.float32).min, -np.inf
    sizes = tensors(40, 70, 8, batches=1, heads=2)
    check(engine, **sizes, mask=MemoryDesc(mask.shape, "f32"), given={"mask": mask}, backward=True)


@pytest.mark.long
def test_edge_values(engine):
    edges.test_huge_scores_pick_the_largest(engine, 40, "bf16")
    edges.test_a_mask_of_the_lowest_float_hides_no_whole_row(engine, 40, "bf16")
    edges.test_a_nan_in_a_query_stays_in_its_row(engine, 40, "bf16")


@pytest.mark.long
def test_training_copies_what_only_one_pass_cannot_move_in_bulk(engine):
    sizes = tensors(40, 70, 8, batches=1, heads=2)
    turned = {name: MemoryDesc(desc.shape, desc.dtype, "abdc") for name, desc in sizes.items()}
    forward = lz.AttentionForward(engine, **sizes, dst=turned["query"], training=True)
    gradients = {f"diff_{name}": desc for name, desc in turned.items()}
    backward = lz.AttentionBackward(forward, **gradients)
    assert forward.implementation == backward.implementation == "gpu:wgmma"
    arrays = {name: random_tensor(generator(name), desc) for name, desc in sizes.items()}
    saved = run(forward, arrays)
    reference.assert_within(saved["dst"], reference.attention_forward(**arrays)["dst"])
    arrays |= {"dst": saved["dst"], "diff_dst": random_tensor(generator(), turned["query"])}
    results = run(backward, arrays | saved)
    for name, expected in reference.attention_backward(**arrays).items():
        reference.assert_within(results[name], expected, name)


@pytest.mark.long
def test_training_copies_tensors_that_start_anywhere(engine, monkeypatch):
    """No other unit may take the second plan, which only one of the passes might need."""
    monkeypatch.setattr(gpu, "_take_pass", lambda *_: pytest.fail("it left wgmma"))
    check(engine, **tensors(40, 70, 8, batches=1, heads=2), offset=1, backward=True)


@pytest.mark.parametrize(("training", "unit"), [(False, "gpu:mma"), (True, "gpu:wgmma")])
def test_only_inference_leaves_it_for_split_keys(training, unit):
    sizes = tensors(64, 8192, 128, batches=1, heads=8, group=1)
    forward = lz.AttentionForward(lz.Target.named("sm_90", 132), **sizes, training=training)
    assert forward.implementation == unit


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"key_lengths": MemoryDesc((2,), "s32")}, "would read past key_lengths"),
        ({"key": MemoryDesc((2, 2, 500, 64), "bf16", "abdc")}, "axis of key is not contiguous"),
    ],
)
def test_what_it_leaves_to_mma(change, reason):
    plan = lz.AttentionForward(lz.Target.named("sm_90", 132), **tensors(500, 500) | change).plan
    assert plan.implementation == "gpu:mma"
    assert reason in dict(plan.passed_over)["gpu:wgmma"]
