"""`dnnl-lz profile` with programs and modules."""

import json
import os
import pty
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import dnnl_lz as lz
from dnnl_lz import cli
from tests.profiler.programs import profile_command, traced_program, use_plain_loader

pytestmark = pytest.mark.quick


@pytest.fixture(autouse=True)
def setting(monkeypatch, tmp_path):
    use_plain_loader(monkeypatch)
    monkeypatch.setenv("PYTHONPATH", str(Path(lz.__file__).parents[1]))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.chdir(tmp_path)


def run(*arguments, **options):
    command = profile_command("-o", "a.records.json", *arguments)
    return subprocess.run(command, capture_output=True, text=True, timeout=60, **options)


def recorded():
    return [record["name"] for record in json.loads(Path("a.records.json").read_text())["records"]]


def start(script, **options):
    """A shell under the profiler, once it has printed a line."""
    process = subprocess.Popen(
        profile_command("sh", "-c", script), stdout=subprocess.PIPE, text=True, **options
    )
    process.stdout.readline()
    return process


def test_a_program_keeps_its_input_output_arguments_and_status():
    script = (
        f'#!/bin/sh\ncat; echo "$@"; echo aside >&2; {traced_program()} start unawaited; exit 7'
    )
    Path("job").write_text(script)
    Path("job").chmod(0o755)
    result = run("./job", "-o", "x y", "--", "-m", input="typed\n")
    assert (result.returncode, result.stdout) == (7, "typed\n-o x y -- -m\n")
    assert result.stderr.startswith("aside\n") and "zeContextCreate" in result.stderr
    assert recorded() == ["fill"] and not list(Path().glob("dnnl-lz-profile-*"))


def test_a_name_means_what_it_does_in_a_shell(capfd):
    Path("job").write_text('echo "$1"')
    Path("job").chmod(0o755)
    Path("echo").write_text("These are notes.")
    for name in ("./job", "echo"):
        assert cli.main(["profile", name, "said"]) == 0
        assert capfd.readouterr().out == "said\n"


def test_a_program_inherits_what_the_command_was_given(monkeypatch):
    def as_a_daemon():
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        os.close(2)

    for name in ("LANG", "LC_ALL", "LC_CTYPE", "ZE_ENABLE_ALT_DRIVERS"):
        monkeypatch.delenv(name, raising=False)
    script = '/SigIgn/ { print ENVIRON["LC_CTYPE"], $2; exit 3 }'
    command = "awk", script, "/proc/self/status"
    alone = subprocess.run(command, stdout=subprocess.PIPE, text=True, preexec_fn=as_a_daemon)
    result = run(*command, preexec_fn=as_a_daemon)
    assert (result.returncode, result.stdout) == (3, alone.stdout)


def test_a_killed_program_is_reported_and_its_signal_ends_the_command():
    result = run(traced_program(), "start", "replay", "die")
    assert result.returncode == -signal.SIGKILL and len(recorded()) == 81


def test_signals_reach_the_program_and_an_ignored_one_stays_so():
    script = (
        "trap 'echo usr1' USR1; trap 'exit 5' TERM; kill -HUP $$; echo; while :; do sleep .02; done"
    )
    with start(
        script,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN),
    ) as process:
        process.send_signal(signal.SIGUSR1)
        assert process.stdout.readline() == "usr1\n"
        process.terminate()
        assert process.wait(60) == 5 and "No Level Zero call was seen" in process.stderr.read()


