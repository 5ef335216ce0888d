from typing import NamedTuple, Self, final

VERSION: tuple[int, int]

class Tensor(NamedTuple):
    address: int
    device: tuple[int, int]
    element: tuple[int, int, int]
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None
    readonly: bool

def make_capsule(tensor: Tensor, owner: object, versioned: bool, copied: bool) -> object: ...

@final
class Loan:
    def __new__(cls, capsule: object) -> Self: ...
    @property
    def tensor(self) -> Tensor: ...
