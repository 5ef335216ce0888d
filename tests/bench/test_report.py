import json
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from benchmarks import write_tables
from dnnl_lz.bench import report
from dnnl_lz.bench.chart import svg_chart
from dnnl_lz.bench.comparison import Comparison
from dnnl_lz.bench.results import Result, ResultLog, Run
from tests.bench.samples import made_up_run

OURS = made_up_run("ours", 8e9, {"fast": 0.125, "slow": 0.5, "broken": "WrongResult: dst"})
PEERS = [
    made_up_run("first", 10e9, {"fast": 0.5, "slow": 0.25, "other": 0.01}),
    made_up_run("second", 9e9, {"fast": 1.0, "slow": "unimplemented"}),
]
HOSTILE = "<script>&|\x1b[2J"


def test_against_peers_the_roofline_and_each_case_take_the_fastest():
    text = report.text_report(Comparison(OURS, PEERS))
    assert "Roofline: 10.0 GB/s, a large copy by first 1.0 (ours 1.0: 8.0 GB/s, second" in text
    assert "2 of 3 cases: geometric mean 40%, worst 20% (slow f32 nchw)" in text
    assert "2 of 3 cases: geometric mean 1.41x, worst 0.50x (slow f32 nchw)" in text
    assert "FAILED broken f32 nchw: WrongResult: dst" in text
    assert "second has no time for 1 of its cases" in text


def test_a_copy_beside_a_case_is_its_roofline(tmp_path):
    ours = made_up_run("ours", 8e9, {"fast": 0.125, "slow": 0.5})
    ours.results = [
        replace(r, copy_bandwidth=b) for r, b in zip(ours.results, (16e9, 4e9), strict=True)
    ]
    ours.save(tmp_path / "run.json")
    text = report.text_report(Comparison(Run.load(tmp_path / "run.json"), PEERS))
    assert "beside each case, from 4.0 GB/s to 16.0 GB/s" in text
    assert "2 of 2 cases: geometric mean 50%, worst 50%" in text
    assert "2 of 2 cases: geometric mean 1.41x, worst 0.50x (slow f32 nchw)" in text


def products(library, *results):
    """Each of `results` is a label, a type, operations and seconds, of a product of 1 GB."""
    run = made_up_run(library, 10e9, {})
    for label, dtype, flops, seconds in results:
        run.results.append(Result(library, label, f"{dtype} nchw", 10**9, seconds, flops=flops))
    return run


def test_a_product_is_held_to_the_lower_roof_of_its_type(tmp_path):
    large, thin = ("large", "bf16", 10**12), ("thin", "bf16", 10**9)
    ours = products("ours", (*large, 1.0), (*thin, 0.125), ("large", "f32", 10**12, 8.0))
    ours.save(tmp_path / "run.json")
    peer = products("peer", (*large, 0.5), (*thin, 1.0))
    comparison = Comparison(Run.load(tmp_path / "run.json"), [peer])
    assert [row.share for row in comparison.rows] == pytest.approx([0.5, 0.8, 1])
    text = " ".join(report.text_report(comparison).split())
    assert "peak in bf16: 2.000 TFLOP/s, the fastest product measured (peer, large)" in text
    assert "large 1000.00 ms 1.000 (10%) 50% 0.50x 8000.00 ms 0.125 (1%) 100%" in text
    assert "fastest peer in bf16, 2 cases: geometric mean 2.00x, worst 0.50x (large bf16" in text
    details = " ".join(report.text_report(comparison, details=True).split())
    assert "large bf16 nchw 1000.00 ms 1.0 10% 1.000 50% peer 500.00 ms 0.50x" in details
    assert "a share of the lower roof" in svg_chart(comparison)


def test_a_slow_copy_by_a_peer_does_not_inflate_our_share():
    comparison = Comparison(OURS, [made_up_run("peer", 4e9, {})])
    assert comparison.rows[0].share == 1
    text = report.text_report(comparison)
    assert "a large copy by ours 1.0 (peer 1.0: 4.0 GB/s)" in text
    assert "Share of the peers' fastest copy: geometric mean 100%, worst 50%" in text


