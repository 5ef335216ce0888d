"""What recurrent networks plan, take and refuse. Nothing is compiled."""

import re
from dataclasses import replace

import pytest

import dnnl_lz as lz
from dnnl_lz import MemoryDesc
from dnnl_lz._check.networks import network
from dnnl_lz._kernels.plan import Local
from dnnl_lz._planning.recurrent.unfused import StepProduct
from dnnl_lz.primitives.rnn import MAX_STEPS

from .recurrent_problems import CELLS, METHODS, only

pytestmark = pytest.mark.quick

CPU, HOPPER = lz.Target.named("x86_64", 2), lz.Target.named("sm_90", 132)
TARGETS = pytest.mark.parametrize(
    "target",
    [CPU, HOPPER, lz.Target.named("sm_75", 40), lz.Target.named("xe", 32)],
    ids=lambda target: target.architecture,
)
BOTH = {"direction": "bidirectional_concat"}


def plans(target, *args, **options):
    forward = lz.RNNForward(target, **network(*args, **options), training=True)
    return forward.plan, lz.RNNBackward(forward).plan


def steps_of(plan):
    return [n for n in plan.launches if n.kernel.startswith(("rnn_forward", "rnn_backward"))]


@TARGETS
@pytest.mark.parametrize("method", METHODS)
def test_more_steps_add_launches_in_proportion_and_no_kernels(target, method):
    with only(method):
        short, long = (plans(target, "gru", "bf16", (n, 4, 32), 64, **BOTH) for n in (20, 60))
    for few, many in zip(short, long, strict=True):
        assert len(many.launches) <= 3 * len(few.launches)
        assert len({(n.kernel, *n.constants.items()) for n in steps_of(many)}) <= 2


@TARGETS
def test_a_small_layer_takes_all_steps_of_both_directions_in_one_launch(target):
    for plan in plans(target, "lstm", "f16", (100, 4, 32), 32, **BOTH):
        assert len(steps_of(plan)) == 1


@pytest.mark.parametrize("cell", ["vanilla", "lstm", "lbr_gru"])
def test_a_step_of_a_wide_layer_is_one_launch_on_the_matrix_units(cell):
    for plan in plans(HOPPER, cell, "bf16", (100, 8, 512), 1024, **BOTH):
        assert plan.implementation == "gpu:stepped_mma"
        assert len(steps_of(plan)) == 101 > len(plan.launches) - 20


def test_a_large_batch_leaves_its_products_to_matmul_and_copies_no_weights_in_its_steps():
    for plan in plans(HOPPER, "lstm", "bf16", (50, 512, 300), 1001):
        assert plan.implementation == "gpu:unfused"
        assert sum(not n.kernel.startswith(("rnn", "matmul")) for n in plan.launches) < 10


def test_local_memory_suffices():
    """Only the tensor cores' divisions can need more than every device has."""

    def most_shared(local_memory):
        """With the largest of the divisions that are on offer."""
        limited, offered = replace(HOPPER, local_memory=local_memory), set()
        problem = network("lstm", "bf16", (2, 3000, 32), 500)
        with only(lambda division: offered.add(division) or True):
            lz.RNNForward(limited, **problem)
        fused = [division for division in offered if division.method != "unfused"]
        largest = max(fused, key=lambda division: division.staged_bytes(4))
        with only(lambda division: division == largest):
            launches = steps_of(lz.RNNForward(limited, **problem).plan)
        return max(arg.nbytes for n in launches for arg in n.args if isinstance(arg, Local))

    assert most_shared(32 << 10) <= 32 << 10 < most_shared(128 << 10)


@TARGETS
@pytest.mark.parametrize("direction", ["left2right", "right2left", "bidirectional_sum"])
@pytest.mark.parametrize(("cell", "rows", "units"), [("gru", 3, 19), ("lstm", 512, 1024)])
def test_a_product_moved_to_another_step_is_the_one_planned_there(
    monkeypatch, target, direction, cell, rows, units
):
    def every_plan():
        sizes = cell, "bf16", (4, rows, 32), units
        with only("unfused"):
            inference = lz.RNNForward(target, **network(*sizes, direction=direction))
            return inference.plan, *plans(target, *sizes, direction=direction)

    moved, launch = every_plan(), StepProduct.launch
    monkeypatch.setattr(
        StepProduct, "launch", lambda self, *args: launch(replace(self, _planned={}), *args)
    )
    assert every_plan() == moved


def test_huge_arrays_get_wide_indices():
    for plan in plans(HOPPER, "lstm", "bf16", (150, 2048, 64), 1024):
        assert all(launch.wide for launch in steps_of(plan))


