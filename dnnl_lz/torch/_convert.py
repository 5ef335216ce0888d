"""Converting a model in place, and reporting on it."""

from __future__ import annotations

import warnings
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, TypeVar

from torch import nn
from torch.jit import ScriptModule
from torch.nn.modules.batchnorm import _BatchNorm

from .._base import checks
from . import (
    _activations,
    _batch_norm_modules,
    _fusion,
    _normalization,
    _pooling_modules,
    _product_modules,
    _runtime,
    _spatial_modules,
    _transformers,
)
from ._batch_norm_modules import BATCH_NORMS, SYNCHRONIZED, SyncBatchNorm
from ._class_tests import pinned_modules
from ._dry_run import WITH_ADD_RELU, WITH_RELU
from ._fused_modules import BatchNormAddReLU, FusedModule
from ._layer import Layer, is_quantizing, unconvert
from ._product_modules import ProductLayer

_Model = TypeVar("_Model", bound=nn.Module)

_HOMES = (
    *(_activations, _batch_norm_modules, _normalization),
    *(_pooling_modules, _product_modules, _spatial_modules),
)
_REPLACEMENTS: dict[type, type[Layer]] = {
    getattr(nn, name): layer
    for module in _HOMES
    for name, layer in vars(module).items()
    if isinstance(layer, type) and issubclass(layer, Layer) and hasattr(nn, name)
}
_NAMES_SHOWN = 3
_PINNED = "a forward may test its exact class"


@dataclass(frozen=True)
class Report:
    """What dnnl_lz does in a model. Each field maps modules' names to a description.

    `swapped` layers are dnnl_lz's, and `fused` ones are the batch norms among them that also do
    a ReLU or an add and a ReLU. `left` has every other layer, with the products that PyTorch runs.
    `untraced` has the modules whose own batch norms cannot be fused, and `fallbacks` the swapped
    layers that PyTorch still runs.
    """

    swapped: dict[str, str] = field(default_factory=dict)
    fused: dict[str, str] = field(default_factory=dict)
    left: dict[str, str] = field(default_factory=dict)
    untraced: dict[str, str] = field(default_factory=dict)
    fallbacks: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        lines = []
        for title, entries in vars(self).items():
            lines.append(f"{title}: {len(entries)}")
            groups = defaultdict(list)
            for name, description in entries.items():
                groups[description].append(repr(name))
            for description, names in groups.items():
                shown = names if len(names) <= _NAMES_SHOWN else [*names[: _NAMES_SHOWN - 1], "..."]
                lines.append(f"  {len(names):>4} {description}: {', '.join(shown)}")
        return "\n".join(lines)


def convert(
    model: _Model,
    *,
    fuse: bool = True,
    force: bool = False,
    sync_batch_norm: bool = False,
    process_group: Any = None,
    verbose: bool = False,
) -> _Model:
    """Make `model` run the layers that have a counterpart here on dnnl_lz, and return it.

    It works in place: every module, parameter and hook stays the same object. With `fuse`, a
    batch norm also does the add and ReLU after it. With `force`, layers other than products and
    convolutions use the kernels also where PyTorch is likely to be faster. With `sync_batch_norm`,
    training statistics cover all ranks of `process_group`. `verbose` prints the `report`.
    """
    _check_model(model)
    fuse, force = checks.flag("fuse", fuse), checks.flag("force", force)
    if not checks.flag("sync_batch_norm", sync_batch_norm) and process_group is not None:
        raise ValueError("process_group needs sync_batch_norm=True")
    pinned = pinned_modules(model)
    if sync_batch_norm:
        _check_synchronizable(model, pinned)
    for module in model.modules():
        if sync_batch_norm and isinstance(module, _BatchNorm):
            module.__class__ = SYNCHRONIZED.get(type(module), type(module))
            if process_group is not None:
                module.process_group = process_group
        elif not isinstance(layer := _replacement(module, pinned), str):
            module.__class__ = layer
            module._is_selective = True  # type: ignore[assignment]
        if force and isinstance(module, Layer) and not isinstance(module, ProductLayer):
            module._is_selective = False
    if not any(isinstance(module, Layer) for module in model.modules()):
        warnings.warn(
            f"convert swapped no layer of this {type(model).__name__}; report(model) says why",
            stacklevel=2,
        )
    if fuse:
        _fusion.fuse(model, pinned)
    if verbose:
        print(report(model))
    return model


