"""The summary, the Chrome trace, JSON and CSV."""

import csv
import json
import statistics
from collections import Counter, defaultdict
from html.parser import HTMLParser

import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz.profiler._lanes import Lanes
from dnnl_lz.profiler._summary import Summary
from tests.profiler.script import Script
from tests.profiler.support import AWKWARD_NAMES, COPY_GB_PER_S, UNPRINTABLE_NAME, names, profiler

# What the Trace Event format demands of each phase, beside "ph", "pid" and "name".
REQUIRED = {
    "M": {"args": dict},
    "X": {"ts": float, "dur": float, "tid": int, "cat": str, "args": dict},
    "s": {"ts": float, "tid": int, "cat": str, "id": int},
    "f": {"ts": float, "tid": int, "cat": str, "id": int, "bp": str},
    "C": {"ts": float, "args": dict},
}
DEVICE_KINDS = ("kernel", "copy", "fill")
ESCAPED_NAME = r"two\nlines\x1b[31m\x00\udc80"


def load(export, folder):
    export(folder / "out.json")
    return json.loads((folder / "out.json").read_bytes(), parse_constant=pytest.fail)


@pytest.fixture(scope="module")
def events(sample, tmp_path_factory):
    return load(sample.export_trace, tmp_path_factory.mktemp("trace"))["traceEvents"]


def of_phase(events, phase):
    return [event for event in events if event["ph"] == phase]


def interval(event):
    start = round(event["ts"] * 1000)
    return start, start + round(event.get("dur", 0) * 1000)


def track_of(event):
    return event["pid"], event["tid"]


def bound_slice(events, flow):
    """The innermost slice that holds an end of a flow, which is what a viewer ties it to."""
    time = interval(flow)[0]
    around = [
        event
        for event in of_phase(events, "X")
        if track_of(event) == track_of(flow) and interval(event)[0] <= time <= interval(event)[1]
    ]
    return max(around, key=lambda event: (event["ts"], -event["dur"]))


def test_trace_events_have_the_fields_of_their_phase(events):
    assert {event["ph"] for event in events} == set(REQUIRED)
    for event in events:
        for field, kind in {"pid": int, "name": str, **REQUIRED[event["ph"]]}.items():
            assert type(event[field]) is kind, (field, event)
        assert event.get("ts", 0) >= 0 and event.get("dur", 0) >= 0


def test_every_track_of_the_trace_has_a_name(events, device):
    named = defaultdict(dict)
    for event in of_phase(events, "M"):
        named[event["name"]][track_of(event)] = event["args"]["name"]
    assert sorted(named["process_name"].values()) == sorted(["Host", device.name])
    assert set(named["thread_name"]) == {track_of(event) for event in of_phase(events, "X")}
    assert {"MainThread", "queue 1", "immediate list 1"} <= set(named["thread_name"].values())


def test_slices_of_a_track_nest(events):
    open_ends = defaultdict(list)
    for event in sorted(of_phase(events, "X"), key=lambda event: (event["ts"], -event["dur"])):
        (start, end), ends = interval(event), open_ends[track_of(event)]
        while ends and ends[-1] <= start:
            ends.pop()
        assert not ends or (end <= ends[-1] and event["cat"] not in DEVICE_KINDS), event
        ends.append(end)


def test_a_flow_leads_from_each_submission_to_its_command(events, sample):
    starts, ends = ({event["id"]: event for event in of_phase(events, ph)} for ph in "sf")
    assert starts.keys() == ends.keys()
    assert len(starts) == len(of_phase(events, "s")) == len(of_phase(events, "f"))
    targets = []
    for number, start in starts.items():
        end = ends[number]
        assert (start["cat"], start["name"], "e") == (end["cat"], end["name"], end["bp"])
        call, command = bound_slice(events, start), bound_slice(events, end)
        assert call["name"].startswith(("zeCommandQueueExecute", "zeCommandListAppend"))
        assert call["name"] != "zeCommandListAppendBarrier"
        assert call["ts"] <= start["ts"] <= end["ts"] == command["ts"]
        targets.append(command["name"])
    assert targets == names(sample.records)


def test_no_flow_starts_from_a_dropped_call(engine, addition, tmp_path):
    with profiler(engine, max_records=30) as profile:
        for _ in range(30):
            addition()
    events = load(profile.export_trace, tmp_path)["traceEvents"]
    sources = [bound_slice(events, start)["name"] for start in of_phase(events, "s")]
    assert set(sources) == {"zeCommandListAppendLaunchKernel"} and len(sources) < 30


def test_the_trace_holds_every_item(events, sample):
    items = [*sample.records, *sample.calls, *sample.spans]
    assert Counter((event["name"], event["dur"]) for event in of_phase(events, "X")) == Counter(
        (item.name, item.duration_ns / 1000) for item in items
    )
    details = next(event["args"] for event in events if event.get("cat") == "kernel")
    assert details["outputs"] == "dst:f32:nchw:2x3x40x50"
    assert {"implementation", "nbytes", "gb_per_s", "roofline_share", "groups"} <= details.keys()
    for source in ("driver", "pool"):
        peak = getattr(sample.peak_memory, source)
        counter = [event for event in of_phase(events, "C") if event["name"] == f"{source} memory"]
        assert max(event["args"]["bytes"] for event in counter) == peak


