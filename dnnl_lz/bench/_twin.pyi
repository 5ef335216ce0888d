from collections.abc import Sequence

from ..ze import CommandList, Kernel

def time_launches(
    commands: CommandList,
    kernel: Kernel,
    groups: Sequence[int],
    group_size: Sequence[int],
    args: tuple[object, ...],
    count: int,
) -> float: ...
