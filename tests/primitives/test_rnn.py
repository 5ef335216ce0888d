"""Recurrent networks against float64, on every unit and in every way of launching the steps."""

import numpy as np
import pytest
from hypothesis import strategies as st

import dnnl_lz as lz
from dnnl_lz import _reference as reference
from dnnl_lz._check.networks import network
from dnnl_lz._planning.core import builder

from .checks import check_rnn
from .harness import desc_of, generator, run
from .recurrent_problems import CELLS, METHODS, networks, only, strided_networks
from .strategies import examples, one_of

EVERYTHING = ("bias", "src_iter", "lengths")
OF_LSTM = (*EVERYTHING, "src_iter_c", "weights_peephole")
BOTH = {"direction": "bidirectional_concat"}


def full_network(cell, dtype, shape=(5, 7, 11), units=83, **options):
    own = {"projection": 20, "having": OF_LSTM} if cell == "lstm" else {"having": EVERYTHING}
    return network(cell, dtype, shape, units, **BOTH | own | options)


def outputs_of(engine, cell, arrays, **options):
    descs = {name: desc_of(array) for name, array in arrays.items() if name != "augru_attention"}
    return run(lz.RNNForward(engine, descs.pop("src_layer"), cell, **descs, **options), arrays)


@pytest.mark.quick(2)
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("cell", CELLS)
def test_every_cell_in_every_method(engine, cell, method):
    with only(method):
        trial = check_rnn(engine, **full_network(cell, "f32"), backward=True)
    assert all(method in step.primitive.implementation for step in trial.steps)


@pytest.mark.quick(1)
@pytest.mark.parametrize("method", METHODS[:2])
@pytest.mark.parametrize("types", ["lstm bf16", "lbr_gru f16", "gru bf16", "vanilla f32"])
def test_every_unit(unit_engine, types, method):
    with only(method):
        trial = check_rnn(unit_engine, **full_network(*types.split(), (3, 35, 8)), backward=True)
    target, dtype = unit_engine.target, types.split()[1]
    if target.has_teams:
        unit = "_mma" * (dtype != "f32" and target.can_use("mma"))
    else:
        has_bf16 = any(map(target.can_use, ("amx", "avx512_bf16"))) and not target.emulates
        unit = "_x86" * (dtype == "bf16" and has_bf16)
    for step, name in zip(trial.steps, ("rnn_forward", "rnn_backward"), strict=True):
        assert step.primitive.implementation.endswith(f":{method}{unit}")
        assert name + unit in {launch.kernel for launch in step.primitive.plan.launches}


@pytest.mark.long
@examples(40, st.tuples(networks(), one_of(*METHODS), st.booleans()))
def test_random_networks(engine, problem):
    arguments, method, backward = problem
    with only(method):
        check_rnn(engine, **arguments, backward=backward)


@pytest.mark.long
@examples(24, st.tuples(strided_networks(), one_of(*METHODS)))
def test_random_strides_and_offsets(engine, problem):
    with only(problem[1]):
        check_rnn(engine, **problem[0], backward=True)


@pytest.mark.long
@pytest.mark.parametrize("teams", ["1 1 1", "2 2 2", "4 2 4", "1 8 1", "2 1 8"])
@pytest.mark.parametrize("method", METHODS[:2])
def test_every_arrangement_of_a_gpus_teams(unit_engine, method, teams):
    if not unit_engine.target.has_teams or unit_engine.target.architecture == "xe":
        pytest.skip("a CPU has no teams, and an Intel GPU has no registers for the largest")

    def suits(division):
        found = division.row_loads, division.row_teams, division.depth_teams
        return division.method == method and found == tuple(map(int, teams.split()))

    with only(suits):
        problem = network("lstm", "bf16", (3, 70, 8), 150, **BOTH)
        check_rnn(unit_engine, **problem, backward=True)


@pytest.mark.long
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("rows", "units"), [(1, 1100), (230, 40), (9, 600)])
def test_layers_of_several_blocks(engine, rows, units, method):
    with only(method):
        problem = network("lbr_gru", "f32", (3, rows, 8), units, having=EVERYTHING, **BOTH)
        check_rnn(engine, **problem, backward=True)


@pytest.mark.long
@pytest.mark.parametrize("method", METHODS)
def test_wide_indices(unit_engine, monkeypatch, method):
    if not unit_engine.target.has_teams:
        pytest.skip("a CPU has no others")
    monkeypatch.setattr(builder, "NARROW_LIMIT", 0)
    with only(method):
        trial = check_rnn(unit_engine, **full_network("lstm", "f16"), backward=True)
    assert all(launch.wide for step in trial.steps for launch in step.primitive.plan.launches)


