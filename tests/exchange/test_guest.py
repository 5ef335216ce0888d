"""The Guest that dnnl_lz.torch launches through, without PyTorch, so that every CI pass runs it."""

import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz._guest import Guest


class Tensor:
    def __init__(self, memory):
        self.memory = memory

    def data_ptr(self):
        return 0 if self.memory is None else self.memory.address


@pytest.mark.parametrize("offset", [0, 4])
def test_it_runs_with_scratch_at_any_alignment(engine, offset):
    def allocate(nbytes):
        requests.append(nbytes)
        return Tensor(engine.empty(lz.MemoryDesc((nbytes,), "u8")))

    requests, array = [], np.random.default_rng(0).uniform(size=(1 << 20) + 1).astype(np.float32)
    src = engine.from_numpy(array).view(lz.MemoryDesc((1 << 20,), "f32"), offset)
    total = lz.Reduction(engine, src.desc, "sum")
    dst = engine.from_numpy(np.full(1, np.nan, np.float32))
    Guest(engine, allocate).run(total, [Tensor(src), Tensor(dst)])
    expected = array[offset // 4 :][: 1 << 20].sum(dtype=np.float64)
    np.testing.assert_allclose(dst.numpy(), [expected], rtol=1e-6)
    assert len(requests) == 1


def test_it_refuses_too_many_tensors_and_a_null_address(engine):
    memory = engine.from_numpy(np.ones(4, np.float32))
    guest, copy = Guest(engine, None), lz.Sum(engine, [memory.desc])
    with pytest.raises(ValueError, match="no memory"):
        guest.run(copy, [Tensor(memory), Tensor(None)])
    with pytest.raises(ValueError, match="16 tensors"):
        guest.run(copy, [Tensor(memory)] * 17)
