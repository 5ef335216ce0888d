"""Driver calls, spans, memory, the limits, and the life of a Profiler."""

import copy
import threading
import time
import tracemalloc

import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz import ze
from dnnl_lz.profiler import _capture, named_range
from tests.profiler.support import Addition, end_of, names, profiler
from tests.ze.support import SAMPLE, driver_calls, run_python


def test_each_driver_call_is_recorded_and_none_of_the_profilers_own(rig):
    def work():
        commands = rig.commands()
        commands.append_fill(buffer)
        commands.close()
        queue = ze.CommandQueue(rig.context, rig.device)
        queue.execute(commands)
        queue.synchronize()
        return commands, queue

    def without_polls(calls):
        return [name for name in calls if not name.endswith(("QueryStatus", "Synchronize"))]

    buffer = rig.context.alloc_host(64)
    with driver_calls() as expected:
        kept = [work()]
    with profiler() as profile:
        kept.append(work())
    assert without_polls(names(profile.calls)) == without_polls(expected)


def test_a_call_has_its_time_thread_and_result(rig):
    event = rig.event()
    worker = threading.Thread(target=event.wait, args=(0.02,))
    with profiler() as profile:
        before = time.monotonic_ns()
        worker.start()
        worker.join()
        after = time.monotonic_ns()
        event.signal()
        with pytest.raises(ze.ZeError) as error:
            rig.context.alloc_host(1 << 60, relaxed_limits=True)
    waits = [call for call in profile.calls if call.name == "zeEventHostSynchronize"]
    assert {(call.thread, call.result) for call in waits} == {
        (worker.native_id, "ZE_RESULT_NOT_READY")
    }
    assert before < waits[0].start_ns and end_of(waits[-1]) < after
    results = {call.name: call.result for call in profile.calls}
    assert results["zeEventHostSignal"] == "ZE_RESULT_SUCCESS"
    assert results["zeMemAllocHost"] == error.value.result


def test_builds_and_cache_hits_are_recorded(device, tmp_path, monkeypatch):
    monkeypatch.setenv("DNNL_LZ_CACHE_DIR", str(tmp_path))
    with profiler() as profile:
        for _ in range(2):
            with lz.Engine(device) as engine:
                engine.load_module(SAMPLE)
                engine.load_module(SAMPLE)
    assert [span.kind for span in profile.spans] == [
        "build",
        "memory hit",
        "disk hit",
        "memory hit",
    ]
    build = profile.spans[0]
    creation = next(call for call in profile.calls if call.name == "zeModuleCreate")
    assert "saxpy" in build.name
    assert build.start_ns <= creation.start_ns and end_of(creation) <= end_of(build)


def test_the_creation_of_a_primitive_is_a_span(sample):
    assert [span.name for span in sample.spans if span.kind == "create"] == ["Sum"]


def test_allocations_and_peaks_are_recorded(device):
    desc = lz.MemoryDesc((4096,), "u8")
    with lz.Engine(device) as engine:
        held = engine.empty(desc)
        with profiler(engine) as profile:
            for _ in range(2):
                engine.empty(desc)
            engine.context.alloc_host(100)
        del held
    assert [(item.source, item.nbytes) for item in profile.allocations] == [
        ("driver", 4096),
        *[("pool", 4096), ("pool", -4096)] * 2,
        ("driver", 100),
        ("driver", -100),
    ]
    driver, pool = profile.allocations[:2]
    assert pool.total >= 2 * 4096 and profile.allocations[2].total == pool.total - 4096
    assert profile.peak_memory == (driver.total + 100, pool.total, 0)


def test_ranges_nest_decorate_and_end_on_errors():
    @named_range("decorated")
    def fail():
        raise KeyError

    with named_range("unseen"):
        pass
    with profiler() as profile, named_range("outer"):
        for _ in range(2):
            with pytest.raises(KeyError):
                fail()
    outer, first, second = profile.spans
    assert names(profile.spans) == ["outer", "decorated", "decorated"]
    assert outer.start_ns <= first.start_ns <= end_of(first) <= second.start_ns
    assert end_of(second) <= end_of(outer)


