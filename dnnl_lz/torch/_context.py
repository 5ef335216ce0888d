"""What surrounds a call: PyTorch's transforms, tracers, modes and saved-tensor hooks."""

from __future__ import annotations

from typing import Any

import torch
from torch.autograd import forward_ad
from torch.utils._device import DeviceContext

is_compiling = torch.compiler.is_compiling
# Half the cost. It misses only the tracers that show themselves as modes.
is_dynamo_compiling = torch.compiler.is_dynamo_compiling
# Whether this runs inside `vmap`, `grad`, `jvp` or one of their kin.
is_transforming = torch._C._are_functorch_transforms_active
count_dispatch_modes = torch._C._len_torch_dispatch_stack
are_function_modes_on = torch._C._is_torch_function_mode_enabled
is_tracing = torch._C._is_tracing
top_hooks = torch._C._autograd._top_saved_tensors_default_hooks


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _is_exporting() -> bool:
    # PyTorch 2.11's compiler answers True if it traces this call, so it must really make it.
    return torch.compiler.is_exporting()


def _has_function_mode() -> bool:
    """Whether there is one other than the mode that only sets the default device."""
    modes = torch.overrides._get_current_function_mode_stack()  # type: ignore[no-untyped-call]
    return any(type(mode) is not DeviceContext for mode in modes)


def has_saved_tensor_hooks() -> bool:
    """Whether this may be a checkpoint, whose two runs must save the same tensors."""
    return not is_compiling() and top_hooks(False) is not None


def is_observed() -> bool:
    """Whether something follows PyTorch's operators in eager mode, and so would miss a kernel."""
    return (
        is_transforming()
        or count_dispatch_modes() > 0
        or (are_function_modes_on() and _has_function_mode())
        or is_tracing()
    )


def is_watched() -> bool:
    """Whether a forward pass must consist of PyTorch's own operators.

    A mode or `vmap` may surround just one of a checkpoint's two runs. There the layers stay ours,
    and show themselves as custom operators.
    """
    if is_compiling():
        return is_transforming() or forward_ad._current_level >= 0 or bool(_is_exporting())
    if not is_observed():
        return False
    transforms = torch._C._functorch.get_interpreter_stack() or ()
    only_maps = all(own.key() == torch._C._functorch.TransformType.Vmap for own in transforms)
    return is_tracing() or _is_exporting() or not (only_maps and has_saved_tensor_hooks())


def needs_dispatcher() -> bool:
    """Whether a layer that is not `is_watched` must run as a custom operator."""
    return is_compiling() or (top_hooks(False) is not None and is_observed())


def is_wanted(node: Any) -> bool:
    """Whether this backward pass goes on to a node, as ``grad(y, x)`` does not to a weight's."""
    try:
        return torch._C._will_engine_execute_node(node)
    except RuntimeError:  # It is a leaf that `grad` was asked for.
        return True
