from typing import Any

from ..ze import CommandList
from .runner import Runner

def append_for(
    layer: str, primitive: Runner, commands: CommandList, arguments: dict[str, Any]
) -> None: ...
