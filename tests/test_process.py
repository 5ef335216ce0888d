"""Exit, limits on memory and fork, each in an interpreter of its own."""

import os
import subprocess
import sys

import pytest

from tests.ze.support import run_python

BUSY = """
    engine = lz.Engine()
    state = engine.from_numpy(np.int32([1]))
    kernel = engine.load_module(SAMPLE).kernel("churn")
    with engine.record() as commands:
        commands.append_launch(kernel, 1, 1, (state, 30_000_000))
        commands.append_copy(np.empty(1, np.int32), state)
    engine.execute(commands)
"""
ENDINGS = {
    "in flight": "",
    "dropped": "del engine, state, kernel, commands",
    "in a cycle": "cycle = [engine, state, commands]; cycle.append(cycle)",
    "stalled under a daemon thread": """
    import threading
    gate = held_back(engine); gate.__enter__()
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(gate))
    threading.Thread(target=state.numpy, daemon=True).start()""",
    "held back by a daemon thread": """
    import atexit, threading
    atexit._run_exitfuncs()
    driver = ctypes.CDLL(str(ze.discovery.portable_driver_path()))
    holder = threading.Thread(target=lambda: (driver.dnnlLzHoldWork(), engine.execute(commands)))
    holder.start(), holder.join()""",
    "used by a finalizer": """
    class Last:
        def __del__(self, engine=engine, commands=commands):
            engine.execute(commands)
    last = Last()""",
}


@pytest.mark.parametrize("ending", ENDINGS.values(), ids=ENDINGS)
def test_exit_is_clean(ending):
    done = run_python(f"{BUSY}\n    {ending}\n    sys.exit(7)")
    assert (done.returncode, done.stderr) == (7, "")


def test_exit_waits_for_the_builds_of_daemon_threads():
    done = run_python("""
    import itertools, threading
    engine, values, built = lz.Engine(), itertools.count(), threading.Semaphore(0)
    def build():
        while True:
            engine.load_module(SAMPLE, constants={3: next(values)})
            built.release()
    for _ in range(4):
        threading.Thread(target=build, daemon=True).start()
    built.acquire()
    """, DNNL_LZ_CACHE_LIMIT="0")  # fmt: skip
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(("limit", "field"), [("RLIMIT_AS", 0), ("RLIMIT_DATA", 5)])
def test_a_build_without_room_is_refused_and_works_later(limit, field):
    if "asan" in os.environ.get("LD_PRELOAD", ""):
        pytest.skip("AddressSanitizer cannot run under a limit on memory")
    done = run_python(f"""
    import resource
    engine, limits = lz.Engine(), resource.getrlimit(resource.{limit})
    used = int(Path("/proc/self/statm").read_text().split()[{field}]) * resource.getpagesize()
    resource.setrlimit(resource.{limit}, (used + 2**24, limits[1]))
    for attempt in (lambda: engine.load_module(SAMPLE), lz.Engine):
        try:
            attempt()
        except ze.OutOfMemoryError as error:
            print("{limit} leaves" in str(error))
    resource.setrlimit(resource.{limit}, limits)
    print(engine.load_module(SAMPLE).kernel("saxpy").name)
    """, DNNL_LZ_CACHE_LIMIT="0")  # fmt: skip
    assert (done.returncode, done.stdout.split()) == (0, ["True", "True", "saxpy"]), done.stderr


def test_a_forked_child_gets_errors_and_the_parent_carries_on():
    done = run_python(f"""{BUSY}
    if os.fork() == 0:
        for use in (
            state.numpy, engine.synchronize, lz.Engine, ze.drivers, commands.reset,
            engine.device.global_timestamps, lambda: engine.empty(state.desc),
            lambda: ze.Context(engine.device.driver),
        ):
            try:
                use()
            except RuntimeError as error:
                print("spawn" in str(error))
        commands.destroy()
        del engine, state, kernel, commands, use
        gc.collect()
        sys.exit(3)
    print(os.waitstatus_to_exitcode(os.wait()[1]))
    state.write(np.int32([5]))
    print(state.numpy())
    """, PYTHONWARNINGS="ignore::DeprecationWarning")  # fmt: skip
    assert (done.stdout.split(), done.stderr) == (["True"] * 8 + ["3", "[5]"], "")


def test_a_child_forked_before_first_use_may_start_level_zero():
    done = run_python("""
    if os.fork() == 0:
        print(lz.Engine().from_numpy(np.int32([5])).numpy())
    else:
        os.wait()
    """)
    assert done.stdout == "[5]\n", done.stderr


def test_only_users_of_bfloat16_import_ml_dtypes():
    done = run_python("""
    src = lz.Engine().from_numpy(np.ones(4, np.float32))
    lz.Sum(src.engine, [src.desc])(srcs=[src]).dst.numpy()
    print("ml_dtypes" in sys.modules, lz.MemoryDesc((4,), "bfloat16").dtype)
    """)
    assert done.stdout == "False bfloat16\n", done.stderr


def test_a_product_fits_a_small_stack_limit():
    code = """if True:
        import numpy as np, dnnl_lz as lz
        engine = lz.Engine()
        ones = engine.from_numpy(np.ones((800, 800), np.float32))
        print(lz.MatMul(engine, ones.desc, ones.desc)(src=ones, weights=ones).dst.numpy().min())
    """
    command = ["sh", "-c", 'ulimit -s 1024 && exec "$0" -c "$1"', sys.executable, code]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stdout) == (0, "800.0\n"), done.stderr