def test_items_past_the_limit_are_counted(engine, addition, tmp_path):
    with profiler(engine) as whole, profiler(engine, max_records=5) as limited:
        for _ in range(20):
            with named_range("step"):
                addition.primitive(srcs=addition.srcs)
        engine.synchronize()
    for kind in ("records", "calls", "spans", "allocations"):
        assert len(getattr(limited, kind)) == 5
        assert getattr(limited.dropped, kind) == len(getattr(whole, kind)) - 5 > 0
    assert limited.peak_memory == whole.peak_memory
    assert "15 records" in str(limited.summary())
    for export, expected in (
        (limited.export_html, "15 records"),
        (limited.export_json, '"records": 15'),
        (limited.export_trace, '"records": 15'),
        (limited.export_csv, "dropped,records"),
    ):
        export(tmp_path / "out")
        assert expected in (tmp_path / "out").read_text()


def test_a_million_records_take_forty_megabytes(rig):
    event = rig.event()
    with profiler() as profile:
        for _ in range(1_000_007):
            event.reset()
    assert profile._capture.nbytes == 40_000_000
    assert (len(profile.calls), profile.dropped.calls) == (1_000_000, 7)


def test_records_leave_nothing_on_pythons_heap(rig):
    buffer, commands = rig.context.alloc_host(64), rig.commands(in_order=True)
    for _ in range(100):
        commands.append_fill(buffer)
    with profiler() as profile:
        for _ in range(3):
            rig.run(commands)
        tracemalloc.start()
        for _ in range(50):
            rig.run(commands)
        grown, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert len(profile.records) == 5300
    assert grown < 8 * 5000


def test_distinct_names_are_limited_too(monkeypatch):
    monkeypatch.setattr(_capture, "MAX_SUBJECTS", 3)
    with profiler() as profile:
        for name in "abcdea":
            with named_range(name):
                pass
    assert (names(profile.spans), profile.dropped.spans) == (list("abca"), 2)


def test_a_running_profile_can_be_read_and_a_stopped_one_stays(engine, addition):
    with pytest.raises(KeyError), profiler(engine) as profile:
        addition()
        assert len(profile.records) == 1
        addition()
        raise KeyError
    addition()
    profile.stop()
    records = profile.records
    assert len(records) == 2 and records == list(records) == records[:]
    assert records[-1] == records[1] != records[0]
    with pytest.raises(IndexError):
        records[2]


def test_misuse_is_refused(device, rig):
    profile = lz.Profiler()
    with pytest.raises(RuntimeError, match="has not run"):
        profile.summary()
    with profile, pytest.raises(RuntimeError, match="running already"):
        profile.start()
    with pytest.raises(RuntimeError, match="stopped already"):
        profile.start()
    with pytest.raises(TypeError, match="cannot be pickled"):
        copy.copy(profile)
    with pytest.raises(TypeError, match="name must be a str"):
        named_range(3)
    with pytest.raises(TypeError, match="label must be a str"):
        rig.commands().append_copy(np.zeros(1), np.zeros(1), label=3)
    with lz.Engine(device) as engine:
        pass
    with pytest.raises(ValueError, match="destroyed"):
        lz.Profiler(engine).start()


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("engine", "cpu", TypeError),
        ("max_records", 0, ValueError),
        ("max_records", 1.5, TypeError),
        ("copy_gb_per_s", 0, ValueError),
        ("copy_gb_per_s", float("nan"), ValueError),
    ],
)
def test_bad_options_are_named(name, value, error):
    with pytest.raises(error, match=name):
        lz.Profiler(**{name: value})


def test_the_ninth_profiler_at_once_is_refused():
    running = [lz.Profiler() for _ in range(8)]
    try:
        for profile in running:
            profile.start()
        with pytest.raises(RuntimeError, match="at most 8"):
            lz.Profiler().start()
    finally:
        for profile in running:
            profile.stop()


def test_profilers_may_start_and_stop_under_a_working_thread(engine):
    addition, done = Addition(engine), threading.Event()
    commands = addition.recorded(2)

    def work():
        while not done.is_set():
            addition()
            engine.execute(commands)

    worker = threading.Thread(target=work)
    worker.start()
    try:
        for _ in range(20):
            with profiler(engine) as profile:
                addition()
            assert threading.get_native_id() in {record.thread for record in profile.records}
    finally:
        done.set()
        worker.join()
    addition.check()


def test_the_profiler_loads_on_first_use_and_may_run_at_exit():
    result = run_python("""
        from tests.profiler.support import Addition
        assert not [name for name in sys.modules if name.startswith("dnnl_lz.profiler")]
        assert "Profiler" in dir(lz)
        lz.Profiler().start()
        assert "dnnl_lz.profiler._summary" not in sys.modules
        engine = lz.Engine()
        engine.execute(Addition(engine).recorded(50))
    """)
    assert (result.returncode, result.stderr) == (0, "")
