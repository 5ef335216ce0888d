"""`dnnl-lz profile --compare`."""

import io
import json
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from dnnl_lz import cli
from dnnl_lz.profiler._data_files import write_csv, write_json
from dnnl_lz.profiler._operations import Operation, Tensor, describe_transfer
from dnnl_lz.profiler._trace import write_trace
from tests.profiler.script import Script
from tests.profiler.support import UNPRINTABLE_NAME

STORED = Path(__file__).parents[1] / "stored"


def primitive(name, layout="nchw", **fields):
    tensors = (Tensor("src", (2, 3, 4, 5), "f32", layout),)
    fields = {"implementation": "cpu:fast", "kernel": "k", "nbytes": 960} | fields
    return Operation(kind="kernel", name=name, inputs=tensors, outputs=tensors, **fields)


def save(path, *runs, write=write_json):
    """Each of `runs` is an operation and its durations."""
    script = Script()
    for operation, durations in runs:
        for us in durations:
            script.run(operation, us=us)
    with path.open("w", encoding="utf-8", newline="") as file:
        write(script.snapshot(), file)
    return path


@pytest.fixture
def compared(capsys):
    def sections(before, after):
        assert cli.main(["profile", "--compare", str(before), str(after)]) == 0
        text = capsys.readouterr().out
        assert text.replace("\n", "").isprintable()
        headline, _, *tables = text.rstrip().split("\n\n")
        rows = (table.splitlines() for table in tables)
        return headline, {
            own[0].split("   ")[0]: [" ".join(x.split()) for x in own[1:]] for own in rows
        }

    return sections


@pytest.mark.parametrize("write", [write_json, write_trace])
def test_what_changed_is_told_from_noise(tmp_path, compared, write):
    norm, usual = primitive("Norm", variant="+relu", layer="Net.a"), [100] * 9
    general = primitive("Pool", implementation="cpu:general", launches=2)
    before = save(
        tmp_path / "a",
        *((own, usual) for own in (norm, replace(norm, layer="Net.b"), "noisy", "often", "gone")),
        *((primitive(name), usual) for name in ("Pool", "Sum")),
        (UNPRINTABLE_NAME, usual),
        ("once", [100]),
    )
    after = save(
        tmp_path / "b",
        (norm, [400] * 9),
        (replace(norm, layer="Net.b"), [5000, *usual[1:]]),
        ("noisy", [60, 80, 90, 100, 130, 150, 150, 170, 200]),
        ("often", usual * 2),
        *((replace(general, kernel=kernel), usual) for kernel in "xy"),
        (primitive("Sum", "nhwc"), [150] * 9),
        (UNPRINTABLE_NAME, [50] * 9),
        ("new", [300]),
        ("once", [900]),
        write=write,
    )
    headline, tables = compared(before, after)
    assert headline.startswith("3 commands got slower. Norm +relu in Net.a lost the most")
    assert tables.pop("Slower") == [
        "Norm +relu Net.a cpu:fast f32 nchw 2x3x4x5 9 100.0 us 400.0 us 4.0x +2.70 ms",
        "Pool cpu:general f32 nchw 2x3x4x5 cpu:fast 9 100.0 us 200.0 us 2.0x +900.0 us",
        "Sum cpu:fast f32 nhwc 2x3x4x5 f32 nchw 2x3x4x5 9 100.0 us 150.0 us +50% +450.0 us",
    ]
    assert {title: [row.split()[0] for row in rows] for title, rows in tables.items()} == {
        "Run more often": ["often"],
        "New": ["new"],
        "Perhaps slower": ["once"],
        "Faster": [r"two\nlines\x1b[31m\x00\udc80"],
        "Gone": ["gone"],
    }


@pytest.mark.parametrize("write", [write_json, write_trace])
def test_a_kernels_group_sizes_are_kept_apart(tmp_path, compared, write):
    narrow, wide = (
        Operation(kind="kernel", name="K", groups=(8, 1, 1), group_size=(size, 1, 1))
        for size in (1, 64)
    )
    before = save(tmp_path / "a", (narrow, [100] * 3), (wide, [100] * 9))
    after = save(tmp_path / "b", (narrow, [900] * 3), (wide, [100] * 9), write=write)
    (row,) = compared(before, after)[1]["Slower"]
    assert row.startswith("K kernel groups=8x1x1 group_size=1x1x1 3 100.0 us 900.0 us")


