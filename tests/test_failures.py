"""A failure at each driver call in turn, and a lost device."""

import itertools
import warnings

import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz import ze
from dnnl_lz.ze import _core, _headroom, _timeline
from tests.affine import Affine, affine, random_values, sample_kernels
from tests.ze.support import (
    DEVICE_LOST,
    SAMPLE,
    UNKNOWN_ERROR,
    call_hook,
    churned,
    failing,
    live_handles,
    no_leaks,
)

X = random_values(40)
# How often these are called depends on timing.
POLLS = ("zeFenceQueryStatus", "zeEventQueryStatus")


@pytest.fixture(autouse=True)
def _sample_kernels():
    with sample_kernels():
        yield


def use_engine(engine):
    src = engine.from_numpy(X)
    primitive = Affine(engine, src.desc, X)
    dst = primitive(srcs=[src, src]).dst
    with engine.record() as commands:
        primitive.append(commands, srcs=[dst, src], dst=dst)
    engine.execute(commands)
    np.testing.assert_array_equal(dst.numpy(), affine(affine(X, X, X), X, X))


def use_binding(device, binary, interface):
    context = ze.Context(device.driver)
    module = ze.Module(context, device, binary, interface=interface)
    kernel = module.kernel("churn")
    module.native_binary()
    kernel.suggest_group_size(64)
    state, clock = context.alloc_device(device, 8), context.alloc_shared(device, 8)
    result = context.alloc_host(8)
    context.wrap_memory(result.address, 8)
    pool = ze.EventPool(context, 2, timestamps=True)
    start, end = pool.event(), pool.event()
    queue = ze.CommandQueue(context, device)
    fence, commands = ze.Fence(queue), ze.CommandList(context, device, in_order=True)
    start.signal()
    commands.append_wait(start)
    commands.append_reset(start)
    commands.append_fill(state, np.uint32(1))
    commands.append_launch(kernel, 1, 1, (state, 2), signal=end)
    commands.append_copy_region(result, state, 4, dst_pitch=8, src_pitch=8)
    commands.append_timestamp(clock)
    commands.append_signal(start)
    commands.close()
    queue.execute(commands, fence=fence)
    fence.wait()
    end.wait()
    end.timestamps()
    end.reset()
    commands.reset()
    assert np.frombuffer(result, np.uint32)[0] == churned(1, 2)


class Saboteur:
    """Fails call number `target`. A destroy is carried out first: nothing could retry it."""

    def __init__(self, target):
        self.remaining, self.victim, self.late = target, None, False

    def before(self, name):
        self.remaining -= name not in POLLS
        if self.remaining != -1 or self.victim:
            return 0
        self.victim, self.late = name, name.endswith(("Destroy", "Free"))
        return 0 if self.late else UNKNOWN_ERROR

    def after(self, name, result):
        late, self.late = self.late, False
        return UNKNOWN_ERROR if late else result


def fail_each_call(scenario, afterwards=lambda: None):
    """Run `scenario` once for each of its driver calls. Returns the functions that were failed."""
    victims = set()
    for target in itertools.count():
        saboteur, reports = Saboteur(target), []
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            with call_hook(saboteur.before, saboteur.after):
                try:
                    scenario()
                except ze.ZeError as error:
                    reports.append(str(error))
        if saboteur.victim is None:
            return victims
        victims.add(saboteur.victim)
        reports += [str(warning.message) for warning in caught]
        # With no report, the scenario ran to its end and checked its result.
        for report in reports:
            assert report.startswith(f"{saboteur.victim} failed with ZE_RESULT_ERROR_UNKNOWN")
        afterwards()


def check_no_leak(before):
    _timeline.finish_all()
    assert _core.live_handles() == before


def test_no_failure_in_the_binding_leaks(engine):
    module = engine.load_module(SAMPLE)
    binary, before = module.native_binary(), live_handles()
    victims = fail_each_call(
        lambda: use_binding(engine.device, binary, module.interface), lambda: check_no_leak(before)
    )
    creators = {name for name in _core.FUNCTION_NAMES if "Create" in name or "MemAlloc" in name}
    only_in_the_driver = {"zeContextCreateEx", "zeEventCounterBasedCreate"}
    replaced = () if engine.device.shares_concurrently else ("zeMemAllocShared",)
    assert creators - victims == {"zeCommandListCreateImmediate", *only_in_the_driver, *replaced}
    destroyers = {name for name in _core.FUNCTION_NAMES if "Destroy" in name}
    assert destroyers - victims <= {"zeModuleBuildLogDestroy"}  # A wrapping loader gives no log.


def test_no_failure_in_an_engine_leaks(device):
    before = live_handles()
    victims = fail_each_call(lambda: use_engine(lz.Engine(device)), lambda: check_no_leak(before))
    assert {"zeCommandListCreateImmediate", "zeCommandListAppendLaunchKernel"} <= victims


def test_an_engine_still_works_after_any_failure(device):
    def check():
        use_engine(engine)
        assert engine.pool.statistics().in_use == 0

    engine = lz.Engine(device)
    check()
    assert "zeCommandQueueExecuteCommandLists" in fail_each_call(lambda: use_engine(engine), check)


def test_builds_in_progress_share_the_systems_commit_limit(device, monkeypatch, tmp_path):
    context = ze.Context(device.driver)
    (tmp_path / "self").symlink_to("/proc/self")
    (tmp_path / "meminfo").write_text("CommitLimit:     1150000 kB\nCommitted_AS:    1000000 kB\n")
    monkeypatch.setattr(_headroom, "_PROC", tmp_path)
    monkeypatch.setattr(_headroom, "_never_overcommits", lambda: True)
    with _headroom.for_build(b""), pytest.raises(ze.OutOfMemoryError, match="leaves 146 MiB"):
        ze.Module.from_file(context, device, SAMPLE)
    assert ze.Module.from_file(context, device, SAMPLE).kernel_names


def test_a_failed_poll_loses_no_work(device):
    with no_leaks(), failing(*POLLS):
        use_engine(lz.Engine(device))


def test_a_failed_destroy_is_a_warning(device):
    context = ze.Context(device.driver)
    with (
        call_hook(after=lambda name, result: UNKNOWN_ERROR),
        pytest.warns(RuntimeWarning, match="zeContextDestroy failed"),
    ):
        context.destroy()


@pytest.mark.parametrize("recorded", [False, True])
def test_a_lost_device_is_reported_by_every_wait_and_can_be_let_go(device, recorded):
    with no_leaks():
        engine = lz.Engine(device)
        src = engine.from_numpy(X)
        primitive = Affine(engine, src.desc)
        primitive(srcs=[src, src])
        if recorded:
            with engine.record() as commands:
                primitive.append(commands, srcs=[src, src], dst=src)
            engine.execute(commands)
            del commands
        with failing("zeFenceHostSynchronize", "zeEventHostSynchronize", result=DEVICE_LOST):
            for use in (engine.synchronize, src.numpy, engine.synchronize, engine.destroy):
                with pytest.raises(ze.DeviceLostError, match="ZE_RESULT_ERROR_DEVICE_LOST"):
                    use()
        del src, primitive, use
    use_engine(lz.Engine(device))
