"""The tools that start Python on Intel's driver."""

from concurrent.futures import ThreadPoolExecutor

from tools.intel import packages, simulator


def test_threads_may_be_the_first_to_ask_for_the_driver_together(tmp_path, monkeypatch):
    (tmp_path / "sid").symlink_to(packages.directory() / "sid")
    monkeypatch.setenv("DNNL_LZ_INTEL_DRIVER_DIR", str(tmp_path))
    with ThreadPoolExecutor(5) as threads:
        (built,) = set(threads.map(lambda _: simulator.driver(), range(5)))
    assert built.read_bytes().startswith(b"\x7fELF")
