import pytest

from dnnl_lz.bench import cases, method

TENSOR = 256 * 64 * 112 * 112 * 4


def only(pattern, device_type="gpu", dtype="f32"):
    (case,) = cases.select(device_type, patterns=[pattern], types=[dtype], layouts=["nchw"])
    return case


@pytest.mark.parametrize("suite", ["standard", "odd"])
@pytest.mark.parametrize(("device_type", "count"), [("gpu", 150), ("cpu", 106)])
def test_every_case_is_listed_once(suite, device_type, count):
    chosen = cases.select(device_type, suite=suite)
    assert len({(case.label, case.variant) for case in chosen}) == len(chosen) == count


def test_the_odd_suite_has_no_even_extent():
    assert all(n % 2 for case in cases.select("gpu", suite="odd") for n in case.shape[1:])


@pytest.mark.parametrize(
    ("pattern", "nbytes"),
    [
        ("lrn-forward*55", 2 * 256 * 96 * 55 * 55 * 4),
        ("lrn-backward*55", 3 * 256 * 96 * 55 * 55 * 4),
        ("norm-inference*112", 2 * TENSOR),
        ("norm-training*112", 3 * TENSOR),
        ("add-relu*112", 4 * TENSOR + TENSOR // 32),
        ("norm-backward*112", 5 * TENSOR),
        ("max-pool-3x3-forward", TENSOR + TENSOR // 4),
        ("max-pool-3x3-backward", TENSOR + TENSOR // 4 + TENSOR // 16),
        ("2x2x2", 16 * 64 * (64**3 + 32**3) * 4),
        ("global-avg-pool-backward*x7x7", 256 * 2048 * 50 * 4),
        ("reduce-sum-c", 256 * 145 * 56 * 56 * 4),
        ("sum-4", 5 * TENSOR),
        ("to-bf16", TENSOR + TENSOR // 2),
    ],
)
def test_bytes_counted(pattern, nbytes):
    assert only(pattern).nbytes == nbytes


def test_bytes_follow_the_type_and_the_device():
    assert only("sum-2", dtype="bf16").nbytes == 3 * TENSOR // 2
    assert only("sum-2", "cpu").nbytes == 3 * TENSOR // 8


@pytest.mark.parametrize("device_type", ["cpu", "gpu"])
def test_no_case_returns_to_its_tensors_before_the_cache_has_turned_over(device_type, monkeypatch):
    monkeypatch.undo()
    for case in cases.select(device_type) + cases.select(device_type, suite="odd"):
        rotation = method.rotation(case.footprint, device_type)
        assert rotation.sets * case.footprint >= method.ROTATION_BYTES
        assert rotation.calls >= rotation.sets and rotation.calls % rotation.sets == 0


def test_the_time_is_the_median_after_a_warm_up(monkeypatch):
    monkeypatch.setattr(method, "SAMPLES", 3)
    samples = iter([0.4, 0.1, 0.3, 0.02])
    assert method.median_seconds(lambda: next(samples), calls=10) == pytest.approx(0.01)
