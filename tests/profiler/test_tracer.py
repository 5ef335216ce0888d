"""What the tracer records of C programs, and what its reader makes of damaged files."""

import os
import shutil
import signal
import sys
import time
from collections import Counter

import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz.profiler import _record_file, _tracer_setup
from dnnl_lz.profiler._record_file import Kind
from dnnl_lz.profiler._traced import TracingProfiler
from dnnl_lz.profiler._traced_items import demangled
from tests.driver import programs
from tests.driver.raw import KERNELS
from tests.driver.test_loader import EXAMPLE, WRAPPED
from tests.profiler.programs import current_loader, trace, traced_program, use_plain_loader
from tests.tools import require_clang

SIZE, RUNS = 1 << 16, 40
REPLAYED = {("fill", SIZE): RUNS, ("device to host", 2 * SIZE): RUNS, ("fill", 8): 1}

pytestmark = pytest.mark.quick


@pytest.fixture(autouse=True)
def plain_loader(monkeypatch):
    use_plain_loader(monkeypatch)


def steps(names, **options):
    return trace(traced_program(), *names.split(), **options)


def work(profile):
    return Counter((record.name, record.nbytes) for record in profile.records)


def calls(profile):
    return Counter(call.name for call in profile.calls)


def peak(profile):
    """Without what this process holds for other tests."""
    return profile.peak_memory.driver - profile._snapshot().initial_memory["driver"]


def checking_lifetimes():
    leaks = {"ZEL_ENABLE_BASIC_LEAK_CHECKER": "1", "ZE_ENABLE_HANDLE_LIFETIME": "1"}
    return {"LD_LIBRARY_PATH": current_loader(), **leaks, **WRAPPED}


def write_everything(profile, folder):
    for export in (profile.export_html, profile.export_trace, profile.export_json):
        export(folder / "out")
    profile.export_csv(folder / "out.csv")
    return str(profile.summary(None))


@pytest.mark.parametrize("mode", ["plain", "strict", "current"])
def test_each_run_of_a_recorded_list_is_timed_and_the_tracers_own_calls_are_hidden(mode):
    variables = {"DNNL_LZ_STRICT": "1", **WRAPPED} if mode == "strict" else {}
    if mode == "current":
        variables = checking_lifetimes()
    profile, done = steps("start replay stop", **variables)
    assert work(profile) == REPLAYED and not any(profile.dropped) and "LEAK" not in done.stderr
    counts = calls(profile)
    assert (counts["zeEventCreate"], counts["zeCommandListAppendBarrier"]) == (2, 1)
    assert counts["zeEventHostReset"] == RUNS and "zeEventQueryKernelTimestamp" not in counts
    executions = [call for call in profile.calls if call.name.endswith("ExecuteCommandLists")]
    assert {record.submit_ns for record in profile.records} == {c.start_ns for c in executions}
    for before, after in zip(profile.records, profile.records[1:], strict=False):
        assert before.submit_ns <= before.start_ns < before.start_ns + before.duration_ns
        assert before.start_ns + before.duration_ns <= after.start_ns
    held = profile.peak_memory.driver - peak(profile)
    changes = [(change.nbytes, change.total - held) for change in profile.allocations]
    assert changes == [(SIZE, SIZE), (SIZE, 2 * SIZE), (-SIZE, SIZE), (-SIZE, 0)]
    assert peak(profile) == 2 * SIZE


@pytest.mark.parametrize("variables", [{}, {"DNNL_LZ_STRICT": "1"}], ids=["plain", "strict"])
def test_a_command_keeps_its_own_event_and_its_time_leaves_out_its_wait(variables):
    profile, done = steps("start immediate stop", **variables)
    opened_ns, own_ns = map(int, done.stdout.split())
    assert work(profile) == {("fill", 16): RUNS, ("fill", 1 << 23): 1}
    last = profile.records[-1]
    assert last.queue == "immediate list 1" and last.device is lz.ze.find_device("cpu")
    # The program waits 60 ms before it lets the command start.
    assert last.start_ns > opened_ns - 20_000_000 and last.duration_ns >= own_ns > 0
    destroyed = next(call for call in profile.calls if call.name == "zeCommandListDestroy")
    assert last.start_ns + last.duration_ns < destroyed.start_ns + 1_000_000


def test_a_context_that_an_exit_handler_destroys_holds_nothing_of_ours():
    profile, _ = steps("start atexit replay", **checking_lifetimes())
    assert work(profile) == REPLAYED and not any(profile.dropped)


def test_lists_that_run_on_an_immediate_list_are_timed():
    profile, _ = steps("start nested", LD_LIBRARY_PATH=current_loader())
    assert work(profile) == {("fill", 32): 3}
    assert {record.queue for record in profile.records} == {"immediate list 1"}


