"""The tests of lent memory, whose rule for GPUs a CPU cannot show."""

import numpy as np

import dnnl_lz as lz
from tests.exchange.test_lending import (
    DESC,
    test_a_gpus_pool_does_not_reuse_what_an_upload_may_still_read,  # noqa: F401
)
from tests.ze.support import driver_calls


def test_only_lent_memory_is_freed_with_a_wait(device):
    engine = lz.Engine(device)
    array = np.asarray(engine.empty(DESC, "host"))
    engine.empty(DESC, "host").destroy()
    with driver_calls() as calls:
        del array
        engine.pool.release()
    assert [name for name in calls if "Free" in name] == ["zeMemFreeExt", "zeMemFree"]


def test_only_a_lent_buffer_is_freed_with_a_wait(device):
    context = lz.ze.Context(device.driver)
    array, unlent = np.frombuffer(context.alloc_host(64).view(8)), context.alloc_host(64)
    with driver_calls() as calls:
        del array, unlent
    assert [name for name in calls if "Free" in name] == ["zeMemFreeExt", "zeMemFree"]
