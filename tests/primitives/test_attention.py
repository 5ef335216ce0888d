import itertools
import math
import re
from dataclasses import replace

import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz import MemoryDesc, _reference as reference
from dnnl_lz._kernels.plan import Local
from dnnl_lz._planning.attention import cpu, gpu, problem as launches

from . import strategies
from .attention_problems import attend, attention_problems, tensors
from .checks import check_attention
from .harness import generator, random_tensor, run, uniform


def column(*values):
    return np.reshape(values, (1, 1, -1, 1))


@pytest.mark.long
@strategies.examples(8, attention_problems())
def test_random_problems(unit_engine, problem):
    trial = check_attention(unit_engine, **problem, backward=True)
    forward, backward = (step.primitive for step in trial.steps)
    assert forward.implementation == backward.implementation
    check_attention(unit_engine, **problem)


@pytest.mark.quick(3)
def test_each_unit_takes_both_passes(unit_engine):
    mask = MemoryDesc((2, 1, 1, 131), "u8")
    trial = check_attention(
        unit_engine, **tensors(70, 131, 40), mask=mask, causal="bottom_right", backward=True
    )
    fastest = ("amx", "avx512_bf16", "wgmma", "mma", "xmx8", "xmx16")
    plain = "tiled" if unit_engine.target.has_teams else "blocked"
    unit = next(filter(unit_engine.target.can_use, fastest), plain)
    assert {step.primitive.implementation.partition(":")[2] for step in trial.steps} == {unit}


@pytest.mark.long
@pytest.mark.parametrize("widths", [(256, 256), (192, 128), (8, 136)], ids=str)
def test_wide_heads(unit_engine, widths):
    sizes = tensors(150, 90, widths[0], batches=1, value_width=widths[1])
    check_attention(unit_engine, **sizes, causal="top_left", backward=True)


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "tile"),
    [(name, tile) for name, unit in {"none": gpu._FMA, **gpu.UNITS}.items() for tile in unit.tiles],
    ids=str,
)
def test_each_tile_of_a_gpu(device, monkeypatch, name, tile):
    monkeypatch.setenv("DNNL_LZ_SCHEDULE", "gpu")
    monkeypatch.setenv("DNNL_LZ_MATRIX", "")
    if device.type == "gpu" and name not in {"none", *lz.Target.of(device).matrix_instructions}:
        pytest.skip(f"the device has no {name}")
    monkeypatch.setenv("DNNL_LZ_MATRIX", name)
    choose = gpu.choose

    def with_tile(builder, problem, unit, which):
        return choose(builder, problem, unit._replace(tiles=(tile,)), which)

    monkeypatch.setattr(gpu, "choose", with_tile)
    sizes = tensors(100, 250, 32, "f32" if name == "none" else "f16", batches=1)
    mask = MemoryDesc((250,), "f32")
    trial = check_attention(
        lz.Engine(device), **sizes, mask=mask, causal="bottom_right", backward=True
    )
    assert trial.steps[1].primitive.plan.launches[-1].group_size[0] == tile.items


@pytest.mark.quick(2)
@pytest.mark.parametrize(("dtype", "group", "queries"), [("bf16", 4, 1), ("f32", 1, 3)])
def test_decoding_splits_the_keys_and_reads_none_past_their_end(
    unit_engine, monkeypatch, dtype, group, queries
):
    for module in (cpu, gpu):
        monkeypatch.setattr(module, "count_parts", lambda *_: 5)
    lengths, sizes = [700, 0, 37], tensors(queries, 700, 40, dtype, batches=3, group=group)
    given = {name: random_tensor(generator(name), sizes[name]) for name in ("key", "value")}
    for array in given.values():
        for batch, length in enumerate(lengths):
            array[batch, :, length:] = np.nan
    problem = {**sizes, "lengths": lengths, "causal": "bottom_right", "given": given}
    for backward in (False, True):
        trial = check_attention(unit_engine, **problem, backward=backward)
        assert trial.steps[0].primitive.plan.launches[-1].kernel == "attention_merge"
        assert all(np.isfinite(result).all() for result in trial.results.values())
    assert not trial.results["diff_key"][2, :, 37:].any()