def test_a_write_is_the_same_command_whatever_its_bytes(tmp_path, compared):
    plain, back = (describe_transfer("copy", name, 1 << 20) for name in ("write", "write back"))
    before = save(tmp_path / "a", (plain, [100] * 9))
    after = save(tmp_path / "b", (plain, [100]), (back, [100] * 8))
    assert not compared(before, after)[1]


def test_a_run_does_not_differ_from_itself_in_another_form(sample, tmp_path, compared):
    sample.export_json(tmp_path / "a")
    sample.export_trace(tmp_path / "b")
    text = (tmp_path / "a").read_text()
    (tmp_path / "c").write_text(json.dumps(json.loads(text), indent=2), "utf-16", newline="\r\n")
    for other in "bc":
        assert compared(tmp_path / "a", tmp_path / other) == ("No command got slower.", {})


@pytest.mark.parametrize("name", ["profile_0.1.0.records.json", "profile_0.1.0.json"])
def test_a_run_of_the_last_release_is_matched_without_variants(tmp_path, compared, name):
    records = json.loads((STORED / "profile_0.1.0.records.json").read_text())["records"]
    old = next(record for record in records if record["name"] == "EltwiseForward")
    inputs, outputs = (
        tuple(Tensor(**own | {"shape": tuple(own["shape"])}) for own in old[side])
        for side in ("inputs", "outputs")
    )
    new = primitive("EltwiseForward", variant="relu", layer="Net.act")
    new = replace(new, inputs=inputs, outputs=outputs, implementation=old["implementation"])
    _, tables = compared(STORED / name, save(tmp_path / "b", (new, [900_000] * 3)))
    (row,) = tables["Slower"]
    assert row.startswith("EltwiseForward cpu:elementwise f32 nchw 2x3x4x5 3 ")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: "", "it is empty"),
        (lambda text: text[: len(text) // 2], "it is cut short or damaged at line"),
        (lambda text: "<!DOCTYPE html>", "it is not JSON; save a run with"),
        (lambda text: "[" * 100_000, "it is not JSON"),
        (lambda text: '{"traceEvents": []}', "no profile of dnnl_lz"),
        (lambda text: (STORED / "bench_0.1.0.json").read_text(), "no profile of dnnl_lz"),
        (lambda text: text.replace('"format": 1', '"format": 9'), "it has format 9"),
        (lambda text: text.replace('"format": 1', '"format": "1"'), "'1', not 1; save a run"),
        (lambda text: text.replace('"kind": "kernel"', '"kind": "Kernel"'), "'Kernel' is no kind"),
        (lambda text: text.replace('"records": [', '"others": ['), "'records' is missing"),
        (lambda text: text.replace(": 100000,", ": NaN,"), "nan stands where a time"),
        (lambda text: text.replace('"name": "A"', '"name": 5'), "5 stands where a name"),
    ],
)
def test_a_wrong_file_is_refused_with_its_name_and_the_cause(tmp_path, capsys, spoil, message):
    good, bad = save(tmp_path / "good", ("A", [100] * 9)), tmp_path / "bad"
    bad.write_text(spoil(good.read_text()))
    assert cli.main(["profile", "--compare", str(good), str(bad)]) == 2
    error = capsys.readouterr().err
    assert f"cannot read {bad}: " in error and message in error


def test_a_name_that_the_terminal_lacks_is_escaped(tmp_path, monkeypatch):
    files = [str(save(tmp_path / f"{us}", ("é", [us] * 3))) for us in (100, 200)]
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert cli.main(["profile", "--compare", *files]) == 0
    assert rb"\xe9 lost the most" in sys.stdout.buffer.getvalue()


def test_wrong_arguments_are_refused(tmp_path, capsys):
    good, table = save(tmp_path / "a"), save(tmp_path / "b", write=write_csv)
    for arguments, message in (
        ([tmp_path / "absent"], "No such file"),
        ([table], "not JSON"),
        ([good, "script.py"], "neither a program nor -o"),
    ):
        assert cli.main(["profile", "--compare", *map(str, [good, *arguments])]) == 2
        assert message in capsys.readouterr().err
