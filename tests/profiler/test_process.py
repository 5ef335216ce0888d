"""`dnnl-lz profile` and DNNL_LZ_VERBOSE, in interpreters of their own."""

import json
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import dnnl_lz as lz
from dnnl_lz import cli
from dnnl_lz._timing import method
from tests.ze.support import run_python

PRELUDE = """\
import atexit, os, signal, sys, threading
import numpy as np
import dnnl_lz as lz
engine = lz.Engine()
engine.from_numpy(np.ones(8, np.float32))
"""


def profile_script(folder, body, *options, arguments=(), prelude=PRELUDE):
    (folder / "script.py").write_text(prelude + textwrap.dedent(body))
    command = [sys.executable, "-m", "dnnl_lz", "profile", *options, "script.py", *arguments]
    environment = {**os.environ, "PYTHONPATH": str(Path(lz.__file__).parents[1])}
    environment["TMPDIR"] = str(folder)
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=120
    )


def recorded(path):
    return [record["name"] for record in json.loads(path.read_text())["records"]]


def test_a_script_runs_as_it_would_alone_and_every_format_is_written(tmp_path):
    (tmp_path / "beside.py").write_text("WORD = 'found'")
    files = ["a.html", "a.json", "a.records.json", "a.CSV", "a.txt"]
    body = """
        import beside, __main__
        print(sys.argv, __name__, __main__.beside.WORD, os.path.basename(__file__))
        os.mkdir("elsewhere")
        os.chdir("elsewhere")
        memory = engine.empty(lz.MemoryDesc((4,), "u8"))
        threading.Timer(0.1, memory.numpy).start()
        atexit.register(memory.numpy)
        with lz.Profiler(engine) as own, lz.profiler.named_range("mine"):
            memory.numpy()
    """
    options = ["--copy-gb-per-s=10", *(f"-o{name}" for name in files)]
    result = profile_script(tmp_path, body, *options, arguments=["-o", "x y", "--", "--help"])
    assert result.returncode == 0, result.stderr
    assert result.stdout == "['script.py', '-o', 'x y', '--', '--help'] __main__ found script.py\n"
    assert "4 commands" in result.stderr and "mine" in result.stderr
    assert recorded(tmp_path / "a.records.json") == ["write", "read", "read", "read"]
    starts = ["<!DOCTYPE html>", '{"displayTimeUnit"', '{"software"', "kind,name,", "Device: "]
    for name, start in zip(files, starts, strict=True):
        assert (tmp_path / name).read_text().startswith(start)


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ("sys.exit(7)", 7, ""),
        ("sys.exit('no luck')", 1, "no luck\n"),
        ("open('absent')", 1, 'last):\n  File "{folder}/script.py", line 6'),
        ("signal.raise_signal(signal.SIGINT)", -signal.SIGINT, "\nKeyboardInterrupt\n"),
        ("os._exit(3)", 3, ""),
        ("signal.raise_signal(signal.SIGKILL)", -signal.SIGKILL, ""),
        ("signal.raise_signal(signal.SIGTERM)", -signal.SIGTERM, ""),
        pytest.param(
            *("signal.raise_signal(signal.SIGHUP)", -signal.SIGHUP, ""),
            marks=pytest.mark.skipif(
                signal.getsignal(signal.SIGHUP) == signal.SIG_IGN, reason="SIGHUP is ignored"
            ),
        ),
    ],
)
def test_a_failing_script_keeps_its_status_and_its_profile(tmp_path, body, status, message):
    result = profile_script(tmp_path, body, "--copy-gb-per-s=10", "-o", "a.records.json")
    assert result.returncode == status
    assert message.format(folder=tmp_path) in result.stderr
    assert not list(tmp_path.glob("dnnl-lz-profile-*"))
    assert recorded(tmp_path / "a.records.json") == ["write"]


def test_a_crash_keeps_all_kinds_of_items(tmp_path):
    body = """
        import ctypes, resource, signal
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        src = engine.zeros((1, 2, 4, 6), "f32")
        pool = lz.PoolingForward(engine, src.desc, "max", kernel=2)
        with lz.profiler.named_range("step"):
            for _ in range(1100):
                pool(src=src)
        engine.synchronize()
        pool(src=src)
        signal.signal(signal.SIGSEGV, signal.SIG_DFL)  # A sanitizer would exit by itself.
        ctypes.string_at(0)
    """
    result = profile_script(tmp_path, body, "--copy-gb-per-s=10", "-o", "a.records.json")
    assert result.returncode == -signal.SIGSEGV and "max kernel=2" in result.stderr
    data = json.loads((tmp_path / "a.records.json").read_text())
    assert recorded(tmp_path / "a.records.json") == ["write", "fill", *["PoolingForward"] * 1100]
    assert data["records"][-1]["inputs"][0]["shape"] == [1, 2, 4, 6]
    assert {"step", "PoolingForward"} <= {span["name"] for span in data["spans"]}
    assert "zeContextCreate" in {call["name"] for call in data["calls"]}
    assert data["peak_memory"]["pool"] > 0 and data["allocations"]
    assert {kind: n for kind, n in data["dropped"].items() if n} == {"untimed": 1}


