"""Exit and fork, each in an interpreter of its own."""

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
