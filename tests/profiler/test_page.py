"""The HTML report, in headless Chromium."""

import html
import json
import math
import os
import re
import subprocess
from pathlib import Path

import pytest

from dnnl_lz.profiler import _page
from dnnl_lz.profiler._operations import describe_launch
from dnnl_lz.ze._notes import Work
from tests.profiler.script import Script
from tests.profiler.support import AWKWARD_NAMES, names, profiler
from tests.tools import require_program

pytestmark = pytest.mark.browser

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--window-size=1200,900",
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
]


def browse(profile, folder):
    """What drive_page.js sees in the profile's report."""
    chromium, page = require_program("chromium"), folder / "report.html"
    if isinstance(profile, Script):
        with page.open("w", encoding="utf-8") as file:
            _page.write_page(profile.snapshot(), file)
    else:
        profile.export_html(page)
    with page.open("a", encoding="utf-8") as file:
        file.write(f"<script>{Path(__file__).with_name('drive_page.js').read_text()}</script>")
    command = [chromium, *FLAGS, f"--user-data-dir={folder / 'user'}", "--dump-dom", page.as_uri()]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    found = re.search(r"<body>(\{.*\})", result.stdout)
    assert found, "a script of the page failed"
    return json.loads(html.unescape(found[1]))


@pytest.fixture(scope="module")
def seen(sample, tmp_path_factory):
    return browse(sample, tmp_path_factory.mktemp("page"))


def test_the_wheel_zooms_about_the_pointer_and_dragging_pans(seen):
    whole, zoomed, dragged = (
        {name: float(value) for name, value in seen[step].items()}
        for step in ("whole", "zoomed", "dragged")
    )
    assert zoomed["length"] == pytest.approx(whole["length"] / math.e)
    assert zoomed["start"] + zoomed["length"] / 2 == pytest.approx(whole["length"] / 2, rel=0.01)
    assert dragged["length"] == zoomed["length"] and dragged["start"] > zoomed["start"]


def test_each_record_is_drawn_fitted_and_described(seen, sample):
    queues = sorted({record.queue for record in sample.records})
    records = [record for queue in queues for record in sample.records if record.queue == queue]
    assert len(seen["slices"]) == len(records)
    for drawn, record in zip(seen["slices"], records, strict=True):
        assert drawn["alpha"] == 255
        assert drawn["length"] == pytest.approx(max(1.04 * record.duration_ns, 200))
        assert "GB/s" in drawn["tip"]
        if record.name.isprintable():
            assert drawn["tip"].startswith(f"{record.name}\n")


def test_the_chart_has_a_bar_for_each_operation(seen, sample):
    assert len(seen["bars"]) == len(set(names(sample.records)))
    assert min(seen["bars"]) > 0


def test_names_stay_text_and_nothing_is_fetched(seen):
    assert all(seen["cells"].count(name) == 3 for name in AWKWARD_NAMES)
    assert (seen["title"], seen["outside"], seen["warnings"]) == ("dnnl_lz profile", 0, [])


@pytest.mark.long
def test_users_kernels_are_on_the_roofline_below_the_findings(tmp_path):
    # The roofs of 50 GB/s and 0.5 TFLOP/s meet at 10 operations a byte. Each kernel takes 100 us.
    script, hostile = Script(), AWKWARD_NAMES[1]
    works = [
        Work(hostile, 5_000_000, 50_000_000),
        Work("memory", 5_000_000, 5_000_000),
        Work("slow", 500_000, 5_000_000),
        Work("bytes unknown", None, 50_000_000),
    ]
    for work in works * 6:
        script.pause(3000 if work.name == hostile else 0)
        script.run(describe_launch(work, None, None))
    seen = browse(script, tmp_path)
    ridge, memory, slow, unknown = (
        next(at for title, at in seen["points"].items() if title.startswith(work.name))
        for work in works
    )
    (roof,) = seen["roofs"]
    assert ridge[1] == pytest.approx(roof["top"], abs=2)
    assert unknown == pytest.approx([roof["right"], ridge[1]], abs=2)
    assert slow == pytest.approx([ridge[0], memory[1]], abs=1) and slow[1] > ridge[1] + 20
    slope = (roof["bottom"] - ridge[1]) / (ridge[0] - roof["left"])
    assert memory[1] - ridge[1] == pytest.approx(slope * (ridge[0] - memory[0]), abs=3)
    assert seen["firstBlock"] == "findings" and f"before {hostile}." in seen["findings"][0]
    assert (seen["title"], seen["outside"]) == ("dnnl_lz profile", 0)


def test_a_long_timeline_says_that_it_is_cut(sample, tmp_path, monkeypatch):
    monkeypatch.setattr(_page, "MAX_SLICES", 4)
    seen = browse(sample, tmp_path)
    assert len(seen["slices"]) == 4 and "first 4 items" in seen["warnings"][0]


def test_an_empty_profile_has_a_working_page(tmp_path):
    with profiler() as profile:
        pass
    assert browse(profile, tmp_path)["slices"] == []
