"""PyTorch layers that run on dnnl_lz, and `convert`, which puts them into a model."""

try:
    import torch as _  # noqa: F401
except ModuleNotFoundError as error:
    error.add_note("dnnl_lz.torch needs PyTorch: pip install 'dnnl-lz[torch]'")
    raise

from . import functional
from ._activations import (
    ELU,
    GELU,
    Hardsigmoid,
    Hardswish,
    Hardtanh,
    LeakyReLU,
    LogSigmoid,
    LogSoftmax,
    Mish,
    PReLU,
    ReLU,
    ReLU6,
    Sigmoid,
    SiLU,
    Softmax,
    Softmax2d,
    Softplus,
    Tanh,
)
from ._batch_norm_modules import (
    BatchNorm1d,
    BatchNorm2d,
    BatchNorm3d,
    BatchNormNd,
    SyncBatchNorm,
    SyncBatchNorm1d,
    SyncBatchNorm2d,
    SyncBatchNorm3d,
    SyncBatchNormNd,
    TorchSyncBatchNorm,
)
from ._compile_report import CompiledGraph, CompileReport, LeftOperator, compile_report
from ._convert import Report, convert, report, restore
from ._fused_modules import BatchNormAddReLU, BatchNormReLU
from ._normalization import GroupNorm, LayerNorm, LocalResponseNorm, RMSNorm
from ._pooling_modules import (
    AdaptiveAvgPool1d,
    AdaptiveAvgPool2d,
    AdaptiveAvgPool3d,
    AdaptiveMaxPool1d,
    AdaptiveMaxPool2d,
    AdaptiveMaxPool3d,
    AvgPool1d,
    AvgPool2d,
    AvgPool3d,
    MaxPool1d,
    MaxPool2d,
    MaxPool3d,
)
from ._product_modules import Conv1d, Conv2d, Conv3d, Linear
from ._runtime import engine_for
from ._spatial_modules import ChannelShuffle, Upsample, UpsamplingBilinear2d, UpsamplingNearest2d

__all__ = [
    "ELU",
    "GELU",
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AdaptiveAvgPool3d",
    "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d",
    "AvgPool1d",
    "AvgPool2d",
    "AvgPool3d",
    "BatchNorm1d",
    "BatchNorm2d",
    "BatchNorm3d",
    "BatchNormAddReLU",
    "BatchNormNd",
    "BatchNormReLU",
    "ChannelShuffle",
    "CompileReport",
    "CompiledGraph",
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "GroupNorm",
    "Hardsigmoid",
    "Hardswish",
    "Hardtanh",
    "LayerNorm",
    "LeakyReLU",
    "LeftOperator",
    "Linear",
    "LocalResponseNorm",
    "LogSigmoid",
    "LogSoftmax",
    "MaxPool1d",
    "MaxPool2d",
    "MaxPool3d",
    "Mish",
    "PReLU",
    "RMSNorm",
    "ReLU",
    "ReLU6",
    "Report",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Softmax2d",
    "Softplus",
    "SyncBatchNorm",
    "SyncBatchNorm1d",
    "SyncBatchNorm2d",
    "SyncBatchNorm3d",
    "SyncBatchNormNd",
    "Tanh",
    "TorchSyncBatchNorm",
    "Upsample",
    "UpsamplingBilinear2d",
    "UpsamplingNearest2d",
    "compile_report",
    "convert",
    "engine_for",
    "functional",
    "report",
    "restore",
]

# Saved models name these classes, so the name must not depend on how the package is arranged.
for _name in __all__:
    if isinstance(globals()[_name], type):
        globals()[_name].__module__ = __name__