def test_failed_calls_have_their_results_and_no_records_even_if_we_do_not_declare_them(tmp_path):
    profile, _ = steps("start refused")
    assert work(profile) == {("fill", 64): 1} and not any(profile.dropped)
    failed = [call for call in profile.calls if call.result != "ZE_RESULT_SUCCESS"]
    assert [call.name for call in failed[:2]] == ["zeCommandListAppendMemoryFill"] * 2
    assert failed[2].result == "ZE_RESULT_ERROR_UNSUPPORTED_FEATURE"
    assert "zeVirtualMemQueryPageSize" in write_everything(profile, tmp_path)


@pytest.mark.parametrize(
    ("step", "timed", "untimed"),
    [
        ("eager", RUNS, 0),
        ("unawaited", 1, 0),
        ("twice", 0, 2 * RUNS),
        pytest.param("gated", 0, RUNS, marks=pytest.mark.long),
    ],
)
def test_work_that_the_program_does_not_wait_for_is_timed_or_counted(step, timed, untimed):
    profile, _ = steps(f"start {step}")
    assert (len(profile.records), profile.dropped.untimed) == (timed, untimed)


def test_threads_are_told_apart_also_after_others_have_ended():
    profile, _ = steps("start threads threads stop")
    runs = Counter((record.thread, record.queue) for record in profile.records)
    fills = Counter(call.thread for call in profile.calls if call.name.endswith("Fill"))
    assert list(runs.values()) == [10 * RUNS] * 6
    assert fills == {thread: 10 * RUNS for thread, _ in runs}


def test_children_are_followed_and_their_memory_ends_with_them(tmp_path):
    profile, _ = steps(
        "fork start unawaited exit fork exec start unawaited exit start replay fork ask exit"
    )
    assert work(profile) == {("fill", 128): 2, **REPLAYED}
    askers = [call.thread for call in profile.calls if call.name == "zeDriverGet"]
    assert len(askers) == len(set(askers)) == 4
    assert peak(profile) == 2 * SIZE and not any(profile.dropped)
    profile.export_trace(tmp_path / "trace")
    assert all(f'"traced {thread}"' in (tmp_path / "trace").read_text() for thread in askers)


def test_memory_ends_with_an_exec():
    profile, _ = steps("start unawaited exec start unawaited exec start unawaited")
    assert peak(profile) == peak(steps("start unawaited")[0]) > 0


@pytest.mark.parametrize(("step", "number"), [("die", signal.SIGKILL), ("crash", signal.SIGSEGV)])
def test_a_crash_keeps_what_was_recorded(step, number):
    profile, _ = steps(f"start replay {step}", status=-number)
    assert work(profile) == REPLAYED
    last = profile.calls[-1]
    expected = {"die": ("zeMemFree", "ZE_RESULT_SUCCESS")}.get(step)
    assert (last.name, last.result) == (expected or ("zeContextGetStatus", "did not return"))


def test_what_passes_a_limit_is_counted():
    whole, _ = steps("start replay chatter")
    assert calls(whole)["zeContextGetStatus"] == 40_000
    cut, _ = steps("start replay chatter", max_records=3)
    assert (len(cut.records), len(cut.calls), len(cut.allocations)) == (3, 3, 3)
    assert cut.dropped == (len(whole.records) - 3, len(whole.calls) - 3, 0, 1, 0)

    # The file may not grow past its first segment, which must not end the program.
    limited = f"ulimit -f {(1 << 20) // 512} && exec {traced_program()} start replay chatter"
    full, _ = trace("sh", "-c", limited)
    assert 0 < full.dropped.calls == len(whole.calls) - len(full.calls)


@pytest.mark.long
def test_kernels_have_their_names_and_geometry(tmp_path):
    program = programs.build(tmp_path / "saxpy", EXAMPLE / "saxpy.c", "-lze_loader")
    profile, done = trace(program, KERNELS / "kernels.spv")
    (record,) = profile.records
    assert (record.kind, record.name, record.nbytes) == ("kernel", "saxpy", None)
    assert record.groups == record.group_size == (64, 1, 1)
    assert [span.kind for span in profile.spans] == ["build"] and "4096 of 4096" in done.stdout


@pytest.mark.long
def test_a_module_that_a_child_builds_for_this_process_counts_once(monkeypatch):
    require_clang()
    with lz.Engine("cpu") as engine, TracingProfiler(max_records=1000) as profile:
        for name, value in profile.environment.items():
            monkeypatch.setenv(name, value)
        engine.compile(f"kernel void once(global long *y) {{ *y = {time.time_ns()}; }}")
    assert calls(profile)["zeModuleCreate"] > 1
    assert [(span.kind, span.name) for span in profile.spans] == [("build", "once")]


def test_a_loader_that_is_opened_late_by_its_path_gets_its_own_layer():
    code = f"""
import ctypes
assert "libze" not in open("/proc/self/maps").read()
loader = ctypes.CDLL("{current_loader()}/libze_loader.so.1")
assert loader.zeInit(0) == loader.zeDriverGet(ctypes.byref(ctypes.c_uint32()), None) == 0
"""
    profile, _ = trace(sys.executable, "-IS", "-c", code)
    assert calls(profile)["zeDriverGet"] == 1


