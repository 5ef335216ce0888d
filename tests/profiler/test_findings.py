"""Findings: each is made when it should be, and none for a healthy run."""

import io
import time
from dataclasses import replace

import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz.profiler._data_files import write_csv, write_json
from dnnl_lz.profiler._findings import findings
from dnnl_lz.profiler._operations import Operation, Tensor, describe_transfer
from dnnl_lz.profiler._page import write_page
from dnnl_lz.profiler._summary import Summary
from dnnl_lz.profiler._trace import write_trace
from tests.profiler.script import Script
from tests.profiler.support import profiler

READ, WRITE = (describe_transfer("copy", name, 2 << 20) for name in ("read", "write"))
UNINITIALIZED = 0x78000001


def primitive(name, implementation="cpu:usual", layouts=("nchw", "nchw"), **fields):
    """It moves 1 MB, which in 100 us is a fifth of the copy bandwidth."""
    *inputs, dst = (Tensor(f"t{n}", (8, 8, 8, 8), "f32", own) for n, own in enumerate(layouts))
    fields |= {"inputs": tuple(inputs), "outputs": (dst,), "nbytes": 1_000_000}
    return Operation(kind="kernel", name=name, implementation=implementation, **fields)


def found(script, kind=None):
    own = findings(script.snapshot())
    return [f"{x.text} {x.advice}" for x in own if kind in (None, x.kind)]


def record(script, launches, how="LaunchKernel"):
    script.call("zeCommandListCreate", 10)
    for _ in range(launches):
        script.call(f"zeCommandListAppend{how}", 10)
    script.call("zeCommandListClose")


def test_a_healthy_run_has_no_findings_and_no_errors():
    script = Script()
    script.call("zeInit", result=UNINITIALIZED)
    script.call("zeInit")
    for _ in range(12):
        script.pause(50_000)
        script.run(WRITE)
    script.span("create", "A", 900_000)
    record(script, 2)
    pooling = primitive("PoolingForward", "cpu:windowed", passed_over=(("cpu:global", "no"),))
    for step in range(40):
        # A result is read, and the next input written. Now and then the program does other things.
        script.pause(1_000_000 if step % 15 == 0 else 50)
        script.run(WRITE)
        script.run(pooling, "B", us=500, immediate=False)
        script.run(READ)
    assert found(script) == []
    text = str(Summary(script.snapshot(), None))
    assert "Findings: none" in text
    assert next(line for line in text.splitlines() if line.startswith("zeInit")).endswith(" 0")


def test_failed_calls_still_count():
    script = Script()
    script.call("zeInit", result=UNINITIALIZED)
    assert script.snapshot().failed.tolist() == [True]
    script.call("zeInit")
    script.call("zeMemFree", result=UNINITIALIZED)
    script.call("zeEventQueryStatus", result=1)
    assert script.snapshot().failed.tolist() == [False, False, True, False]


@pytest.mark.parametrize(
    ("wait", "immediate", "share", "words"),
    [
        (lambda script: script.pause(900), True, "99%", "Submit the next work"),
        (lambda script: script.pause(90), True, "90%", "Record them in a list"),
        (lambda script: script.pause(90), False, "90%", "Put more in each"),
        (lambda script: script.span("create", "A", 900), True, "99%", "Create each once"),
    ],
)
def test_the_device_waits_for_the_host(wait, immediate, share, words):
    script = Script()
    for _ in range(100):
        wait(script)
        script.run("first", "second", us=5, immediate=immediate)
    (text,) = found(script)
    assert "99 gaps, most of it before first" in text and words in text
    assert f"waits for the host {share} of the time" in text
    script.peak_bytes = (0, 0, 1)
    assert found(script) == []
    script.peak_bytes, script.dropped = (0, 0), lambda: (0, 0, 0, 0, 99)
    assert found(script) == []


def test_the_profilers_own_work_is_no_wait():
    script = Script()
    for _ in range(100):
        script.span("profiler", "record a timed twin", 900)
        script.run("A")
    assert found(script) == []


@pytest.mark.parametrize("how", ["LaunchKernel", "LaunchCooperativeKernel"])
def test_a_list_that_is_recorded_again_is_told_from_one_that_is_kept(how):
    script = Script()
    for _ in range(6):
        record(script, 3)
        script.run("kept", "kept too", immediate=False)
    assert found(script) == []
    for _ in range(6):
        record(script, 2, how)
        script.run("A", "B", immediate=False)
    (text,) = found(script)
    assert "A and 1 more is recorded again for 6 of its 6 runs, which takes 180.0 us" in text


@pytest.mark.parametrize("more", [(), (("aligned", "it starts anywhere"),)])
def test_a_general_path_is_named_with_its_layer_and_its_reason_if_it_costs(more):
    passed_over = (("cpu:global", "it is local"), ("cpu:windowed", "the window is vast"), *more)
    slow = primitive("Pool", "cpu:general", passed_over=passed_over, layer="Net.pool")
    for us, others, count in ((100, 1, 1), (25, 1, 0), (100, 30, 0)):
        script = Script()
        script.run(slow, *[primitive("Other")] * others, us=us)
        assert len(found(script)) == count
        for text in found(script, "path"):
            assert "in Net.pool took the general path cpu:general, because the window is" in text
            assert "cpu:windowed" in text and "50% of the device's time, at 20% of its" in text


