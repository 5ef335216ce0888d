"""The records of device commands: what they cover, what they say and when they are."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz import ze
from dnnl_lz.profiler import Tensor, _records
from dnnl_lz.profiler._probes import Clock
from tests.affine import Affine, sample_kernels
from tests.profiler.support import COPY_GB_PER_S, Addition, end_of, names, profiler
from tests.ze.support import (
    DEVICE_LOST,
    churned,
    driver_calls,
    failing,
    held_back,
    no_leaks,
    run_python,
)

SUBMITTING_CALLS = {"zeCommandQueueExecuteCommandLists", "zeCommandListAppendLaunchKernel"}


def test_a_primitives_record_describes_it(engine):
    src = engine.from_numpy(np.ones((2, 5, 12, 16), np.float16), "nhwc")
    pool = lz.PoolingForward(engine, src.desc, "max", kernel=2, dst_dtype="f32")
    with profiler(engine) as profile:
        pool(src=src)
    [record] = profile.records
    [launch] = pool._aligned_plan.launches
    assert (record.kind, record.name) == ("kernel", "PoolingForward")
    assert (record.implementation, record.kernel) == (pool.implementation, launch.kernel)
    assert record.inputs == (Tensor("src", (2, 5, 12, 16), "f16", "nhwc"),)
    assert record.outputs == (Tensor("dst", (2, 5, 6, 8), "f32", "nhwc"),)
    assert (record.groups, record.group_size) == (launch.groups, launch.group_size)
    assert record.nbytes == 2 * 5 * (12 * 16 * 2 + 6 * 8 * 4)
    assert record.gb_per_s == pytest.approx(record.nbytes / record.duration_ns)
    assert record.roofline_share == pytest.approx(record.gb_per_s / COPY_GB_PER_S)
    assert "the window is not the whole image" in dict(record.passed_over).values()
    assert (record.device, record.thread) == (engine.device, threading.get_native_id())


def test_a_new_primitive_needs_no_code_for_its_records(device):
    with lz.Engine(device) as engine, sample_kernels():
        src = engine.from_numpy(np.ones(100, np.float32))
        primitive = Affine(engine, src.desc)
        with profiler(engine) as profile:
            primitive(srcs=[src, src])
    assert names(profile.records) == ["Affine", "Affine"]
    assert names(profile.records[0].inputs) == ["srcs[0]", "srcs[1]"]


def test_copies_fills_and_users_kernels_have_records(rig):
    first, values = rig.host(np.zeros(64, np.float32))
    second, result = rig.host(np.full(64, np.nan, np.float32))
    commands = rig.commands(in_order=True)
    commands.append_fill(first, np.float32(3))
    commands.append_copy(second, first, label="mirror")
    commands.append_launch(rig.module.kernel("saxpy"), 2, 32, (second, first, 2.0, 64))
    commands.append_copy_region(first, second, (8, 2), dst_pitch=16, src_pitch=16)
    commands.append_copy(second, first, 0)
    with profiler() as profile:
        rig.run(commands)
    assert [(record.kind, record.name, record.nbytes) for record in profile.records] == [
        ("fill", "fill", 256),
        ("copy", "mirror", 512),
        ("kernel", "saxpy", None),
        ("copy", "copy", 32),
    ]
    kernel = profile.records[2]
    assert (kernel.groups, kernel.group_size) == ((2, 1, 1), (32, 1, 1))
    assert kernel.gb_per_s is kernel.roofline_share is None
    assert (result == 9).all() and values[:8].tolist() == [9, 9, 3, 3, 9, 9, 3, 3]


def test_a_twin_keeps_every_kind_of_argument_of_each_launch(rig):
    data, reversed_data = rig.host(np.arange(32, dtype=np.int32))
    states = [rig.host(np.array([seed], np.uint32)) for seed in range(200)]
    churn, commands = rig.module.kernel("churn"), rig.commands()
    commands.append_launch(rig.module.kernel("reverse"), 1, 32, (data, ze.LocalMemory(128)))
    for steps, (state, _) in enumerate(states):
        commands.append_launch(churn, 1, 1, (state, steps))
    del churn
    with profiler() as profile:
        rig.run(commands)
    assert len(profile.records) == 201
    assert reversed_data.tolist() == list(range(31, -1, -1))
    assert [value[0] for _, value in states] == [churned(seed, seed) for seed in range(200)]


@pytest.mark.parametrize("is_older", [True, False])
def test_every_replay_is_covered_whenever_the_list_was_recorded(engine, addition, is_older):
    commands = addition.recorded(3) if is_older else None
    with profiler(engine) as profile:
        commands = commands or addition.recorded(3)
        for _ in range(7):
            engine.execute(commands)
    addition.check()
    assert names(profile.records) == ["Sum"] * 21
    assert len({record.submit_ns for record in profile.records}) == 7
    assert not any(profile.dropped)
    assert names(profile.spans).count("record a timed twin") <= 2


def test_a_list_keeps_nothing_of_a_profile(engine, addition):
    commands = addition.recorded(2)

    def calls_of_a_run():
        with driver_calls() as calls:
            engine.execute(commands)
            addition()
            engine.synchronize()
        return [name for name in calls if not name.endswith(("QueryStatus", "Synchronize"))]

    calls_of_a_run()
    before = calls_of_a_run()
    with no_leaks(), profiler(engine) as profile:
        engine.execute(commands)
        addition()
    assert calls_of_a_run() == before
    assert len(profile.records) == 3


def test_a_reset_list_is_timed_as_it_is_now_and_lets_go_of_its_memory(device):
    with lz.Engine(device) as engine, profiler(engine) as profile:
        commands = ze.CommandList(engine.context, device)
        for label in ("old", "new"):
            commands.append_fill(engine.empty(lz.MemoryDesc((64,), "u8")), label=label)
            commands.close()
            engine.execute(commands)
            commands.reset()
            assert engine.pool.statistics().in_use == 0
    assert names(profile.records) == ["old", "new"]


def test_records_lie_between_their_submission_and_the_wait_for_them(engine, addition):
    commands = addition.recorded(2)
    with profiler(engine) as profile:
        for _ in range(40):
            addition()
        engine.execute(commands)
        engine.execute(commands)
        engine.synchronize()
        finished = time.monotonic_ns()
    submissions = {call.start_ns for call in profile.calls if call.name in SUBMITTING_CALLS}
    assert len(profile.records) == 44
    for record in profile.records:
        assert record.submit_ns in submissions
        assert record.submit_ns <= record.start_ns < end_of(record) < finished + 1_000_000
    for earlier, later in itertools.pairwise(profile.records):
        assert earlier.queue != later.queue or end_of(earlier) <= later.start_ns
    assert {record.queue for record in profile.records} == {"immediate list 1", "queue 1"}


def test_a_record_starts_when_the_command_did_and_not_at_its_submission(engine, addition):
    commands = addition.recorded()
    with profiler(engine) as profile, held_back(engine):
        engine.execute(commands)
        time.sleep(0.03)
        released = time.monotonic_ns()
    assert profile.records[0].start_ns > released - 1_000_000


def test_a_command_is_placed_across_a_wrap_of_the_devices_counter():
    # In strict mode the portable driver's counters wrap one second after it starts.
    script = """
        import time
        engine = lz.Engine()
        with engine.record() as commands:
            commands.append_fill(engine.context.alloc_host(64))
        with lz.Profiler(engine) as profile, held_back(engine):
            engine.execute(commands)
            time.sleep(1)
            released = time.monotonic_ns()
        [record] = profile.records
        assert released - 2e6 < record.start_ns < time.monotonic_ns() - record.duration_ns + 2e6
    """
    result = run_python(script, DNNL_LZ_STRICT="1")
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("immediate", [False, True])
def test_a_users_own_events_work_and_agree_with_the_record(rig, immediate):
    state, value = rig.host(np.array([5], np.uint32))
    gate, done = rig.event(), rig.event(timestamps=True)
    commands = rig.commands(immediate=immediate)
    with profiler() as profile:
        kernel = rig.module.kernel("churn")
        commands.append_launch(kernel, 1, 1, (state, 50_000), wait=gate, signal=done)
        if not immediate:
            commands.close()
            rig.queue.execute(commands)
        assert not done.wait(0.02)
        opened = time.monotonic_ns()
        gate.signal()
        assert done.wait()
    elapsed = time.monotonic_ns() - opened
    assert value[0] == churned(5, 50_000)
    [record] = profile.records
    assert done.timestamps().duration_ns - 1000 <= record.duration_ns <= elapsed


def test_lists_submitted_together_are_all_covered(rig):
    lists = [rig.commands() for _ in range(3)]
    for commands, label in zip(lists, "ab", strict=False):
        commands.append_fill(rig.context.alloc_host(8), label=label)
    for commands in lists:
        commands.close()
    fence = ze.Fence(rig.queue)
    with profiler() as profile:
        rig.queue.execute(lists, fence=fence)
        assert fence.wait()
    assert sorted(names(profile.records)) == ["a", "b"]


def test_an_engines_profile_leaves_out_other_engines_and_profilers_nest(engine, addition, device):
    with lz.Engine(device) as other_engine:
        other = Addition(other_engine, (7,))
        with profiler() as outer:
            addition()
            with profiler(engine) as inner:
                addition()
                other()
            other()
    assert [record.outputs[0].shape for record in inner.records] == [addition.dst.desc.shape]
    assert len(outer.records) == 4
    assert not any(inner.dropped + outer.dropped)


def test_threads_share_a_profile(engine):
    additions = [Addition(engine) for _ in range(4)]
    shared = additions[0].recorded()

    def work(addition):
        for _ in range(30):
            addition()
            engine.execute(shared)
        return threading.get_native_id()

    with profiler(engine) as profile, ThreadPoolExecutor(4) as pool:
        threads = set(pool.map(work, additions))
    assert len(profile.records) == 240 and not any(profile.dropped)
    assert {record.thread for record in profile.records} == threads
    for addition in additions:
        addition.check()


def test_work_outlives_its_list_and_its_engine(device):
    with no_leaks(), profiler() as profile:
        engine = lz.Engine(device)
        engine.execute(Addition(engine).recorded(5))
        del engine
    assert names(profile.records).count("Sum") == 5


def test_work_that_nobody_releases_is_reported_as_untimed(engine, addition):
    commands = addition.recorded(2)
    with held_back(engine), profiler(engine) as profile:
        engine.execute(commands)
    addition.check()
    assert (len(profile.records), profile.dropped.untimed) == (0, 2)
    assert "Not timed" in str(profile.summary())


@pytest.mark.parametrize("call", ["zeEventCreate", "zeEventQueryKernelTimestamp"])
def test_work_runs_and_is_counted_when_the_driver_cannot_time_it(engine, addition, call):
    commands = addition.recorded(2)
    with failing(call, result=DEVICE_LOST), pytest.MonkeyPatch.context() as patch:
        patch.setattr("dnnl_lz.profiler._capture.set_call_hook", lambda address: None)
        with profiler(engine) as profile:
            engine.execute(commands)
            engine.execute(commands)
            addition()
    addition.check()
    assert (len(profile.records), profile.dropped.untimed) == (0, 5)


def test_the_copy_bandwidth_is_measured_apart_from_any_profile(engine, addition, monkeypatch):
    monkeypatch.setattr("dnnl_lz._timing.method.COPY_BYTES", {"cpu": 1 << 22, "gpu": 1 << 22})
    _records._measure.cache_clear()
    with lz.Profiler(engine) as measured:
        addition()
    with profiler() as bystander:
        [record] = measured.records
        bandwidth = record.gb_per_s / record.roofline_share
    assert f"copy bandwidth {bandwidth:.1f} GB/s" in str(measured.summary())
    assert 0.01 < bandwidth < 100_000
    _records._measure.cache_clear()
    assert bystander.records == bystander.calls == bystander.spans == bystander.allocations == []


class TestClock:
    """A counter like that of an Intel Arc: 19.2 MHz, and 32 bits that wrap in 224 s."""

    SECOND, TICKS = 10**9, 19_200_000

    def test_durations_keep_the_fraction_of_a_tick_and_survive_a_wrap(self):
        assert Clock(self.TICKS, 32).duration(2**32 - 100, self.TICKS - 100) == self.SECOND
        assert Clock(10**9, 64).duration(2**64 - 5, 7) == 12

    @pytest.mark.parametrize("anchor_ticks", [0, 2**32 - 5, 2**36 - 5])
    @pytest.mark.parametrize("read_after", [3, 1000])
    def test_a_start_is_found_across_wraps(self, anchor_ticks, read_after):
        anchor = {"ns": 50 * self.SECOND, "ticks": anchor_ticks}
        start = (anchor_ticks + 2 * self.TICKS) % 2**32
        window = 51 * self.SECOND, (50 + read_after) * self.SECOND
        assert Clock(self.TICKS, 32).place(anchor, start, 1000, *window) == 52 * self.SECOND

    def test_no_start_precedes_its_submission(self):
        anchor = {"ns": 0, "ticks": 0}
        assert Clock(10**9, 64).place(anchor, 4990, 10, 5000, 9000) == 5000

    @pytest.mark.parametrize("bits", [32, 64])
    def test_a_counter_with_another_origin_keeps_the_gaps_between_commands(self, bits):
        clock, anchor, origin = Clock(self.TICKS, bits), {"ns": 0, "ticks": 0}, 3_000_000_000
        first = clock.place(anchor, origin, 1000, self.SECOND, 3 * self.SECOND)
        second = clock.place(anchor, origin + self.TICKS, 1000, self.SECOND, 3 * self.SECOND)
        assert first == self.SECOND and second == pytest.approx(2 * self.SECOND, abs=100)
