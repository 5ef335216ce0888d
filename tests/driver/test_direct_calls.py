"""Kernels that the CPU's driver calls as functions, on its own threads or on lent ones."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz._kernels import manifest
from dnnl_lz._kernels.module_cache import DIRECT_CALL_FLAG, ModuleCache
from tests.tools import require_clang, require_program
from tests.ze.support import run_python

FUNCTION = b"__dnnl_lz_run_group"
ALONE = "__attribute__((reqd_work_group_size(1, 1, 1))) kernel void"
GRID = f"""
typedef struct {{ char small; long large; }} Pair;
__attribute__((noinline)) long place(void) {{
    long row = get_group_id(2) * get_num_groups(1) + get_group_id(1);
    return row * get_num_groups(0) + get_group_id(0) * get_local_size(0) + get_local_id(0);
}}
{ALONE} grid(char tiny, Pair pair, global long *x, float factor, short last,
             volatile local char *byte, volatile local long *word) {{
    *word = place();
    *byte = tiny;
    pair.large += *byte;
    x[place()] += *word + pair.large + pair.small * factor + last;
}}
"""
BINARIES = sorted(
    manifest.binary("sum", lz.Target.named("x86_64", 1), False).path.parent.glob("*.cpu.spv")
)


@pytest.fixture
def cpu(device):
    if device.type != "cpu":
        pytest.skip("only the CPU's kernels are called as functions")
    engine = lz.Engine(device)
    if "libintelocl" not in Path("/proc/self/maps").read_text():
        pytest.skip("the runtime does not tell where functions are")
    return engine


@pytest.fixture
def with_flag(monkeypatch):
    """Users' kernels are built as the package's are."""
    require_clang()
    usual = ModuleCache.module
    monkeypatch.setattr(
        ModuleCache, "module", lambda self, *args: usual(self, *args[:2], DIRECT_CALL_FLAG)
    )


@pytest.mark.usefixtures("with_flag")
@pytest.mark.parametrize("groups", [(1, 1, 1), (3, 1, 1), (5, 7, 3), (100003, 1, 2)], ids=str)
def test_each_group_runs_once_with_its_own_arguments(cpu, groups):
    module, count = cpu.compile(GRID), int(np.prod(groups))
    assert FUNCTION in module.native_binary()
    x = cpu.from_numpy(np.zeros(count, np.int64))
    pair = np.array((3, 1 << 20), np.dtype([("small", "i1"), ("large", "i8")], align=True))
    module.kernel("grid")(
        groups, 1, -7, pair.tobytes(), x, 2.0, 300, lz.ze.LocalMemory(1), lz.ze.LocalMemory(8)
    )
    np.testing.assert_array_equal(x.numpy(), np.arange(count) + (1 << 20) - 7 + 6 + 300)


@pytest.mark.usefixtures("with_flag")
@pytest.mark.parametrize(
    "source",
    [
        "kernel void f(global int *x) { x[get_group_id(0)] = 7; }",
        f"{ALONE} f(global int *x) {{ x[get_global_id(0)] = 7; }}",
        f"{ALONE} f(global int *x) {{ barrier(CLK_GLOBAL_MEM_FENCE); x[get_group_id(0)] = 7; }}",
        f"{ALONE} f(global int *x) {{ volatile local int y; y = 7; x[get_group_id(0)] = y; }}",
        f'{ALONE} f(global int *x) {{ x[get_group_id(0)] = 7; if (!x) printf("%d", 1); }}',
        f"{ALONE} f(global int *x) {{ x[get_group_id(0)] = 7; }} {ALONE} g(int n) {{}}",
    ],
    ids=["any size", "global id", "barrier", "local memory", "printf", "two kernels"],
)
def test_a_kernel_that_needs_the_runtime_gets_it(cpu, source):
    module, x = cpu.compile(source), cpu.from_numpy(np.zeros(9, np.int32))
    assert FUNCTION not in module.native_binary()
    module.kernel("f")(9, 1, x)
    assert list(x.numpy()) == [7] * 9


def test_users_kernels_stay_with_the_runtime_and_in_order(cpu):
    require_clang()
    module = cpu.compile(f"{ALONE} f(global float *x) {{ x[get_group_id(0)] -= 3; }}")
    assert FUNCTION not in module.native_binary()
    x = cpu.from_numpy(np.full(1 << 16, 4, np.float32))
    twice = lz.Sum(cpu, [x.desc] * 2)
    for _ in range(20):
        module.kernel("f")(1 << 16, 1, x)
        twice(srcs=[x, x], dst=x)
    assert (x.numpy() == 6 - 2 * 2**20).all()


def test_queues_share_the_threads(cpu):
    def count_up(size):
        engine = lz.Engine("cpu")
        total, ones = (engine.from_numpy(np.full(size, n, np.float32)) for n in (0, 1))
        add = lz.Sum(engine, [total.desc] * 2)
        for _ in range(500):
            add(srcs=[total, ones], dst=total)
        return set(total.numpy())

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(count_up, [100, 10_000, 50_000, 200_000])) == [{500}] * 4


@pytest.mark.parametrize("binary", BINARIES, ids=lambda path: path.name)
def test_each_shipped_kernel_becomes_a_valid_function(read, binary, tmp_path):
    done = read(binary, "direct", tmp_path / "function.spv")
    assert done.returncode == 0, done.stderr
    assert FUNCTION in (tmp_path / "function.spv").read_bytes()
    command = require_program("spirv-val"), "--target-env", "spv1.2", tmp_path / "function.spv"
    validated = subprocess.run(command, capture_output=True, text=True, check=False)
    assert validated.returncode == 0, validated.stderr


def test_a_damaged_kernel_never_crashes_the_rewriting(read):
    done = read(min(BINARIES, key=lambda path: path.stat().st_size), "fuzz")
    assert done.returncode == 0, done.stderr


@pytest.mark.usefixtures("cpu")
@pytest.mark.parametrize(
    ("settings", "are_lent"),
    [
        ({"OMP_PROC_BIND": "true", "OMP_STACKSIZE": "4M"}, True),
        pytest.param(
            {"OMP_PROC_BIND": "true", "OMP_STACKSIZE": "1M"}, False, marks=pytest.mark.long
        ),
    ],
    ids=["lent", "small stacks"],
)
def test_pytorchs_layers_run_on_several_cores_in_the_default_float_mode(settings, are_lent):
    pytest.importorskip("torch")
    cores = len(os.sched_getaffinity(0))
    if cores < 2:
        pytest.skip("needs two cores")
    done = run_python(f"""
    import time, torch, dnnl_lz.torch as lzt
    torch.set_num_threads({cores + 1})
    torch.set_flush_denormal(True)
    # The queue's thread looks for work as it starts.
    lzt.functional.relu(torch.ones(1))
    time.sleep(0.1)
    source = torch.from_numpy(np.full(1 << 23, 1e-40, np.float32))
    assert not (source[:4] * 1).view(torch.int32).any()
    for _ in range(2):
        assert lzt.functional.relu(source).view(torch.int32).equal(source.view(torch.int32))
    tasks = set(Path("/proc/self/task").iterdir())
    names = {{task: (task / "comm").read_text() for task in tasks}}
    own = [int(task.name) for task, name in names.items() if name == "ze-team\\n"]
    print(len(own), *{{len(os.sched_getaffinity(task)) for task in own}})
    # Whoever first writes to a new result gets its page faults.
    faults = lambda task: int((task / "stat").read_text().split()[9])
    before = {{task: faults(task) for task in tasks}}
    kept = [lzt.functional.relu(source) for _ in range(8)]
    print(sum(faults(task) > before[task] + 4 for task in tasks) > 1)
    """, OMP_WAIT_POLICY="passive", **settings)  # fmt: skip
    assert done.returncode == 0, done.stderr
    units = lz.Engine("cpu").target.compute_units
    assert done.stdout.splitlines() == ["0" if are_lent else f"{units - 1} {cores}", "True"]
