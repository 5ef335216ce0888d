from .attention import AttentionBackward as AttentionBackward, AttentionForward as AttentionForward
from .base import Primitive as Primitive, build as build
from .batch_norm import BatchNormBackward as BatchNormBackward, BatchNormForward as BatchNormForward
from .binary import Binary as Binary
from .concat import Concat as Concat
from .convolution import (
    ConvolutionBackwardData as ConvolutionBackwardData,
    ConvolutionBackwardWeights as ConvolutionBackwardWeights,
    ConvolutionForward as ConvolutionForward,
    DeconvolutionBackwardData as DeconvolutionBackwardData,
    DeconvolutionBackwardWeights as DeconvolutionBackwardWeights,
    DeconvolutionForward as DeconvolutionForward,
)
from .elementwise import Elementwise as Elementwise
from .eltwise import EltwiseBackward as EltwiseBackward, EltwiseForward as EltwiseForward
from .group_norm import GroupNormBackward as GroupNormBackward, GroupNormForward as GroupNormForward
from .indexing import Gather as Gather, Scatter as Scatter
from .inner_product import (
    InnerProductBackwardData as InnerProductBackwardData,
    InnerProductBackwardWeights as InnerProductBackwardWeights,
    InnerProductForward as InnerProductForward,
)
from .layer_norm import LayerNormBackward as LayerNormBackward, LayerNormForward as LayerNormForward
from .lrn import LRNBackward as LRNBackward, LRNForward as LRNForward
from .matmul import MatMul as MatMul
from .pad import Pad as Pad
from .pooling import PoolingBackward as PoolingBackward, PoolingForward as PoolingForward
from .prelu import PReLUBackward as PReLUBackward, PReLUForward as PReLUForward
from .reduction import Reduction as Reduction
from .reorder import Reorder as Reorder
from .resampling import (
    ResamplingBackward as ResamplingBackward,
    ResamplingForward as ResamplingForward,
)
from .rnn import RNNBackward as RNNBackward, RNNForward as RNNForward
from .scans import ArgReduction as ArgReduction, CumulativeSum as CumulativeSum
from .shuffle import ShuffleBackward as ShuffleBackward, ShuffleForward as ShuffleForward
from .softmax import SoftmaxBackward as SoftmaxBackward, SoftmaxForward as SoftmaxForward
from .sum import Sum as Sum
