from collections.abc import Callable
from typing import Any, TypeVar

_Result = TypeVar("_Result")

def note_launch(site: Any, primitive: Any, tensors: list[Any]) -> None: ...
def call(function: Callable[..., _Result], arguments: tuple[Any, ...]) -> _Result: ...