def test_one_recorded_list_decodes_against_a_growing_cache(engine):
    sizes = tensors(1, 700, 40, batches=3, group=4)
    arrays = {name: random_tensor(generator(name), desc) for name, desc in sizes.items()}
    inputs = {name: engine.from_numpy(arrays[name], desc.layout) for name, desc in sizes.items()}
    lengths = engine.from_numpy(np.zeros(3, np.int32))
    decode = lz.AttentionForward(engine, **sizes, key_lengths=lengths.desc)
    dst = engine.empty(decode.outputs["dst"])
    with engine.record() as commands:
        decode.append(commands, **inputs, key_lengths=lengths, dst=dst)
    for now in np.int32([[1, 2, 3], [64, 65, 699], [-5, 700, 2**31 - 1]]):
        with engine.record() as update:
            update.append_copy(lengths, source := engine.from_numpy(now))
        engine.execute(update)
        engine.execute(commands)
        expected = reference.attention_forward(**arrays, key_lengths=source.numpy())
        reference.assert_within(dst.numpy(), expected["dst"])


def test_query_heads_take_their_key_heads_in_runs(engine):
    value = np.reshape([1, 2], (1, 2, 1, 1))
    results = attend(engine, query=np.ones((1, 6, 1, 1)), key=value, value=value)
    assert results["dst"].ravel().tolist() == [1, 1, 1, 2, 2, 2]


@pytest.mark.parametrize(
    ("causal", "queries", "means"),
    [
        ("top_left", 2, [0, 1]),
        ("top_left", 5, [0, 1, 2, 2, 2]),
        ("bottom_right", 2, [1, 2]),
        ("bottom_right", 5, [0, 0, 0, 1, 2]),
    ],
)
def test_the_causal_corners(engine, causal, queries, means):
    query, value = np.zeros((1, 1, queries, 1)), column(0, 2, 4)
    results = attend(engine, query=query, key=value, value=value, causal=causal)
    np.testing.assert_allclose(results["dst"].ravel(), means, rtol=1e-6)


@pytest.mark.long
@pytest.mark.parametrize("scale", [0.0, -0.25, 1e-30, 3.0])
def test_any_scale(engine, scale):
    check_attention(engine, **tensors(20, 50, 8, "f32"), scale=scale, backward=True)


@pytest.mark.parametrize(("batches", "queries", "keys"), [(2, 3, 0), (2, 0, 3), (0, 3, 3)])
def test_empty_axes(engine, batches, queries, keys):
    trial = check_attention(engine, **tensors(queries, keys, 8, batches=batches), backward=True)
    assert not any(result.any() for name, result in trial.results.items() if name != "workspace")


@pytest.mark.long
def test_the_parts_of_one_projection_are_views_and_so_are_their_gradients(engine):
    whole = MemoryDesc((2, 50, 3, 4, 16), "f16")
    part = MemoryDesc((2, 4, 50, 16), "f16", strides=(9600, 16, 192, 1))
    array = random_tensor(generator(), whole)
    projection, gradient = engine.from_numpy(array), engine.from_numpy(np.full_like(array, np.nan))
    names = ("query", "key", "value")
    inputs = {name: projection.view(part, offset=128 * n) for n, name in enumerate(names)}
    outputs = {f"diff_{name}": gradient.view(part, offset=128 * n) for n, name in enumerate(names)}
    forward = lz.AttentionForward(engine, part, part, part, training=True)
    saved = forward(**inputs)
    lz.AttentionBackward(forward)(
        **inputs, dst=saved.dst, workspace=saved.workspace, diff_dst=saved.dst, **outputs
    )
    dst = saved.dst.numpy()
    expected = reference.attention_backward(*array.transpose(2, 0, 3, 1, 4), dst, dst)
    for name, result in zip(outputs, gradient.numpy().transpose(2, 0, 3, 1, 4), strict=True):
        reference.assert_within(result, expected[name], name)


@pytest.mark.long
def test_more_jobs_than_one_launch_takes(engine, monkeypatch):
    if not engine.target.has_teams:
        pytest.skip("a CPU's launch takes any number")
    monkeypatch.setattr(launches, "_MOST_JOBS", 3)
    trial = check_attention(engine, **tensors(300, 50, 8, "f32"), causal="top_left", backward=True)
    for step, passes in zip(trial.steps, (1, 2), strict=True):
        plan = step.primitive.plan
        groups = [own.groups[0] for own in plan.launches if own.kernel == "attention_tiled"]
        assert max(groups) == 3
        assert len(groups) >= 2 * passes


@pytest.mark.long
@pytest.mark.parametrize("threads", [3, 40])
def test_the_threads_of_a_cpu_share_one_head(device, monkeypatch, threads):
    if device.type != "cpu":
        pytest.skip("this needs a CPU")
    monkeypatch.setenv("DNNL_LZ_SCHEDULE", "cpu")
    usual = lz.Target.of(device)
    monkeypatch.setattr(lz.Target, "of", lambda _: replace(usual, compute_units=threads))
    sizes = tensors(700, 600, 24, "f32", batches=1, group=4)
    trial = check_attention(lz.Engine(device), **sizes, causal="top_left", backward=True)
    assert trial.steps[1].primitive.plan.launches[-1].kernel == "sum"