def test_an_update_replaces_only_what_is_measured_again(tmp_path):
    run, path = made_up_run("ours", 9e9, {}), tmp_path / "run.json"
    (again,) = made_up_run("ours", 9e9, {"slow": 0.25}).results
    ResultLog(run, 1, path, OURS).add(again)
    assert Run.load(path).results == [OURS.results[0], again, OURS.results[2]]
    with pytest.raises(ValueError, match="cannot be updated"):
        ResultLog(run, 1, path, PEERS[0])


def test_best_keeps_the_faster_time_but_not_past_a_failure(tmp_path):
    path, first = tmp_path / "run.json", made_up_run("ours", 9e9, {"a": 2.0, "b": 2.0, "c": 2.0})
    log = ResultLog(made_up_run("ours", 5e9, {}), 3, path, first, best=True)
    for result in made_up_run("ours", 5e9, {"a": 1.0, "b": 3.0, "c": "wrong"}).results:
        log.add(result)
    saved = Run.load(path)
    assert [result.seconds for result in saved.results] == [1.0, 2.0, None]
    assert saved.copy_bandwidth == 9e9


def test_alone_the_roofline_is_our_own_copy():
    text = report.text_report(Comparison(OURS), details=True)
    assert "Roofline: 8.0 GB/s, our own large copy" in text
    assert "fast f32 nchw 125.00 ms 8.0 100%" in " ".join(text.split())
    assert "fastest peer" not in text


def test_peers_from_elsewhere_are_flagged_or_refused():
    elsewhere = made_up_run("peer", 1e9, {})
    elsewhere.device = "Another device"
    assert "Warning: peer 1.0 ran on another" in report.text_report(Comparison(OURS, [elsewhere]))
    with pytest.raises(ValueError, match="ran on a cpu"):
        Comparison(OURS, [made_up_run("peer", 1e9, {}, "cpu")])


def test_the_chart_draws_each_share_to_scale():
    elements = list(ElementTree.fromstring(svg_chart(Comparison(OURS, PEERS))))
    _legend, *bars = (element for element in elements if element.get("class") == "ours")
    assert [float(bar.get("width")) for bar in bars] == [80, 20]
    assert {"80%", "20%", "failed"} <= {element.text for element in elements}


def test_text_from_a_file_stays_text():
    comparison = Comparison(made_up_run("ours", 1e9, {HOSTILE: 1.0}))
    assert "\x1b" not in report.text_report(comparison)
    assert "<script>&|?[2J" in {item.text for item in ElementTree.fromstring(svg_chart(comparison))}


def test_a_run_is_saved_after_every_result(tmp_path):
    run, path = made_up_run("ours", 8e9, {}), tmp_path / "run.json"
    log = ResultLog(run, 3, path)
    for count, result in enumerate(OURS.results, 1):
        log.add(result)
        assert Run.load(path).results == OURS.results[:count]
    assert Run.load(path) == OURS


@pytest.mark.parametrize(
    "damage",
    [
        lambda run: run.pop("format"),
        lambda run: run.pop("device"),
        lambda run: run.update(copy_bandwidth=0),
        lambda run: run.update(results=[3]),
        lambda run: run.update(overheads=[1]),
        lambda run: run["results"][0].update(seconds=float("nan")),
        lambda run: run["results"][0].update(seconds=None),
        lambda run: run["results"][0].update(flops="many"),
        lambda run: run["results"][0].update(label=["fast"]),
    ],
)
def test_a_damaged_file_is_refused_by_name(tmp_path, damage):
    path = tmp_path / "run.json"
    OURS.save(path)
    fields = json.loads(path.read_text())
    damage(fields)
    path.write_text(json.dumps(fields))
    with pytest.raises(ValueError, match=r"run\.json does not hold benchmark results"):
        Run.load(path)


def test_the_tables_are_written_beside_the_results(tmp_path):
    folder = tmp_path / "results" / "card"
    folder.mkdir(parents=True)
    made_up_run("ours", 8e9, {"fast": 0.125, HOSTILE: 1.0}).save(folder / "dnnl_lz.json")
    PEERS[0].save(folder / "first.json")
    write_tables.update(folder.parent, tmp_path / "images")
    text = (folder / "README.md").read_text()
    assert "| fast | 125.00 ms 80% 4.00x |" in text
    assert r"| \<script\>\&\|?\[2J |" in text
    assert "(../../images/card.svg)" in text
    assert "80%" in (tmp_path / "images" / "card.svg").read_text()