@pytest.mark.long
@pytest.mark.parametrize("types", ["lstm bf16", "gru f32", "lbr_gru f16"])
def test_unfused_steps_add_up_the_parts_of_aligned_gates(engine, types):
    with only("unfused"):
        check_rnn(engine, **full_network(*types.split(), units=64), backward=True)


@pytest.mark.long
def test_a_cpu_takes_directions_in_turn(engine):
    if engine.target.has_teams:
        pytest.skip("a GPU takes them at once")
    with only(lambda division: division.directions == 1):
        check_rnn(engine, **full_network("gru", "f32"), backward=True)


@pytest.mark.quick(1)
@pytest.mark.parametrize("merge_layers", [False, True])
@pytest.mark.parametrize("direction", ["right2left", "bidirectional_concat", "bidirectional_sum"])
def test_stacks(engine, direction, merge_layers):
    stack = {"layers": 3, "direction": direction, "merge_layers": merge_layers}
    check_rnn(engine, **full_network("lbr_gru", "f32", **stack), backward=True)
    check_rnn(engine, **full_network("lbr_gru", "f32", **stack), in_place=True)


@pytest.mark.long
@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_a_long_sequence(engine, dtype):
    check_rnn(engine, **network("lstm", dtype, (300, 2, 8), 24, **BOTH), backward=True)


@pytest.mark.quick(1)
@pytest.mark.parametrize("shape", [(0, 3, 5), (4, 0, 5), (4, 3, 0)], ids=str)
@pytest.mark.parametrize("cell", ["lstm", "lbr_augru"])
def test_empty_sequences_batches_and_inputs(engine, cell, shape):
    trial = check_rnn(engine, **full_network(cell, "f32", shape, 9), backward=True)
    if not shape[0]:
        assert np.array_equal(trial.results["dst_iter"], trial.inputs["src_iter"])
        assert not trial.results["diff_weights_iter"].any()


@pytest.mark.quick(1)
@pytest.mark.parametrize("cell", ["lstm", "augru", "lbr_gru", "vanilla"])
def test_the_padding_reaches_no_result(engine, cell):
    problem, lengths = full_network(cell, "f32"), np.int32([5, 0, 3, 1, -2, 99, 4])
    clean = check_rnn(engine, **problem, given={"lengths": lengths}, backward=True)
    is_padding = (np.arange(5)[:, None] >= lengths)[..., None]
    given = {name: array for name, array in clean.inputs.items() if name != "workspace"}
    for name in given.keys() & {"src_layer", "augru_attention", "diff_dst_layer"}:
        given[name] = np.where(is_padding, np.float32("nan"), given[name])
    # An empty sequence only hands its states on, and their gradients back.
    is_empty, ends = (lengths <= 0)[:, None], ("_iter", "_iter_c")
    for name in given.keys() & {side + end for side in ("src", "diff_dst") for end in ends}:
        given[name] = np.where(is_empty, np.float32("nan"), given[name])
    handed_on = {side + end for side in ("dst", "diff_src") for end in ends}
    dirty = check_rnn(engine, **problem, given=given, backward=True)
    for name in clean.expected:
        expected = clean.results[name]
        if name in handed_on:
            expected = np.where(is_empty, np.nan, expected)
        assert np.array_equal(dirty.results[name], expected, equal_nan=name in handed_on), name
    for name in ("dst_layer", "diff_src_layer"):
        assert not (dirty.results[name] * is_padding).any()


@pytest.mark.quick(1)
def test_a_nan_stays_in_its_sequence_and_after_its_time(engine):
    src = np.float32(generator(0).normal(size=(5, 7, 11)))
    src[2, 3, 4] = np.nan
    problem = full_network("gru", "f32", having=("bias",), direction="left2right")
    dst = check_rnn(engine, **problem, given={"src_layer": src}).results["dst_layer"]
    expected = np.zeros(dst.shape, bool)
    expected[2:, 3] = True
    assert np.array_equal(np.isnan(dst), expected)


@pytest.mark.quick(1)
@pytest.mark.parametrize("cell", ["lstm", "lbr_gru"])
def test_huge_inputs_saturate_the_gates(engine, cell):
    src = np.float32(generator(0).choice([1e30, -1e30, 200, 0], (5, 7, 1)))
    trial = check_rnn(engine, **full_network(cell, "f32", src.shape), given={"src_layer": src})
    assert np.isfinite(trial.results["dst_layer"]).all()