@pytest.mark.long
def test_every_run_gives_the_same_bits(unit_engine):
    sizes = tensors(130, 900, batches=1, group=4)
    first, *others = (
        check_attention(unit_engine, **sizes, causal="bottom_right", backward=True).results
        for _ in range(3)
    )
    for results in others:
        assert all(results[name].tobytes() == first[name].tobytes() for name in first)


@pytest.mark.long
def test_32768_tokens(device):
    """With equal keys, query q has the mean of values 0 to q."""
    engine, tokens = lz.Engine(device), 32768
    rng, desc = generator(), MemoryDesc((1, 1, tokens, 16), "f32")
    value, query = random_tensor(rng, desc, uniform(0, 1)), random_tensor(rng, desc)
    forward = lz.AttentionForward(engine, desc, desc, desc, causal="top_left", training=True)
    backward = lz.AttentionBackward(forward)
    arrays = {"query": query, "key": np.ones_like(value), "value": value, "diff_dst": value}
    results = run(forward, arrays)
    results |= run(backward, arrays | results)
    counts = np.arange(1, tokens + 1)[:, None]
    np.testing.assert_allclose(results["dst"], value.cumsum(2, np.float64) / counts, rtol=1e-4)
    shares = np.flip(np.flip(value / counts, 2).cumsum(2), 2)
    np.testing.assert_allclose(results["diff_value"], shares, rtol=1e-4)
    assert backward.plan.scratch_bytes <= most_scratch(backward)


def most_scratch(backward):
    """The sums of a CPU's parts, and the notes of the rows."""
    arguments = (*backward.inputs.values(), *backward.outputs.values())
    return 8 * sum(desc.nbytes for desc in arguments) + 2 * backward.inputs["workspace"].nbytes


@pytest.mark.parametrize("threads", [2, 16, 128, 1024])
@pytest.mark.parametrize(("heads", "width"), [(1, 128), (3, 16)])
def test_the_scratch_memory_of_a_cpu_has_a_bound_for_any_threads(threads, heads, width):
    sizes = tensors(32768, 32768, width, batches=1, heads=heads, group=1)
    forward = lz.AttentionForward(lz.Target.named("x86_64", threads), **sizes, training=True)
    backward = lz.AttentionBackward(forward)
    assert backward.plan.scratch_bytes <= most_scratch(backward)
    assert backward.plan.launches[1].groups[0] >= min(threads, 8)


@pytest.mark.parametrize(
    ("architecture", "instruction"),
    [
        *((name, None) for name in ("x86_64", "xe", "sm_75", "sm_80", "sm_90")),
        *(("x86_64", "amx"), ("x86_64", "avx512_bf16"), ("xe", "xmx8"), ("xe", "xmx16")),
    ],
)
def test_both_passes_of_training_take_one_unit(architecture, instruction):
    usual = lz.Target.named(architecture, 132)
    if instruction:
        usual = replace(usual, matrix_instructions=frozenset([instruction]), emulates=True)
    shapes = (1, 50, 64), (8, 50, 64), (40, 300, 256), (64, 8192, 128), (2000, 2000, 192)
    turned = None, "query", "dst", "diff_dst", "diff_query", "diff_value"
    memories = {usual.local_memory, min(usual.local_memory, 100 << 10), 32 << 10}
    for shape, name, memory in itertools.product(shapes, turned, memories):
        sizes = tensors(*shape, batches=1, heads=8, group=1)
        like = sizes["value" if name == "diff_value" else "query"]
        change = {name: MemoryDesc(like.shape, like.dtype, "abdc")} if name else {}
        early, late = ({}, change) if "diff" in str(name) else (change, {})
        target = replace(usual, local_memory=memory)
        forward = lz.AttentionForward(target, **sizes | early, training=True)
        backward = lz.AttentionBackward(forward, **late)
        assert forward.implementation == backward.implementation, (shape, name, memory)


@pytest.mark.parametrize("architecture", ["x86_64", "xe", "sm_75", "sm_80", "sm_90"])
@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_memory_grows_with_the_tokens_and_not_with_their_square(architecture, dtype):
    def nbytes(tokens):
        sizes = tensors(tokens, tokens, 128, dtype, batches=1, heads=32, group=4)
        forward = lz.AttentionForward(lz.Target.named(architecture, 16), **sizes, training=True)
        scratch = forward.plan.scratch_bytes + lz.AttentionBackward(forward).plan.scratch_bytes
        return (scratch + forward.outputs["workspace"].nbytes) / sizes["query"].nbytes

    assert nbytes(32768) <= 1.01 * nbytes(8192) < 2.2


