"""The Guest that dnnl_lz.torch launches through, without PyTorch, so that every CI pass runs it."""

import numpy as np
import pytest

import dnnl_lz as lz
from dnnl_lz._runtime.guest import Guest
from dnnl_lz.ze import _timeline
from tests.affine import Affine, affine, random_values, sample_kernels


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


def test_tables_on_a_cuda_stream_are_let_go_unless_a_graph_may_use_them(device):
    if device.module.spirv_version is not None:
        pytest.skip("only an NVIDIA GPU has CUDA streams")
    engine, values = lz.Engine(device), random_values(1 << 20)
    src, dst = engine.from_numpy(values), engine.from_numpy(0 * values)
    scratch, capturing = engine.empty(lz.MemoryDesc((2 * values.nbytes,), "u8")), False
    guest = Guest(engine, lambda nbytes: Tensor(scratch), 1, lambda: capturing)

    def growth():
        before = engine.pool.statistics().in_use
        for _ in range(20):
            with sample_kernels():
                primitive = Affine(engine, src.desc, values)
            guest.run(primitive, [Tensor(src), Tensor(src), Tensor(dst)])
        return (engine.pool.statistics().in_use - before) // values.nbytes

    assert growth() <= 8
    capturing = True
    assert growth() >= 20
    lz.ze.CommandList(engine.context, device, immediate=True, _cuda_stream=1).append_barrier()
    _timeline.finish_all()
    np.testing.assert_array_equal(dst.numpy(), affine(values, values, values))
