"""``dnnl-lz check`` must not pass where nothing computes."""

import re

import dnnl_lz as lz
from dnnl_lz._check.cases import CASES
from dnnl_lz.cli import main


def test_every_case_is_reported_as_failed(device, capsys):
    assert main(["check"]) == 1
    text = capsys.readouterr().out
    count = sum(len(case.set_up(lz.Target.of(device)).steps) for case in CASES)
    assert re.findall(r"  (ok|FAILED)$", text, re.MULTILINE) == ["FAILED"] * count
    assert f"0 passed and {count} failed" in text
    assert device.name in text
    # The results are what fails: the driver refuses nothing.
    assert "Error" not in text