@pytest.mark.parametrize("architecture", ["xe", "sm_75", "sm_80", "sm_90"])
@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_every_head_size_fits_the_least_local_memory(architecture, dtype):
    target = replace(lz.Target.named(architecture, 16), local_memory=32 << 10)
    for width in (1, 100, 256):
        forward = lz.AttentionForward(target, **tensors(500, 500, width, dtype), training=True)
        for launch in (*forward.plan.launches, *lz.AttentionBackward(forward).plan.launches):
            assert all(arg.nbytes <= 32 << 10 for arg in launch.args if isinstance(arg, Local))


def test_one_token_against_a_long_cache_fills_a_gpu():
    sizes = tensors(1, 32768, 128, batches=1, heads=32, group=4)
    plan = lz.AttentionForward(lz.Target.named("sm_90", 132), **sizes).plan
    assert plan.implementation == "gpu:mma"
    assert plan.launches[0].groups[0] >= 3 * 132


def _desc(*shape, dtype="bf16", **layout):
    return MemoryDesc(shape, dtype, **layout)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"query": _desc(4, 5, 8)}, ValueError, "query must have rank 4"),
        ({"query": _desc(2, 4, 5, 8, dtype="s8")}, TypeError, "query must have type float32"),
        ({"key": _desc(2, 2, 7, 8, dtype="f16")}, TypeError, "key must have type bfloat16"),
        ({"key": _desc(2, 2, 7, 8, layout="nChw16c")}, ValueError, "not have a blocked layout"),
        ({"key": _desc(2, 2, 7, 9)}, ValueError, "but they must be [B, H, Q, D]"),
        ({"value": _desc(2, 2, 6, 8)}, ValueError, "but they must be [B, H, Q, D]"),
        ({"query": _desc(2, 3, 5, 8)}, ValueError, "the heads of key must divide those of query"),
        ({"value": _desc(2, 2, 7, 257)}, ValueError, "a head must have a size of 1 to 256"),
        ({"value": _desc(2, 2, 7, 0)}, ValueError, "a head must have a size of 1 to 256"),
        ({"query": _desc(2, 4, 2**28, 8)}, ValueError, "neither B H Q nor K may pass"),
        ({"mask": _desc(2, 5, 7)}, ValueError, "does not broadcast to the scores' (2, 4, 5, 7)"),
        ({"mask": _desc(7, dtype="s32")}, TypeError, "mask must have type float32"),
        ({"key_lengths": _desc(1, dtype="s32")}, ValueError, "key_lengths must have shape (2,)"),
        ({"key_lengths": [7, 7]}, TypeError, "key_lengths must be a MemoryDesc"),
        ({"causal": True}, TypeError, "causal must be one of 'top_left', 'bottom_right'"),
        ({"scale": math.inf}, ValueError, "scale must be finite"),
        ({"training": 1}, TypeError, "training must be True or False"),
        ({"dst": _desc(2, 4, 5, 9)}, ValueError, "dst must have shape (2, 4, 5, 8)"),
        ({"dst": _desc(2, 4, 5, 8, strides=(0, 40, 8, 1))}, ValueError, "must not overlap itself"),
    ],
)
def test_refusals(change, error, message):
    with pytest.raises(error, match=re.escape(message)):
        lz.AttentionForward(lz.Target.named("xe", 1), **tensors(5, 7, 8) | change)


def test_refusals_of_the_backward_pass():
    target, sizes = lz.Target.named("xe", 1), tensors(5, 7, 8)
    with pytest.raises(ValueError, match="training=True"):
        lz.AttentionBackward(lz.AttentionForward(target, **sizes))
    forward = lz.AttentionForward(target, **sizes, training=True)
    with pytest.raises(ValueError, match="diff_key must have shape"):
        lz.AttentionBackward(forward, diff_key=sizes["query"])


@pytest.mark.quick
def test_blocks_that_a_causal_mask_hides_are_skipped(engine):
    """Multiplying them by weights of 0 would spread their NaN."""
    values = np.ones((1, 1, 2048, 64), np.float16)
    query = engine.from_numpy(values)
    values[:, :, 1024:] = np.nan
    attention = lz.AttentionForward(engine, *[query.desc] * 3, causal="top_left")
    dst = attention(query=query, key=query, value=engine.from_numpy(values)).dst.numpy()
    assert (dst[:, :, :256] == 1).all()
