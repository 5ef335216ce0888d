import getpass
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz._check import guarded, report, session, trials
from dnnl_lz._check.cases import CASES, Case
from dnnl_lz._kernels.module_cache import ModuleCache
from dnnl_lz.cli import check, main
from tests.kernels import reachable

SRC = lz.MemoryDesc((3, 19, 7, 7), "f32", "nChw16c")
TARGETS = [("x86_64", 2), ("x86_64", 96), ("xe", 8), ("xe", 64), ("sm_90", 132)]


def planned(target):
    return [step.primitive for case in CASES for step in case.set_up(target).steps]


def verdicts(text):
    """The last word of each line of the table."""
    return re.findall(r"  (ok|FAILED)$", text, re.MULTILINE)


def test_every_primitive_has_a_case():
    exported = (getattr(lz.primitives, name) for name in lz.primitives.__all__)
    classes = {item for item in exported if isinstance(item, type)} - {lz.Primitive}
    assert {type(primitive) for primitive in planned(lz.Target.named("xe", 32))} == classes


@pytest.mark.parametrize(("architecture", "units"), TARGETS)
def test_every_kernel_is_launched_and_few_are_compiled(architecture, units):
    target = lz.Target.named(architecture, units)
    primitives = planned(target)
    launches = [launch for primitive in primitives for launch in primitive.plan.launches]
    assert {launch.kernel for launch in launches} == reachable(target)
    # A minute on two cores, at what Intel's GPU compiler takes on average.
    assert len({(launch.kernel, frozenset(launch.constants.items())) for launch in launches}) < 140


def test_it_passes_without_what_only_the_tests_have(device, tmp_path):
    script = """
import sys
sys.modules.update(dict.fromkeys(["pytest", "hypothesis", "torch", "tests", "tools"]))
from dnnl_lz.cli import main
sys.exit(main(["check"]))
"""
    command = [sys.executable, "-W", "error", "-c", script]
    root = Path(lz.__file__).parents[1]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    count = len(planned(lz.Target.of(device)))
    assert verdicts(done.stdout) == ["ok"] * count
    for fact in (lz.__version__, np.__version__, device.name, f"{count} passed and 0 failed"):
        assert fact in done.stdout


def test_a_small_error_on_the_device_is_found_and_the_others_still_run(monkeypatch, capsys):
    right = lz.primitives.LRNForward

    def faulty(*args, alpha, **options):
        return right(*args, alpha=alpha * (1 + 2e-5), **options)

    monkeypatch.setattr(lz.primitives, "LRNForward", faulty)
    assert main(["check", "within", "concat"]) == 1
    text = capsys.readouterr().out
    assert verdicts(text) == ["FAILED", "FAILED", "ok"]
    assert 1e-6 < float(re.search(r"(\S+)  FAILED", text)[1]) < 2e-5
    assert "(kernels: lrn_general" in text
    assert re.search(r"dst of \w+:general \(float32\) is wrong at .*\n +\[[\d, ]+\]: got", text)
    assert "1 passed and 2 failed" in text


def test_one_wrong_element_of_any_output_fails(engine, monkeypatch):
    """In float32 it is off by a thousandth of the largest, and otherwise by a few roundings."""
    run, spoilt = guarded.run, []

    def faulty(primitive, *args, **options):
        results = run(primitive, *args, **options)
        for name in results.keys() - {"workspace"}:
            wrong = results[name].copy()
            at = np.unravel_index(np.abs(wrong.astype(np.float64)).argmax(), wrong.shape)
            wrong[at] = float(wrong[at]) * (0.999 if wrong.itemsize == 4 else 0.97)
            spoilt.append((name, wrong))
        return results

    monkeypatch.setattr(guarded, "run", faulty)
    for case in CASES:
        trial = case.set_up(engine)
        for step in trial.steps:
            trial.verify(step)
            assert spoilt
            while spoilt:
                name, wrong = spoilt.pop()
                with monkeypatch.context() as patch, pytest.raises(AssertionError, match=name):
                    patch.setitem(trial.results, name, wrong)
                    trial.compare(step)


