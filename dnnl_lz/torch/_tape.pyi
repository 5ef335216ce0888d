from collections.abc import Callable, Sequence
from typing import Any

def note_node(
    apply: Callable[..., Any], ctx: Any, inputs: Sequence[Any], outputs: Sequence[Any]
) -> None: ...
def forward(ctx: Any, *inputs: Any) -> tuple[Any, ...]: ...
def backward(
    ctx: Any, function: Callable[..., tuple[Any, ...]], gradients: tuple[Any, ...]
) -> tuple[Any, ...]: ...
