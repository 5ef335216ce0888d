"""The real oneDNN on the CPU, through its C API: a peer for benchmarks and differential tests.

DNNL_LZ_ONEDNN names the library, such as ``libdnnl.so.3`` of conda-forge's ``onednn``. Use it
in a process of its own, started with `process_environment()`.

Tensors are described by dnnl_lz's MemoryDesc, and arguments go by dnnl_lz's names::

    lrn = onednn.lrn_forward(desc, local_size=5)
    call = lrn.bind(src=array)   # lays the array out as `desc` says, and allocates the rest
    call()                       # runs and waits; as often as you like
    call["dst"].numpy()
"""

from .library import LIBRARY_VARIABLE, OneDnnError, UnimplementedError, process_environment, version
from .primitives import (
    batch_norm_backward,
    batch_norm_forward,
    binary,
    lrn_backward,
    lrn_forward,
    pooling_backward,
    pooling_forward,
    reduction,
    reorder,
    weighted_sum,
)
from .runtime import Call, Primitive, Tensor

__all__ = [
    "LIBRARY_VARIABLE",
    "Call",
    "OneDnnError",
    "Primitive",
    "Tensor",
    "UnimplementedError",
    "batch_norm_backward",
    "batch_norm_forward",
    "binary",
    "lrn_backward",
    "lrn_forward",
    "pooling_backward",
    "pooling_forward",
    "process_environment",
    "reduction",
    "reorder",
    "version",
    "weighted_sum",
]
