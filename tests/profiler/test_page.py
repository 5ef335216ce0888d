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


def test_a_long_timeline_says_that_it_is_cut(sample, tmp_path, monkeypatch):
    monkeypatch.setattr(_page, "MAX_SLICES", 4)
    seen = browse(sample, tmp_path)
    assert len(seen["slices"]) == 4 and "first 4 items" in seen["warnings"][0]


def test_an_empty_profile_has_a_working_page(tmp_path):
    with profiler() as profile:
        pass
    assert browse(profile, tmp_path)["slices"] == []
