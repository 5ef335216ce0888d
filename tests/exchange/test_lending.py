"""Memory that another library has had may still be in use on a GPU when that library lets go."""

import numpy as np
import pytest

import dnnl_lz as lz

DESC = lz.MemoryDesc((256,), "f32")
LOANS = {
    "dlpack": np.from_dlpack,
    "array": np.asarray,
    "buffer": memoryview,
    "view": lambda memory: np.asarray(memory.view(lz.MemoryDesc((8,), "f32"), 64)),
    "bfloat16": lambda memory: np.asarray(memory.view(lz.MemoryDesc((8,), "bf16"))),
}


@pytest.mark.parametrize("kind", ["host", "shared"])
@pytest.mark.parametrize("lend", LOANS.values(), ids=LOANS)
def test_a_gpus_pool_does_not_reuse_what_an_upload_may_still_read(device, kind, lend):
    engine = lz.Engine(device)
    if lend is np.from_dlpack and engine.empty(DESC, kind).__dlpack_device__()[0] != 1:
        pytest.skip("NumPy takes no CUDA memory")
    engine.empty(DESC, kind)
    assert engine.pool.statistics().idle == DESC.nbytes
    lend(engine.empty(DESC, kind))
    statistics = engine.pool.statistics()
    # The CPU's memory is not pinned, so an upload has copied it by the time that it returns.
    assert (statistics.in_use, statistics.idle) == (0, DESC.nbytes if device.type == "cpu" else 0)