def test_lanes_part_only_what_a_viewer_could_not_draw():
    slices = [(0, 10), (2, 3), (6, 8), (10, 1)]
    nesting, flat = Lanes(nesting=True), Lanes()
    assert [nesting.place(*item) for item in slices] == [0, 0, 1, 0]
    assert [flat.place(*item) for item in slices] == [0, 1, 1, 0]


def test_json_holds_every_item(sample, tmp_path):
    data = load(sample.export_json, tmp_path)
    for kind in ("records", "calls", "spans"):
        items = getattr(sample, kind)
        assert [item["name"] for item in data[kind]] == names(items)
        assert [item["duration_ns"] for item in data[kind]] == [item.duration_ns for item in items]
        assert all(0 <= item["start_ns"] <= data["duration_ns"] for item in data[kind])
    assert len(data["allocations"]) == len(sample.allocations) > 0
    assert data["devices"][0]["copy_gb_per_s"] == COPY_GB_PER_S
    kernel = next(record for record in data["records"] if record["name"] == "Sum")
    dst = {"name": "dst", "shape": [2, 3, 40, 50], "dtype": "f32", "layout": "nchw"}
    assert (kernel["outputs"], kernel["nbytes"]) == ([dst], 3 * 4 * 12_000)
    assert {*AWKWARD_NAMES, UNPRINTABLE_NAME} <= {record["name"] for record in data["records"]}


def test_csv_holds_every_item_and_no_formula(sample, tmp_path):
    sample.export_csv(tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file, strict=True))
    items = [*sample.records, *sample.calls, *sample.spans]
    assert len(rows) == len(items) + len(sample.allocations)
    durations = [int(row["duration_ns"]) for row in rows[: len(items)]]
    assert durations == [item.duration_ns for item in items]
    for kind in ("fill", "range"):
        found = {row["name"] for row in rows if row["kind"] == kind}
        assert {f"'{AWKWARD_NAMES[0]}", *AWKWARD_NAMES[1:], ESCAPED_NAME} <= found
    assert not [row for row in rows if row["name"].startswith(tuple("=+-@"))]


def line_of(summary, start):
    return next(line for line in str(summary).splitlines() if line.startswith(start))


def test_the_summary_adds_up_the_records(sample):
    runs = [record for record in sample.records if record.name == "Sum"]
    speed = runs[0].nbytes / statistics.median(record.duration_ns for record in runs)
    cells = line_of(sample.summary(), "Sum ").split()
    assert cells[2:6] == ["f32", "nchw", "2x3x40x50", "11"]
    assert cells[-2:] == [f"{speed:.1f}", f"{speed / COPY_GB_PER_S:.0%}"]

    *_, figure, unit = line_of(sample.summary(), "step ").split()
    in_steps = sum(record.duration_ns for record in runs[:9])
    shown = float(figure) * {"us": 1e3, "ms": 1e6, "s": 1e9}[unit]
    assert shown == pytest.approx(in_steps, rel=0.01)


def test_the_summary_shows_mixed_layouts_and_types(engine):
    values = np.ones((2, 3, 4, 5), np.float32)
    srcs = [engine.from_numpy(values, layout) for layout in ("nhwc", "nchw", "nhwc")]
    dst = lz.MemoryDesc(values.shape, "f16", "nhwc")
    with profiler(engine) as profile:
        lz.Sum(engine, [src.desc for src in srcs], dst=dst)(srcs=srcs)
    assert "f32 nhwc 2x3x4x5, nchw -> f16" in line_of(profile.summary(), "Sum ")


def test_the_summary_says_what_it_leaves_out(sample):
    functions = len(set(names(sample.calls)))
    assert str(sample.summary(rows=2)).endswith(f"... and {functions - 2} more")
    assert "... and" not in str(sample.summary(rows=None))


def shown(markup):
    """The pieces of text between the tags. A name that became markup is not one of them."""
    pieces, parser = [], HTMLParser()
    parser.handle_data = pieces.append
    parser.feed(markup)
    return pieces


def test_names_stay_text_in_the_terminal_and_in_notebooks(sample):
    text = str(sample.summary())
    assert all(name in text for name in [*AWKWARD_NAMES, ESCAPED_NAME])
    assert text.replace("\n", "").isprintable()
    page = sample._repr_html_()
    assert {*AWKWARD_NAMES, ESCAPED_NAME} <= set(shown(page))
    assert not any(name in page for name in AWKWARD_NAMES)


@pytest.mark.parametrize("name", AWKWARD_NAMES)
def test_names_stay_text_in_a_notebooks_findings(name):
    script = Script()
    for _ in range(20):
        script.pause(900)
        script.run(name, us=5)
    page = Summary(script.snapshot(), None)._repr_html_()
    assert shown(page)[0].endswith(f"most of it before {name}.") and name not in page


def test_an_empty_profile_can_be_exported(tmp_path):
    with profiler() as profile:
        pass
    assert load(profile.export_json, tmp_path)["records"] == []
    assert of_phase(load(profile.export_trace, tmp_path)["traceEvents"], "X") == []
    profile.export_csv(tmp_path / "out.csv")
    assert len((tmp_path / "out.csv").read_text().splitlines()) == 1
    assert "0 commands" in str(profile.summary())
