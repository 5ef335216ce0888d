"""The operations of a graph. Each function checks its arguments, and returns a new value.

Operands broadcast as in NumPy, and negative axes count from the end. A result of constants is a
constant wherever shapes or weights commonly need that.
"""

from .indexing import (
    arg_reduce as arg_reduce,
    concat as concat,
    cumulative_sum as cumulative_sum,
    gather as gather,
    pad as pad,
    scatter as scatter,
    strided_slice as strided_slice,
)
from .layers import (
    attention as attention,
    batch_norm as batch_norm,
    call as call,
    group_norm as group_norm,
    layer_norm as layer_norm,
    pool as pool,
    softmax as softmax,
)
from .pointwise import binary as binary, cast as cast, unary as unary, where as where
from .products import convolution as convolution, matmul as matmul
from .reductions import reduce as reduce
from .views import (
    broadcast as broadcast,
    narrow as narrow,
    permute as permute,
    reshape as reshape,
    transpose as transpose,
)