@pytest.mark.parametrize("launcher", ["", "setsid"])
def test_a_signal_to_the_process_group_reaches_the_program_once(launcher):
    if "ShdPnd" not in Path("/proc/self/status").read_text():
        pytest.skip("the kernel does not show pending signals")
    Path("echo.py").write_text("""
import signal
numbers = {signal.SIGUSR1, signal.SIGUSR2}
signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
print(flush=True)
while True:
    print(signal.sigwait(numbers).name, flush=True)
""")
    with start(f"exec {launcher} {sys.executable} echo.py", start_new_session=True) as process:

        def heard():
            assert select.select([process.stdout], [], [], 30)[0]
            return process.stdout.readline().strip()

        try:
            for _ in range(2):
                process.send_signal(signal.SIGUSR1)
                assert heard() == "SIGUSR1"
                # The program takes its own before the command can add one, or the two would merge.
                process.send_signal(signal.SIGSTOP)
                os.waitpid(process.pid, os.WUNTRACED)
                os.killpg(process.pid, signal.SIGUSR1)
                assert launcher or heard() == "SIGUSR1"
                process.send_signal(signal.SIGCONT)
                assert not launcher or heard() == "SIGUSR1"
                process.send_signal(signal.SIGUSR2)
                assert heard() == "SIGUSR2"
        finally:
            process.send_signal(signal.SIGCONT)
            process.terminate()


@pytest.mark.long
def test_neither_the_program_nor_its_records_outlive_a_killed_profiler():
    with start("echo; exec sleep 100") as process:
        process.kill()
        assert select.select([process.stdout], [], [], 30)[0] and not process.stdout.read()
    deadline = time.monotonic() + 30
    while list(Path().glob("dnnl-lz-profile-*")):
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.long
@pytest.mark.parametrize("is_typed", [True, False])
def test_an_interrupt_in_a_terminal_reaches_the_program_once(is_typed):
    keyboard, terminal = pty.openpty()
    Path("count.py").write_text("""
import os, select, signal, time
signal.signal(signal.SIGINT, lambda *_: None)
reader, writer = os.pipe2(os.O_NONBLOCK)
signal.set_wakeup_fd(writer)
print(flush=True)
select.select([reader], [], [], 30)
time.sleep(1)
print(len(os.read(reader, 8)))
""")
    script = f"exec {sys.executable} count.py"
    with start(script, preexec_fn=lambda: take_terminal(terminal)) as process:
        if is_typed:
            os.write(keyboard, b"\x03")
        else:
            process.send_signal(signal.SIGINT)
        assert (process.stdout.read(), process.wait(60)) == ("1\n", 0)
    os.close(keyboard)
    os.close(terminal)


def take_terminal(terminal):
    os.setsid()
    os.close(os.open(os.ttyname(terminal), os.O_RDWR))


def test_a_module_runs_as_main_and_its_children_join_its_profile():
    Path("package").mkdir()
    Path("package/__init__.py").write_text("WORD = 'found'")
    Path("package/__main__.py").write_text(f"""
import subprocess, sys
import dnnl_lz as lz, numpy as np
from . import WORD
print(sys.argv[1:], __name__, WORD)
lz.Engine("cpu").from_numpy(np.ones(8, np.float32))
subprocess.run(["{traced_program()}", "start", "unawaited"], check=True)
sys.exit(3)
""")
    result = run("-m", "package", "-o", "--", "x")
    assert (result.returncode, result.stdout) == (3, "['-o', '--', 'x'] __main__ found\n")
    assert recorded() == ["write", "fill"] and result.stderr.count("Device: ") == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent"], "cannot run absent: No such file"),
        (["./binary"], "cannot run ./binary: Permission denied"),
        (["job.sh"], "cannot run job.sh: Permission denied"),
        (["."], "cannot run .: Permission denied"),
        (["-o", "binary.txt", "./binary.txt"], "it is the program"),
        (["a.records.json", "b.records.json"], "is -o or --compare missing"),
        (["report.html", "./binary"], "report.html is no program"),
        (["-m", "absent.inner"], "no module named 'absent.inner'"),
        (["-m"], "name a script or a program"),
    ],
)
def test_what_cannot_run_is_refused(capsys, arguments, message):
    Path("job.sh").write_text("echo")
    for name in ("binary", "binary.txt"):
        Path(name).write_bytes(b"\x7fELF\0")
    assert cli.main(["profile", *arguments]) == 2
    assert message in capsys.readouterr().err
