"""Modules that hold a batch norm, and apply a ReLU or an add and a ReLU to its result."""

from __future__ import annotations

from typing import Any

from torch import Tensor, nn

from ._batch_norm import finish
from ._batch_norm_modules import BATCH_NORMS, BatchNormNd
from ._layer import is_bare

_OPTIONS = ("num_features", "eps", "momentum", "affine", "track_running_stats")
_TENSORS = ("weight", "bias", "running_mean", "running_var", "num_batches_tracked")
_SHARED = (*_OPTIONS, *_TENSORS)


class FusedModule(nn.Module):
    """The batch norm is the submodule `norm`, so a tool that replaces it leaves the ReLU.

    Its attributes and the keys of its state appear as this module's own.
    """

    _version = BatchNormNd._version
    norm: Any

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        self.norm = BatchNormNd(*args, **kwargs)

    def fuses(self) -> bool:
        """Whether `norm` is still a layer that can take the ReLU."""
        return type(self.norm) in BATCH_NORMS and is_bare(self.norm)

    def _with_relu(self, input: Tensor, addend: Tensor | None) -> Tensor:
        norm = self.norm
        if self.fuses() and (addend is None or norm._can_add(input, addend)):
            return norm._normalize(input, addend, True)  # type: ignore[no-any-return]
        return finish(norm(input), addend, True)

    def reset_running_stats(self) -> None:
        """As in BatchNorm2d."""
        self.norm.reset_running_stats()

    def reset_parameters(self) -> None:
        """As in BatchNorm2d."""
        self.norm.reset_parameters()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.norm, name) if name in _SHARED else super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in _SHARED:
            super().__setattr__(name, value)
            if name == "training":
                self.norm.training = value
        elif name in self.norm._parameters and isinstance(value, Tensor):
            self.norm._parameters[name] = value  # functional_call passes plain tensors.
        else:
            setattr(self.norm, name, value)

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        state = super().state_dict(*args, **kwargs)
        prefix = args[1] if len(args) > 1 else kwargs.get("prefix", "")
        _rename(state, f"{prefix}norm.", prefix)
        return state

    def _load_from_state_dict(
        self, state_dict: Any, prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        _rename(state_dict, prefix, f"{prefix}norm.")
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "num_features" in state:  # Version 0.1.0 saved these modules with no submodule.
            state = dict(state)
            norm = BatchNormNd(**{name: state.pop(name) for name in _OPTIONS})
            norm.training = state["training"]
            for table in ("_parameters", "_buffers"):
                own = state[table]
                getattr(norm, table).update({key: own.pop(key) for key in _TENSORS if key in own})
            state["_modules"]["norm"] = norm
        super().__setstate__(state)  # type: ignore[no-untyped-call]


def _rename(state: dict[str, Any], old: str, new: str) -> None:
    for name in _TENSORS:
        if old + name in state:
            state[new + name] = state.pop(old + name)


class BatchNormReLU(FusedModule):
    """``relu(batch_norm(input))`` for any rank, with the arguments and state of BatchNorm2d."""

    def forward(self, input: Tensor) -> Tensor:
        return self._with_relu(input, None)


class BatchNormAddReLU(FusedModule):
    """``relu(batch_norm(input) + addend)``, with the arguments and state of BatchNorm2d."""

    def forward(self, input: Tensor, addend: Tensor) -> Tensor:
        if addend is None:
            raise TypeError("addend must be a tensor; got None")
        return self._with_relu(input, addend)
