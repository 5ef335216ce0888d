"""Products among threads, beside memory that is not theirs, and in the profiler's reports."""

import json
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import dnnl_lz as lz
from tests.profiler.support import profiler

from .harness import before_a_hole
from .matrix_problems import matrix


@pytest.mark.parametrize("packed", [False, True])
def test_threads_share_a_product_and_its_packing(engine, packed):
    """The depth is long enough to be split, so each call has sums of its own to merge."""

    def work(thread):
        rng = np.random.default_rng(thread)
        for _ in range(5):
            x, w = (rng.integers(-4, 5, desc.shape).astype(np.float32) for desc in descs)
            weights = product.pack(engine.from_numpy(w)) if packed else engine.from_numpy(w)
            dst = product(src=engine.from_numpy(x), weights=weights).dst
            np.testing.assert_array_equal(dst.numpy(), x @ w)

    descs = matrix(6, 20_000), matrix(20_000, 9)
    product = lz.MatMul(engine, *descs, packed=packed)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))


@pytest.mark.parametrize("rows", [2, 20])
def test_nothing_is_read_past_a_row_of_half_a_vector(unit_engine, rows):
    if unit_engine.device.type != "cpu" or os.environ.get("DNNL_LZ_STRICT") == "1":
        pytest.skip("NumPy's memory is out of a GPU's reach, and of strict mode's")
    rng = np.random.default_rng(0)
    x, w = (rng.integers(-4, 5, shape).astype(np.float32) for shape in [(rows, 12), (12, 20)])
    src, weights = (unit_engine.from_dlpack(before_a_hole(array)) for array in (x, w))
    product = lz.MatMul(unit_engine, src.desc, weights.desc, math="bf16")
    np.testing.assert_array_equal(product(src=src, weights=weights).dst.numpy(), x @ w)


def test_reports_tell_products_apart_by_their_weights(engine, tmp_path):
    src = matrix(2, 128, "bf16")
    problems = {
        "bf16 nc 2x128, 128x32 -> 2x32": matrix(128, 32, "bf16"),
        "bf16 nc 2x128, u4 cn 128x32 -> 2x32": matrix(128, 32, "u4", transposed=True),
    }
    with profiler(engine) as profile:
        for weights in problems.values():
            lz.MatMul(engine, src, weights)(src=engine.empty(src), weights=engine.empty(weights))
    assert [record.nbytes for record in profile.records] == [640 + 8192, 640 + 2048]
    for problem in problems:
        assert problem in str(profile.summary())
    for export in ("html", "csv", "json", "trace"):
        getattr(profile, f"export_{export}")(tmp_path / export)
        text = (tmp_path / export).read_text()
        assert "MatMul" in text
        assert "u4" in text
        if export in ("json", "trace"):
            assert json.loads(text)
