from collections.abc import Callable
from typing import Any, TypeVar

_Result = TypeVar("_Result")

def trains_below(input: Any, limit: int) -> bool: ...
def settle(
    module: Any, function: Callable[..., _Result], arguments: tuple[Any, ...]
) -> _Result: ...