@pytest.mark.parametrize(("cell", "expected"), [("lbr_gru", 0.2311), ("gru", 0.3808)])
def test_the_two_places_at_which_a_gru_resets(arithmetic_engine, cell, expected):
    bias = np.zeros((1, 1, 4 if cell == "lbr_gru" else 3, 1), np.float32)
    bias[0, 0, -1] = 1
    weights = np.zeros((1, 1, 1, 3, 1), np.float32)
    arrays = {"weights_layer": weights, "weights_iter": weights, "bias": bias}
    dst = outputs_of(arithmetic_engine, cell, {"src_layer": np.float32([[[0]]]), **arrays})
    assert dst["dst_layer"].item() == pytest.approx(expected, abs=5e-5)


@pytest.mark.quick(1)
@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_the_reverse_direction_starts_at_a_sequences_own_end(engine, dtype):
    given = {
        "src_layer": np.reshape([1, 2, 100], (3, 1, 1)),
        **dict.fromkeys(("weights_layer", "weights_iter"), np.ones((1, 2, 1, 1, 1))),
        "diff_dst_layer": np.ones((3, 1, 2)),
        "diff_dst_iter": np.zeros((1, 2, 1, 1)),
    }
    problem = network(
        "vanilla", dtype, (3, 1, 1), 1, having=("lengths",), activation="relu", **BOTH
    )
    given = {name: array.astype(problem["src"].dtype) for name, array in given.items()}
    trial = check_rnn(engine, **problem, given=given | {"lengths": np.int32([2])}, backward=True)
    results = {
        name: trial.results[name].astype(float).squeeze().tolist() for name in trial.expected
    }
    assert results["dst_layer"] == [[1, 3], [3, 2], [0, 0]]
    assert results["dst_iter"] == [3, 3]
    assert results["diff_src_layer"] == [3, 3, 0]
    assert results["diff_weights_layer"] == [4, 5]


@pytest.mark.long
def test_a_sequence_in_two_calls_is_the_sequence_in_one(engine):
    problem = network("lstm", "f32", (6, 7, 11), 83, having=("bias", "src_iter", "src_iter_c"))
    whole = check_rnn(engine, **problem)
    arrays, parts = dict(whole.inputs), []
    for part in np.split(whole.inputs["src_layer"], 2):
        results = outputs_of(engine, "lstm", arrays | {"src_layer": part})
        arrays |= {"src_iter": results["dst_iter"], "src_iter_c": results["dst_iter_c"]}
        parts.append(results["dst_layer"])
    reference.assert_within(np.concatenate(parts), whole.expected["dst_layer"])


@pytest.mark.quick(1)
def test_one_recorded_list_serves_any_lengths_and_repeats_its_bits(engine):
    trial = check_rnn(engine, **full_network("lstm", "f32"), backward=True)
    passes = [step.primitive for step in trial.steps]
    tensors = {name: engine.empty(desc) for p in passes for name, desc in p.outputs.items()}
    tensors |= {k: engine.from_numpy(v) for k, v in trial.inputs.items() if k not in tensors}
    with engine.record() as commands:
        for each in passes:
            each.append(commands, **{name: tensors[name] for name in (*each.inputs, *each.outputs)})
    for lengths in [np.full(7, 5, np.int32), trial.inputs["lengths"]] * 2:
        tensors["lengths"].write(lengths)
        engine.execute(commands)
        is_same = [np.array_equal(tensors[n].numpy(), trial.results[n]) for n in trial.expected]
        assert set(is_same) == {lengths is trial.inputs["lengths"]}


@pytest.mark.quick
@pytest.mark.parametrize(("dtype", "miss"), [("f32", 1e-4), ("f16", 0.01), ("bf16", 0.08)])
def test_the_reference_sees_a_near_miss(dtype, miss):
    descs = network("lstm", dtype, (5, 7, 11), 40, having=())
    names = {"src_layer": "src", "weights_layer": "weights_layer", "weights_iter": "weights_iter"}
    rng = generator(dtype)
    arrays = {
        k: rng.normal(0, 0.2, descs[v].shape).astype(descs[v].dtype) for k, v in names.items()
    }
    arrays["diff_dst_layer"] = rng.normal(size=(5, 7, 40)).astype(descs["src"].dtype)
    estimates = reference.rnn_forward(cell="lstm", **arrays)
    estimates |= reference.rnn_backward(cell="lstm", wanted=names, **arrays)
    for estimate in estimates.values():
        with pytest.raises(reference.WrongResult):
            reference.assert_within(
                (estimate.value * (1 + miss)).astype(descs["src"].dtype), estimate
            )