def test_a_kernel_that_writes_nothing_fails(monkeypatch, capsys):
    monkeypatch.setattr(lz.Primitive, "__call__", lambda *args, **tensors: None, raising=False)
    assert main(["check", "concat", "binary sub"]) == 1
    text = capsys.readouterr().out
    assert verdicts(text) == ["FAILED"] * 2
    assert "dst was not written" in text


def test_nan_fails_even_if_the_reference_has_it_too(engine):
    given = {"src": np.full(SRC.shape, np.nan, np.float32)}
    case = Case("NaN", lambda home: trials.pooling(home, SRC, "max", training=True, given=given))
    (item,) = session.Session(engine, [case]).passes()
    assert "NaN" in item.run().failure


def test_a_case_that_cannot_be_planned_costs_only_itself(monkeypatch, capsys):
    broken = Case("broken", lambda home: trials.softmax(home, SRC, axis=9))
    monkeypatch.setattr(check, "CASES", (broken, *CASES))
    assert main(["check", "broken", "concat"]) == 1
    text = capsys.readouterr().out
    assert verdicts(text) == ["FAILED", "ok"]
    assert "ValueError: axis" in text


def test_a_kernel_that_does_not_build_costs_only_itself(monkeypatch, capsys):
    shipped = ModuleCache.shipped

    def faulty(self, launch, target):
        if launch.kernel == "softmax_backward":
            raise lz.ze.BuildError("zeModuleCreate", "A_FAILURE", f"{Path.home()}/x/a.cl: no room")
        return shipped(self, launch, target)

    monkeypatch.setattr(ModuleCache, "shipped", faulty)
    assert main(["check", "log-softmax", "concat"]) == 1
    text = capsys.readouterr().out
    assert verdicts(text) == ["ok", "FAILED", "ok"]
    assert "BuildError: zeModuleCreate failed with A_FAILURE: a.cl: no room" in text


def test_after_a_lost_device_the_others_get_a_new_engine(monkeypatch, capsys):
    run, engines = guarded.run, []

    def faulty(primitive, *args, **options):
        engines.append(primitive.engine)
        if primitive.engine is engines[0]:
            raise lz.ze.DeviceLostError("zeEventHostSynchronize", "ZE_RESULT_ERROR_DEVICE_LOST")
        return run(primitive, *args, **options)

    monkeypatch.setattr(guarded, "run", faulty)
    assert main(["check", "binary sub", "log-softmax"]) == 1
    assert verdicts(capsys.readouterr().out) == ["FAILED", "ok", "ok"]


def test_the_heading_has_the_settings_but_no_paths_users_or_secrets(engine, monkeypatch):
    monkeypatch.setattr(getpass, "getuser", lambda: "ada")
    monkeypatch.setenv("DNNL_LZ_CACHE_DIR", "my projects/ada")
    monkeypatch.setenv("ZE_ENABLE_ALT_DRIVERS", "/home/ada/a b/libze_x.so.1,libze_intel_gpu.so.1")
    monkeypatch.setenv("IGC_ShaderDumpEnable", "1")
    monkeypatch.setenv("IGC_DumpToCustomDir", "ada")
    monkeypatch.setenv("NEO4J_PASSWORD", "secret")
    text = "\n".join(report.heading(engine))
    assert "ZE_ENABLE_ALT_DRIVERS=libze_x.so.1,libze_intel_gpu.so.1\n" in f"{text}\n"
    assert "IGC_ShaderDumpEnable=1" in text
    assert not re.search(r"\bada\b|projects|secret|/\w+/[a-z]", text)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("cannot open '/home/Ada L/.cache/x': full", "cannot open '<path>': full"),
        ("in /mnt/work/lib/libpocl.so.2.15.0", "in libpocl.so.2.15.0"),
        ("owned by ada; got 1/3 at [0, 1]", "owned by <user>; got 1/3 at [0, 1]"),
    ],
)
def test_messages_lose_their_paths_and_users(text, shown, monkeypatch):
    monkeypatch.setenv("HOME", "/home/Ada L")
    monkeypatch.setattr(getpass, "getuser", lambda: "ada")
    assert report.anonymous(text) == shown


def test_a_word_that_matches_no_case_is_refused(capsys):
    assert main(["check", "softmax", "fourier"]) == 2
    assert "no case matches 'fourier'; the names are: eltwise" in capsys.readouterr().err