def restore(model: _Model) -> _Model:
    """Undo `convert` in place, and return `model`.

    Every layer that has a namesake in PyTorch gets that class, also one that you constructed.
    """
    _check_model(model)
    for module in model.modules():
        unconvert(module)
    return model


def _check_model(model: Any) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module; got {type(model).__name__}")


def _check_synchronizable(model: nn.Module, pinned: set[nn.Module]) -> None:
    for name, module in model.named_modules():
        if isinstance(module, SyncBatchNorm):
            continue
        if isinstance(module, ScriptModule) and "BatchNorm" in getattr(module, "original_name", ""):
            reason = "it is scripted"
        elif not isinstance(module, _BatchNorm):
            continue
        elif isinstance(module, nn.modules.lazy.LazyModuleMixin):
            reason = "it is lazy; run the model once first"
        elif type(module) not in SYNCHRONIZED:
            reason = "it is a subclass that may differ"
        elif "forward" in module.__dict__:
            reason = "its forward was replaced"
        elif is_quantizing(module):
            reason = "it is being quantized"
        elif module in pinned:
            reason = _PINNED
        else:
            continue
        raise ValueError(
            f"sync_batch_norm cannot cover {name!r}, a {type(module).__name__}: {reason}"
        )


def _replacement(module: nn.Module, pinned: set[nn.Module]) -> type[Layer] | str:
    """The class that `module` is given, or why it is not swapped."""
    kind = type(module)
    if kind not in _REPLACEMENTS and not _transformers.is_candidate(kind):
        is_derived = isinstance(module, tuple(_REPLACEMENTS))
        return f"{kind.__name__}, a subclass that may differ" if is_derived else kind.__name__
    if "forward" in module.__dict__:
        return f"{kind.__name__}, whose forward was replaced"
    if is_quantizing(module):
        return f"{kind.__name__}, which is being quantized"
    if module in pinned:
        return f"{kind.__name__}: {_PINNED}"
    if kind is nn.SyncBatchNorm:
        return "SyncBatchNorm, without sync_batch_norm=True"
    layer = _REPLACEMENTS.get(kind) or _transformers.replacement(module)
    if layer is None:
        return f"{kind.__name__}: its code is not known to do what its name says"
    reason = layer._refusal(module)
    return f"{kind.__name__}: {reason}" if reason else layer


def report(model: nn.Module) -> Report:
    """The state of `model` now. `fallbacks` goes by each layer's parameters and its latest call."""
    _check_model(model)
    result, fused, pinned = Report(), _fusion.fused_layers(model), pinned_modules(model)
    for name, module in model.named_modules():
        if module in fused:
            result.fused[name] = fused[module]
        if isinstance(module, Layer):
            kind, reason = type(module).__name__, module._fallback or _parameter_obstacle(module)
            # That is the usual course for a product, and no sign of trouble.
            if reason and isinstance(module, ProductLayer) and module._is_selective:
                result.left[name] = f"{kind}: {reason}"
                continue
            result.swapped[name] = kind
            if reason:
                result.fallbacks[name] = reason
        elif next(module.children(), None) is None:
            found = _replacement(module, pinned)
            unconverted = f"{type(module).__name__}, not converted"
            result.left[name] = found if isinstance(found, str) else unconverted
        elif isinstance(module, FusedModule):
            if module.fuses():
                adds = isinstance(module, BatchNormAddReLU)
                fused[module.norm] = WITH_ADD_RELU if adds else WITH_RELU
        elif _holds_batch_norms(module) and (
            failure := _PINNED if module in pinned else _fusion.failure(module)
        ):
            result.untraced[name] = failure
    return result


def _parameter_obstacle(module: nn.Module) -> str | None:
    for tensor in (*module.parameters(), *module.buffers()):
        if tensor.is_floating_point():
            is_supported = tensor.dtype in _runtime.FLOATS
            reason: str | None = _runtime.device_obstacle(tensor.device)
            return reason if is_supported else f"{tensor.dtype} is not supported"
    return None


def _holds_batch_norms(module: nn.Module) -> bool:
    return _fusion.is_fused(module) or any(type(own) in BATCH_NORMS for own in module.children())
