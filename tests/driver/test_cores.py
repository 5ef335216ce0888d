"""How many threads the CPU's kernels get, and how many build them."""

import ctypes
import os
import subprocess
import threading
import time
from pathlib import Path

import pytest

import dnnl_lz as lz
from dnnl_lz._kernels.module_cache import DIRECT_CALL_FLAG, ModuleCache
from tests.tools import require_clang, require_program
from tests.ze.support import run_python

DRIVER = Path(__file__).parents[2] / "csrc" / "driver"
NO_QUOTA = 2**32 - 1
# Its work-groups note how many of them run at once.
CROWD = """
__attribute__((reqd_work_group_size(1, 1, 1))) kernel void crowd(volatile global int *counts) {
    atomic_max(counts + 1, atomic_inc(counts) + 1);
    for (int i = 0; i < 200000; i++)
        atomic_or(counts + 16 + 16 * get_group_id(0), 0);
    atomic_dec(counts);
}
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("cores") / "cores.so"
    flags = ["-shared", "-fPIC", "-D_GNU_SOURCE", f"-I{DRIVER.parent}"]
    subprocess.run([require_program("cc"), *flags, DRIVER / "cores.c", "-o", path], check=True)
    loaded = ctypes.CDLL(path)
    loaded.cgroup_quota.restype = ctypes.c_uint
    return loaded


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000"}, 3),
        ("0::/a/b", {"a/b/cpu.max": "5000 100000", "cpu.max": "400000 100000"}, 1),
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/a", {"a/cpu.max": "max 100000"}, NO_QUOTA),
        (
            "4:memory:/x\n3:cpu,cpuacct:/of/the/host",
            {"cpu,cpuacct/cpu.cfs_quota_us": "300000", "cpu,cpuacct/cpu.cfs_period_us": "50000"},
            6,
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, NO_QUOTA),
        ("nonsense", {"cpu.max": "100000 100000"}, NO_QUOTA),
    ],
)
def test_quotas_of_both_versions(library, tmp_path, membership, files, cores):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert library.cgroup_quota(bytes(tmp_path / "membership"), bytes(tmp_path)) == cores


@pytest.mark.parametrize(("setting", "cores"), [("1", 1), ("100000", None), ("0", 0), ("2x", 0)])
def test_the_users_count_stays_within_the_affinity(library, monkeypatch, setting, cores):
    monkeypatch.setenv("DNNL_LZ_NUM_THREADS", setting)
    assert library.usable_cores() == (len(os.sched_getaffinity(0)) if cores is None else cores)


@pytest.mark.parametrize("flag", ["", DIRECT_CALL_FLAG])
@pytest.mark.parametrize("setting", ["", "1"])
def test_kernels_keep_to_the_limits(setting, flag):
    require_clang()
    done = run_python(f"""
    from dnnl_lz._runtime.host_threads import HostThreads
    from dnnl_lz._kernels.module_cache import ModuleCache
    ModuleCache.module.__defaults__ = ({flag!r},)
    engine = lz.Engine("cpu")
    kernel = engine.compile({CROWD!r}).kernel("crowd")
    def crowd():
        counts = engine.from_numpy(np.zeros(16 * 17, np.int32))
        kernel(16, 1, counts)
        print(counts.numpy()[1])
    crowd()
    # Only Intel's runtime can change its count of threads.
    for limit in (1, 2) if "libtbb" in Path("/proc/self/maps").read_text() else ():
        HostThreads(None, lambda: limit).run(crowd)
    """, DNNL_LZ_NUM_THREADS=setting)  # fmt: skip
    assert (done.returncode, bool(done.stdout)) == (0, True), done.stderr
    cores = int(setting or len(os.sched_getaffinity(0)))
    for crowd, limit in zip(done.stdout.split(), (cores, 1, 2), strict=False):
        assert 1 <= int(crowd) <= min(cores, limit)


def test_lone_groups_keep_their_order_among_other_launches():
    """One runs at once on the thread that issues it, with arguments of its own, or else queues."""
    require_clang()
    source = "kernel void f(global int *x, int n) { if (!get_group_id(0)) *x = *x % 999 * 3 + n; }"
    done = run_python(f"""
    engine = lz.Engine("cpu")
    kernel = engine.compile({source!r}).kernel("f")
    x, expected = engine.from_numpy(np.zeros(1, np.int32)), 0
    for n in range(300):
        kernel(1 if n % 7 else 64, 1, x, n // 2)
        expected = expected % 999 * 3 + n // 2
        if n % 5 == 0:
            assert x.numpy()[0] == expected
    assert x.numpy()[0] == expected
    """)  # fmt: skip
    assert done.returncode == 0, done.stderr


def test_kernels_are_built_on_no_more_threads_than_the_users_count(device, monkeypatch):
    engine, builders = lz.Engine(device), set()
    sums = [lz.Sum(engine.target, [((64,), dtype)] * 2) for dtype in ("f32", "f16", "bf16")]

    def build(*_, **__):
        builders.add(threading.get_ident())
        time.sleep(0.05)  # A thread that is idle would be used again.

    monkeypatch.setattr(ModuleCache, "shipped", build)
    monkeypatch.setenv("DNNL_LZ_NUM_THREADS", "1")
    engine._modules.build_all([one.plan.launches[0] for one in sums], engine.target)
    assert len(builders) == 1
