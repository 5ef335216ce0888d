import os
import subprocess
import sys
from pathlib import Path

import pytest

import dnnl_lz as lz
from dnnl_lz._timing import method
from dnnl_lz.bench.results import Run
from dnnl_lz.cli import main
from tests.bench.samples import made_up_run


def run_process(*arguments, stdout=subprocess.PIPE, **variables):
    return subprocess.run(
        [sys.executable, "-m", "dnnl_lz", *arguments],
        cwd=Path(lz.__file__).parents[1],
        env=os.environ | variables,
        stdout=stdout,
        stderr=subprocess.PIPE,
        text=True,
    )


def test_version():
    done = run_process("--version")
    assert (done.returncode, done.stdout) == (0, f"dnnl-lz {lz.__version__}\n")


@pytest.mark.parametrize("arguments", [[], ["nonsense"], ["info", "x"], ["bench", "--batch", "0"]])
def test_wrong_usage(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert "usage: dnnl-lz" in capsys.readouterr().err


def test_driver_path_is_a_shared_library(capsys):
    assert main(["driver-path"]) == 0
    assert Path(capsys.readouterr().out.removesuffix("\n")).read_bytes().startswith(b"\x7fELF")


def test_info_names_the_device_as_the_device_option_does(device, capsys):
    assert main(["info"]) == 0
    headings = [line for line in capsys.readouterr().out.splitlines() if device.name in line]
    assert device in [lz.ze.find_device(line.split()[0]) for line in headings]


def test_info_without_a_device_says_what_to_install(monkeypatch, capsys):
    monkeypatch.setattr(lz.ze, "devices", tuple)
    assert main(["info"]) == 3
    assert "pip install" in capsys.readouterr().out


@pytest.mark.parametrize("command", ["demo", "check", "bench"])
@pytest.mark.parametrize(("selector", "status"), [("gpu:99", 3), ("toaster", 2)])
def test_a_device_that_is_not_there(command, selector, status, capsys):
    assert main([command, "--device", selector]) == status
    assert repr(selector) in capsys.readouterr().err


def test_a_closed_pipe_is_silent():
    reader, writer = os.pipe()
    os.close(reader)
    done = run_process("driver-path", stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, "")


def test_a_full_disk_is_one_line():
    with Path("/dev/full").open("w") as full:
        done = run_process("driver-path", stdout=full)
    assert done.returncode == 1
    assert done.stderr == "dnnl-lz: error: [Errno 28] No space left on device\n"


def test_bench_saves_what_it_prints(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(method, "_MAX_CALLS", 2)
    monkeypatch.setattr(method, "_MAX_SETS", 2)
    monkeypatch.setattr(method, "COPY_BYTES", {"cpu": 1 << 20, "gpu": 1 << 20})
    saved, chart = str(tmp_path / "run.json"), tmp_path / "run.svg"
    cases = ["sum-2", "--batch", "1", "--dtype", "f32", "--layout", "nhwc"]
    assert main(["bench", *cases, "--details", "--json", saved, "--chart", str(chart)]) == 0
    table, progress = capsys.readouterr()
    (result,) = Run.load(Path(saved)).results
    assert "[1/1] dnnl_lz: sum-2 1x256x56x56 f32 nhwc" in progress
    assert result.implementation in table
    assert "sum-2 1x256x56x56" in chart.read_text()
    assert main(["bench", "--load", saved, "--details"]) == 0
    assert capsys.readouterr().out == table


def test_bench_fails_if_a_case_did(tmp_path, capsys):
    made_up_run("ours", 1e9, {"good": 1.0, "bad": "WrongResult"}).save(tmp_path / "run.json")
    assert main(["bench", "--load", str(tmp_path / "run.json")]) == 1
    assert "FAILED bad" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["lrn", "convolution"], "no case matches 'convolution'; the names are lrn-forward"),
        (["--json", "absent/run.json"], "there is no folder absent"),
        (["--chart", "."], "it is a folder"),
        (["--peer", "absent.json"], "cannot read absent.json"),
        (["--peer", "notes.txt"], "notes.txt does not hold benchmark results"),
        (["--peer", "notes.txt", "--json", "notes.txt"], "would be overwritten"),
        (["--load", "notes.txt", "lrn"], "cannot choose"),
    ],
)
def test_bench_refuses_before_it_measures(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("notes.txt").write_text("notes")
    assert main(["bench", *arguments]) == 2
    errors = capsys.readouterr().err
    assert message in errors
    assert "Preparing" not in errors
    assert Path("notes.txt").read_text() == "notes"