def test_a_slow_product_that_lost_its_matrix_unit_is_named():
    product = primitive("MatMul", "gpu:mma", flops=10**6, arithmetic="f32")
    script = Script()
    script.run(product)
    assert found(script) == []
    script.run(replace(product, passed_over=(("gpu:wgmma", "src has gaps"),)))
    assert "the slower path gpu:mma, because src has gaps" in found(script, "path")[0]


def test_mixed_layouts_are_named():
    script = Script()
    script.run(primitive("Sum", layouts=("nhwc", "strides(1x2x3x4)", "nhwc")))
    assert found(script) == []
    script.run(primitive("Sum", layouts=("nhwc", "nchw", "nhwc")))
    assert "reads t1 across its layout: that is nchw, and t2 is nhwc" in found(script, "layout")[0]


@pytest.mark.parametrize(
    ("loop", "words"),
    [
        (["A", READ, WRITE, "B", "C", "D"], "1.0 MiB go to the host after A and as many come back"),
        ([WRITE, WRITE, "A"], "Upload what does not change once"),
        ([describe_transfer("copy", "host to device", 2 << 20)] * 2 + ["A"], "Upload what does"),
        ([primitive("Reorder", layouts=("nchw", "nhwc")), "A"], "only moves data, 5 times"),
        ([primitive("PackWeights"), "A"], "Pack the weights once"),
    ],
)
def test_a_copy_could_be_avoided_in_a_loop_but_not_in_setting_up(loop, words):
    looping, setting_up = Script(), Script()
    for operation in loop * 5:
        looping.run(operation)
    for operation in sorted(loop * 5, key=lambda own: isinstance(own, str)):
        setting_up.run(operation)
    (text,) = found(looping, "copy")
    assert words in text and found(setting_up) == []


@pytest.mark.parametrize(
    ("commands", "count"),
    [
        ([WRITE, *["A", READ, WRITE] * 5], 1),
        (["A", READ, WRITE] * 5 + ["B"], 1),
        (["A", READ, READ, WRITE, WRITE, "B"] * 5, 1),
        ([WRITE, "A", READ] * 5, 0),
        ([WRITE, "A", READ] * 5 + [WRITE, "B", READ], 0),
    ],
)
def test_the_order_of_copies_tells_a_result_that_is_fed_back_from_new_inputs(commands, count):
    script = Script()
    script.run(*commands)
    assert sum("go to the host after A" in text for text in found(script, "copy")) == count


@pytest.mark.parametrize("is_fed_back", [True, False])
def test_so_do_their_bytes_where_the_order_is_the_same(engine, addition, is_fed_back):
    values = addition.values[0]
    with profiler(engine) as profile:
        for turn in range(5):
            addition.srcs[0].write(values if is_fed_back else values + turn)
            result = addition().dst.numpy()
            values = result.copy() if is_fed_back else values
    trips = [own for own in profile.findings if "go to the host after Sum" in own.text]
    assert [own.advice[:15] for own in trips] == ["Pass its Memory"] * is_fed_back
    writes = [own.variant for own in profile.records if own.name == "write"]
    assert writes == ["", *["back" * is_fed_back] * 4]


@pytest.mark.parametrize("background", [0, 1.5])
def test_clearing_a_sparse_result_is_no_write_back(engine, background):
    cleared = np.full(100_003, background, np.float32)
    memory = engine.from_numpy(cleared)
    memory[100].write(np.float32(7))
    with profiler(engine) as profile:
        memory.numpy()
        memory.write(cleared)
    assert [(own.name, own.variant) for own in profile.records] == [("read", ""), ("write", "")]


def test_reports_need_no_engine_no_primitive_and_no_roof():
    script = Script()
    script.run("kernel", Operation(kind="copy", name="copy"), WRITE)
    snapshot = script.snapshot(roofs=(None, None))
    assert "copy bandwidth could not be measured" in str(Summary(snapshot, None))
    for write in (write_page, write_json, write_csv, write_trace):
        write(snapshot, file := io.StringIO())
        assert "kernel" in file.getvalue()


def test_a_real_program_with_faults_has_them_first_in_its_report(engine, addition):
    addition()
    large = engine.from_numpy(np.ones((2, 3, 40, 50), np.float32))
    with profiler(engine) as profile:
        for _ in range(8):
            engine.execute(addition.recorded(2))
            large.write(addition.dst.numpy())
            time.sleep(0.03)
    assert "recording" in [finding.kind for finding in profile.findings]
    assert str(profile.summary()).startswith("Findings\n 1. ")


def test_unaligned_arguments_are_a_reason(engine, addition):
    desc = addition.dst.desc
    odd = engine.empty(lz.MemoryDesc((desc.size + 1,), "f32")).view(desc, 4)
    with profiler(engine) as profile:
        addition.primitive(srcs=addition.srcs, dst=odd)
        addition()
    first, second = (dict(record.passed_over) for record in profile.records)
    assert "16 bytes" in first["aligned"] and "aligned" not in second