def test_a_program_still_finds_libraries_by_its_own_search_path(tmp_path):
    programs.build(tmp_path / "libbeside.so", "-shared", source="int beside;")
    source = (
        '#include <dlfcn.h>\nint main(void) { return dlopen("libbeside.so", RTLD_NOW) ? 5 : 1; }'
    )
    flags = "-Wl,--enable-new-dtags,-rpath,$ORIGIN"
    trace(programs.build(tmp_path / "opener", flags, source=source), status=5)


def test_a_package_in_a_folder_with_separators_is_preloaded_all_the_same(tmp_path, monkeypatch):
    (tmp_path / "a b:c").mkdir()
    odd = shutil.copy(_tracer_setup.tracer_path(), tmp_path / "a b:c" / "tracer.so")
    monkeypatch.setattr(_tracer_setup, "tracer_path", lambda: odd)
    profile, done = steps("start")
    assert "zeContextCreate" in calls(profile) and done.stderr == ""


@pytest.mark.parametrize(
    ("answer", "is_led"), [("return 1;", True), ("*count = 1; return 0;", False)]
)
def test_the_loader_is_led_to_our_driver_only_if_it_finds_no_other(
    tmp_path, monkeypatch, answer, is_led
):
    source = f"int zeInit(int flags) {{ return 0; }} int zeDriverGet(int *count) {{ {answer} }}"
    loader = programs.build(tmp_path / "loader.so", "-shared", source=source)
    monkeypatch.setenv("DNNL_LZ_LOADER", str(loader))
    monkeypatch.delenv("ZE_ENABLE_ALT_DRIVERS")
    _, done = trace("bash", "-c", "printenv ZE_ENABLE_ALT_DRIVERS || true")
    assert done.stdout == (f"{lz.ze.portable_driver_path()}\n" if is_led else "")


def test_the_tracer_writes_to_no_file_but_ours(tmp_path):
    (tmp_path / "other").write_bytes(b"precious" * 100)
    profile, _ = steps("start", DNNL_LZ_TRACE_FILE=str(tmp_path / "other"))
    assert not profile.calls and (tmp_path / "other").read_bytes() == b"precious" * 100


def reread(damage):
    """The profile of one run, after `damage` has changed the rows in use of its record file."""

    def rewrite(path):
        data = np.fromfile(path, np.uint8)
        used = int(data[: _record_file.HEADER.itemsize].view(_record_file.HEADER)["next_row"][0])
        path.write_bytes(bytes(damage(data[: 64 * used])))

    return steps("start replay", then=rewrite)[0]


def test_names_from_the_program_stay_text(tmp_path):
    name = b"=<b>\x1b[2J\xff\n"
    profile = reread(lambda data: bytes(data).replace(b"device to host", name.ljust(14, b"\0")))
    assert "\x1b" not in write_everything(profile, tmp_path)
    assert r"'=<b>\x1b[2J\xff\n" in (tmp_path / "out.csv").read_text()


def test_a_torn_row_is_counted_as_dropped():
    def tear(data):
        rows = data.view(_record_file.LAYOUTS[Kind.THREAD])
        for kind in (Kind.CALL, Kind.WORK):
            rows["kind"][np.flatnonzero(rows["kind"] == kind)[0]] = 0
        return data

    assert reread(tear).dropped == (1, 1, 0, 0, 0)


@pytest.mark.parametrize("count", [12, pytest.param(200, marks=pytest.mark.long)])
def test_no_damage_to_the_file_breaks_a_report(tmp_path, count):
    kept = []
    whole = reread(lambda data: kept.append(data) or data)
    rng, capture, lengths = np.random.default_rng(count), whole._capture, set()
    for attempt in range(count):
        words = kept[0].copy().view(np.uint32)
        places = rng.integers(len(words), size=rng.choice([3, 100, 3000]))
        extremes = [0, 1, 2, 3, 4, 5, 7, 8, 2**31 - 1, 2**31, 2**32 - 1, rng.integers(2**32)]
        words[places] = rng.choice(extremes, len(places))
        end = rng.integers(words.nbytes) if attempt % 4 == 0 else None
        (tmp_path / "records").write_bytes(words.tobytes()[:end])
        profile = TracingProfiler(max_records=1, copy_gb_per_s=10)
        profile._capture, profile._state = capture, "stopped"
        profile._file = _record_file.RecordFile(tmp_path / "records")
        write_everything(profile, tmp_path)
        lengths.add(len(profile.records))
    assert max(lengths) > RUNS > min(lengths)


@pytest.mark.parametrize("damage", [os.unlink, lambda path: path.write_bytes(b"short")])
def test_a_lost_file_is_reported(damage):
    profile, _ = trace("true", then=damage)
    assert not profile.calls and "damaged" in profile.warnings[0]


@pytest.mark.parametrize(
    ("name", "shown"), [("_ZTSN4demo3addIfEE", "demo::add<float>"), ("_Z!", "_Z!"), ("f", "f")]
)
def test_sycl_kernels_have_the_names_of_their_source(name, shown):
    assert demangled(name) == shown
