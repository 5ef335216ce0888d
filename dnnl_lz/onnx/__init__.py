"""Runs an ONNX file as one command list, behind the interface of ONNX Runtime's sessions."""

try:
    import onnx as _  # noqa: F401
except ModuleNotFoundError as error:
    error.add_note("dnnl_lz.onnx needs the package onnx: pip install 'dnnl-lz[onnx]'")
    raise

from ._model import Model, load
from ._network import Argument
from ._operators import operators
from ._recording import Layer
from ._support import UnsupportedError

__all__ = ["Argument", "Layer", "Model", "UnsupportedError", "load", "operators"]
