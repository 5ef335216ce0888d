"""Launches whose groups, and whose number, are read from memory when their turn comes."""

import numpy as np
import pytest

from tests.driver.raw import FOREVER, NO_EVENTS, events, handles, refused

UNTOUCHED = 999


def grid_kernel(ze):
    kernel, out = ze.kernel("grid"), ze.upload(np.full(24, UNTOUCHED, np.uint32))
    ze.set_argument(kernel, 0, out)
    return kernel, out


def grid(groups):
    z, y, x = np.indices(groups[::-1])
    written = (x + 10 * y + 100 * z).ravel().tolist()
    return written + [UNTOUCHED] * (24 - len(written))


@pytest.mark.parametrize("kind", ["Device", "Host", "Shared"])
def test_each_run_takes_the_groups_that_earlier_commands_left(ze, kind):
    (kernel, out), commands, queue = grid_kernel(ze), ze.list(), ze.queue()
    staged, groups = ze.allocate(12), ze.upload(np.zeros(3, np.uint32), kind)
    ze.copy(commands, groups, staged, 12)
    ze.barrier(commands)
    ze.CommandListAppendLaunchKernelIndirect(commands, kernel, groups, *NO_EVENTS)
    ze.CommandListClose(commands)
    for counts in [(2, 0, 4), (3, 1, 1), (1, 3, 2), (2, 3, 4)]:
        ze.copy(ze.synchronous, staged, np.uint32(counts), 12)
        ze.execute(queue, commands)
        ze.wait(queue)
        assert ze.download(out, 24, np.uint32).tolist() == grid(counts)


@pytest.mark.parametrize("count", [0, 1, 2])
def test_count_in_memory_chooses_how_many_kernels_run(ze, count):
    kernels, outs = zip(grid_kernel(ze), grid_kernel(ze), strict=True)
    shapes, commands, done = [(2, 2, 1), (1, 2, 3)], ze.immediate(), ze.event()
    operands = ze.upload(np.uint32([count])), ze.upload(np.uint32(shapes))
    append = ze.CommandListAppendLaunchMultipleKernelsIndirect
    append(commands, 2, handles(*kernels), *operands, *events(done))
    assert ze.EventHostSynchronize(done, FOREVER)
    for index, (out, shape) in enumerate(zip(outs, shapes, strict=True)):
        expected = grid(shape if index < count else (0, 0, 0))
        assert ze.download(out, 24, np.uint32).tolist() == expected


def test_refused_launches_leave_nothing_in_the_list(ze):
    (kernel, out), commands = grid_kernel(ze), ze.list()
    count, groups = ze.upload(np.uint32([2])), ze.upload(np.uint32([1, 1, 1]))
    append = ze.CommandListAppendLaunchMultipleKernelsIndirect
    with refused("run past the end"):
        append(commands, 2, handles(kernel, kernel), count, groups, *NO_EVENTS)
    with refused("argument 0 of kernel grid is not set"):
        append(commands, 1, handles(ze.kernel("grid")), count, groups, *NO_EVENTS)
    ze.run(commands)
    assert ze.download(out, 1, np.uint32) == UNTOUCHED
