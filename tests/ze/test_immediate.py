"""Immediate command lists. The loader's lifetime checker wrongly refuses all use of them."""

import weakref

import numpy as np
import pytest

from dnnl_lz.ze import _core
from tests.ze.support import churned, no_leaks


def test_commands_run_as_they_are_appended(rig, gate):
    buffer, result = rig.context.alloc_device(rig.device, 4), np.uint32([0])
    commands = rig.commands(immediate=True, in_order=True)
    source = np.uint32([3])
    alive = weakref.ref(source)
    commands.append_copy(buffer, source, wait=gate)
    del source
    commands.append_launch(rig.module.kernel("churn"), 1, 1, (buffer, 10))
    commands.append_copy(result, buffer)
    assert not commands.synchronize(0.005)
    assert alive() is not None
    gate.signal()
    assert commands.synchronize()
    assert result[0] == churned(3, 10)
    assert alive() is None


def test_it_cannot_be_closed_reset_or_executed(rig):
    commands = rig.commands(immediate=True)
    for action in (commands.close, commands.reset, lambda: rig.queue.execute(commands)):
        with pytest.raises(ValueError, match="immediate"):
            action()


def test_a_dropped_list_finishes_its_work(rig, gate):
    buffer, result = rig.host(np.uint32([0]))
    with no_leaks():
        rig.commands(immediate=True).append_copy(buffer, np.uint32([8]), wait=gate)
        gate.signal()
    assert result[0] == 8


def test_a_list_that_is_never_synchronized_lets_go_of_finished_work(rig):
    buffer, commands = rig.context.alloc_host(4), rig.commands(immediate=True, in_order=True)
    done = rig.event()
    before = _core.live_handles()["kernel"]
    for _ in range(600):
        commands.append_launch(rig.module.kernel("churn"), 1, 1, (buffer, 1), signal=done)
        done.wait()
        done.reset()
    assert _core.live_handles()["kernel"] - before < 150