@pytest.mark.parametrize("cell", CELLS)
def test_argument_names(cell):
    of_lstm = ("src_iter_c", "weights_peephole") * (cell == "lstm")
    problem = network(cell, "f16", (3, 2, 5), 4, having=("bias", "src_iter", "lengths", *of_lstm))
    forward = lz.RNNForward(CPU, **problem, training=True)
    backward = lz.RNNBackward(forward, diff_weights_dtype="f32")
    floats = {"src_layer", "weights_layer", "weights_iter", "bias", "src_iter", *of_lstm}
    floats |= {"augru_attention"} if "augru" in cell else set()
    results = {"dst_layer", "dst_iter", *["dst_iter_c"] * (cell == "lstm")}
    assert (set(forward.inputs), set(forward.outputs)) == (
        floats | {"lengths"},
        results | {"workspace"},
    )
    kept = floats - {"bias", "src_iter", "src_iter_c"} | {"lengths", "workspace"}
    assert set(backward.inputs) == kept | {f"diff_{name}" for name in results}
    for name in floats:
        dtype = "f32" if name.startswith(("weights", "bias")) else "f16"
        assert backward.outputs[f"diff_{name}"] == MemoryDesc(forward.inputs[name].shape, dtype)
    assert len(backward.outputs) == len(floats)


@pytest.mark.parametrize("layout", ["abc", "bac"])
def test_dst_has_the_times_or_the_sequences_outermost_as_src_has(layout):
    problem = network("lstm", "f32", (3, 2, 5), 4, final_states=False, **BOTH)
    forward = lz.RNNForward(CPU, **problem | {"src": MemoryDesc((3, 2, 5), "f32", layout)})
    assert forward.outputs == {"dst_layer": MemoryDesc((3, 2, 8), "f32", layout)}


def desc(*shape, dtype="f32", layout=None):
    return MemoryDesc(shape, dtype, layout)


REFUSALS = [
    ({"cell": "elman"}, ValueError, "cell must be"),
    ({"direction": "both"}, ValueError, "direction must be"),
    ({"src": (3, 2, 5)}, TypeError, "src must be a MemoryDesc"),
    ({"src": desc(3, 5)}, ValueError, "src must be [T, N, C]; got shape (3, 5)"),
    ({"src": desc(3, 2, 5, dtype="s8")}, TypeError, "src must have type"),
    ({"src": desc(3, 2, 5, layout="nCw16c")}, ValueError, "src must not have a blocked layout"),
    ({"src": desc(MAX_STEPS + 1, 2, 5)}, ValueError, f"T times L must be at most {MAX_STEPS}"),
    ({"weights_iter": None}, TypeError, "weights_iter must be a MemoryDesc"),
    ({"weights_iter": desc(1, 1, 4, 3, 4, dtype="f16")}, TypeError, "must have type float32"),
    ({"weights_iter": desc(0, 1, 4, 3, 4)}, ValueError, "L, H and P must be at least 1"),
    (
        {"weights_iter": desc(1, 1, 5, 3, 4)},
        ValueError,
        "[L, D, P, G, H], which is (1, 1, 4, 3, 4)",
    ),
    ({"weights_layer": desc(1, 1, 6, 3, 4)}, ValueError, "which is (1, 1, 5, 3, 4)"),
    (BOTH, ValueError, "which is (1, 2, 5, 3, 4) for 'gru' in the direction"),
    ({"cell": "lbr_gru"}, ValueError, "bias must be [L, D, G, H], which is (1, 1, 4, 4)"),
    ({"src_iter": desc(1, 1, 3, 4)}, ValueError, "src_iter must be [L, D, N, P]"),
    ({"src_iter_c": desc(1, 1, 2, 4)}, ValueError, "src_iter_c needs the cell 'lstm'"),
    ({"weights_projection": desc(1, 1, 4, 4)}, ValueError, "needs the cell 'lstm'"),
    ({"lengths": desc(2)}, TypeError, "lengths must have type int32"),
    ({"lengths": desc(3, dtype="s32")}, ValueError, "lengths must be [N], which is (2,)"),
    ({"activation": "relu"}, ValueError, "activation needs the cell 'vanilla'"),
    ({"alpha": 0.1}, ValueError, "alpha needs the activation 'relu'"),
    ({"training": 1}, TypeError, "training"),
]


@pytest.mark.parametrize(("change", "error", "message"), REFUSALS)
def test_refusals(change, error, message):
    with pytest.raises(error, match=re.escape(message)):
        lz.RNNForward(CPU, **network("gru", "f32", (3, 2, 5), 4) | change)


def test_a_backward_pass_needs_a_training_forward():
    forward = lz.RNNForward(CPU, **network("gru", "f32", (3, 2, 5), 4))
    with pytest.raises(ValueError, match="training=True"):
        lz.RNNBackward(forward)
    with pytest.raises(TypeError, match="forward must be a RNNForward"):
        lz.RNNBackward(None)