def test_a_wait_for_work_that_is_known_to_have_ended_keeps_its_times_too(tmp_path):
    body = """
        import time
        engine.zeros(8, "f32")
        for _ in range(2):
            time.sleep(0.1)
            # A new queue lets go of finished work everywhere.
            lz.ze.CommandQueue(engine.context, engine.device)
        engine.synchronize()
        os._exit(0)
    """
    result = profile_script(tmp_path, body, "--copy-gb-per-s=10", "-o", "a.records.json")
    assert result.returncode == 0, result.stderr
    assert recorded(tmp_path / "a.records.json") == ["write", "fill"]


def test_a_profile_begins_with_the_script_which_has_the_usual_globals(tmp_path):
    prelude = """
        import dnnl_lz as lz
        with lz.profiler.named_range("first"):
            __builtins__.print(__annotations__)
    """
    result = profile_script(tmp_path, "", "-o", "a.records.json", prelude=textwrap.dedent(prelude))
    assert result.stdout == "{}\n"
    data = json.loads((tmp_path / "a.records.json").read_text())
    # Starting the interpreter, with its imports, takes longer than ending it.
    assert data["spans"][0]["start_ns"] < data["duration_ns"] / 2


def test_forked_children_join_the_profile(tmp_path):
    prelude = """
        import os, numpy as np, dnnl_lz as lz
        for _ in range(2):
            if os.fork() == 0:
                memory = lz.Engine().from_numpy(np.ones(1 << 20, np.uint8))
                os._exit(0)
            assert os.wait()[1] == 0
    """
    options = ["--copy-gb-per-s=10", "-o", "a.records.json"]
    result = profile_script(tmp_path, "", *options, prelude=textwrap.dedent(prelude))
    assert result.returncode == 0, result.stderr
    data = json.loads((tmp_path / "a.records.json").read_text())
    assert len({(own["thread"], own["queue"]) for own in data["records"]}) == 2
    assert data["peak_memory"]["pool"] == 1 << 20


def test_a_forked_child_leaves_the_report_to_its_parent(tmp_path):
    body = """
        if os.fork() == 0:
            sys.exit(0)
        assert os.wait()[1] == 0
    """
    result = profile_script(tmp_path, body, "--copy-gb-per-s=10")
    assert (result.returncode, result.stderr.count("Wall time")) == (0, 1)


def test_the_copy_bandwidth_is_measured_by_default(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for kind in ("cpu", "gpu"):
        monkeypatch.setitem(method.COPY_BYTES, kind, 1 << 22)
    Path("script.py").write_text(PRELUDE)
    assert cli.main(["profile", "-o", "a.records.json", "script.py"]) == 0
    data = json.loads((tmp_path / "a.records.json").read_text())
    assert data["devices"][0]["copy_gb_per_s"] > 0
    assert [record["name"] for record in data["records"]] == ["write"]


def test_a_file_that_cannot_be_written_fails_the_run_but_not_the_others(tmp_path):
    (tmp_path / "gone").mkdir()
    options = ["--copy-gb-per-s=10", "-o", "gone/a.html", "-o", "a.records.json"]
    result = profile_script(tmp_path, "os.rmdir('gone'); print('kept')", *options)
    assert (result.returncode, result.stdout) == (1, "kept\n")
    assert "cannot write" in result.stderr
    assert recorded(tmp_path / "a.records.json") == ["write"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "name a script"),
        (["absent.py"], "cannot read absent.py"),
        (["-o", "a.pdf", "script.txt"], "cannot tell the format"),
        (["-o", "absent/a.html", "script.txt"], "there is no folder"),
        (["-o", "script.txt", "script.txt"], "it is the script"),
        (["--max-records", "0", "script.py"], "max_records"),
    ],
)
def test_bad_arguments_are_refused_at_once(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    for name in ("script.txt", "script.py"):
        Path(name).write_text("raise AssertionError")
    assert cli.main(["profile", *arguments]) == 2
    assert message in capsys.readouterr().err


def verbose_lines(setting):
    script = r"""
        engine = lz.Engine()
        src = engine.empty(lz.MemoryDesc((1, 2, 4, 6), "f32"))
        pool = lz.PoolingForward(engine, src.desc, "max", kernel=2)
        with engine.record() as commands:
            commands.append_fill(src, label='= "two"\nlines')
        engine.execute(commands)
        engine.execute(commands)
        pool(src=src)
    """
    result = run_python(script, DNNL_LZ_VERBOSE=setting)
    assert (result.returncode, result.stdout) == (0, "")
    return result.stderr.splitlines()


def test_verbose_logs_each_creation_and_execution_in_a_line():
    module, creation, fill, replay, launch = verbose_lines("1")
    tensors = "src:f32:nchw:1x2x4x6 -> dst:f32:nchw:1x2x2x3"
    assert module.startswith("dnnl_lz module pooling from=")
    assert creation.startswith("dnnl_lz create PoolingForward ") and tensors in creation
    assert "passed over" in creation and "the window is not the whole image" in creation
    assert fill == replay == r'dnnl_lz exec "= \"two\"\nlines" fill bytes=192 list=recorded'
    assert launch.startswith("dnnl_lz exec PoolingForward ") and tensors in launch
    assert launch.endswith("bytes=240 list=immediate")


@pytest.mark.parametrize(
    ("setting", "topics"), [("0", []), ("create", ["module", "create"]), ("exec", ["exec"] * 3)]
)
def test_verbose_can_be_narrowed(setting, topics):
    assert [line.split()[1] for line in verbose_lines(setting)] == topics


def test_an_unknown_verbose_setting_is_reported():
    assert "must be 0, 1, create or exec; got 'yes'" in verbose_lines("yes")[0]
