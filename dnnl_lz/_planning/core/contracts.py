"""What the kernels declare, by name: their limits, enumerators, structs and parameters."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from ..._kernels import manifest
from ..._kernels.manifest import Contract
from ..._kernels.plan import KernelArgument, Table
from ..._kernels.target import Target
from .space import Divisor, Operand, Struct, ceil_div, round_up

# Any kernel has the headers that all of them share.
ANY_KERNEL = "sum"

_SHARED_LIMITS = ("WIDTH", "GROUP_SIZE", "WARP", "ACCESS_SHIFT", "TERMS_SHIFT", "STEP_SHIFT")
_BY_SCHEDULE = {"cpu": Target.named("x86_64", 1), "gpu": Target.named("xe", 1)}


@dataclass(frozen=True)
class Records:
    """A table on the device, of `values` of the kernel's type `struct`."""

    struct: str
    values: Sequence[Struct]


@dataclass(frozen=True)
class Value:
    """A further argument of the kernel's type `struct`."""

    struct: str
    value: Struct


Pointer: TypeAlias = KernelArgument | Operand | Records | Value


@dataclass(frozen=True)
class Call:
    """A part of a launch, by the kernel's own names.

    A text among the specialization `constants`, or in `params`, names an enumerator in any case.
    Every member of the kernel's Params must be given in the end. Constants that are left out are
    0, and `pointers` null.
    """

    constants: Mapping[str, int | str] = field(default_factory=dict)
    params: Struct = field(default_factory=dict)
    pointers: Mapping[str, Pointer] = field(default_factory=dict)

    def __add__(self, other: Call) -> Call:
        return Call(
            {**self.constants, **other.constants},
            {**self.params, **other.params},
            {**self.pointers, **other.pointers},
        )

    def within(self, member: str) -> Call:
        """This call, with its `params` as those of the nested struct `member`."""
        return Call(self.constants, {member: self.params}, self.pointers)

    def specialization(self, contract: Contract) -> dict[int, int]:
        """The constants that are not 0, by their ids."""
        values = {
            name: _enumerators(contract)[value.upper()] if isinstance(value, str) else int(value)
            for name, value in self.constants.items()
        }
        return {contract.constants[name]: value for name, value in values.items() if value}

    def arguments(self, contract: Contract) -> tuple[KernelArgument, ...]:
        """The kernel's arguments in its order: the Params, then the pointers."""
        if unknown := self.pointers.keys() - contract.arguments[1:]:
            raise KeyError(f"{contract.kernel} has no parameter {', '.join(sorted(unknown))}")
        pointers = (_argument(contract, self.pointers.get(n)) for n in contract.arguments[1:])
        return _pack(contract, "Params", self.params), *pointers


def usual_contract(kernel: str, schedule: str = "gpu") -> Contract:
    """The contract of a kernel that is the same on all targets of one `schedule`."""
    return manifest.contract(kernel, _BY_SCHEDULE[schedule], False)


def limit(kernel: str, name: str, schedule: str = "gpu") -> int:
    """The value of the macro `name` in such a kernel."""
    return int(usual_contract(kernel, schedule).limits[name])


def code(kernel: str, enumerator: str) -> int:
    """The value of `enumerator`, in any case, in such a kernel."""
    return _enumerators(usual_contract(kernel))[enumerator.upper()]


@functools.cache
def require_shared_limits(contract: Contract, schedule: str) -> None:
    """Refuses a binary that differs from ANY_KERNEL in what planners take from that one."""
    usual = usual_contract(ANY_KERNEL, schedule).limits
    for name in _SHARED_LIMITS:
        if contract.limits.get(name) != usual.get(name):
            raise ValueError(
                f"the kernels {contract.kernel} and {ANY_KERNEL} differ in {name}. "
                "Run `make kernels`"
            )


@functools.cache
def _enumerators(contract: Contract) -> dict[str, int]:
    return {name: value for enum in contract.enums.values() for name, value in enum.items()}


def _argument(contract: Contract, pointer: Pointer) -> KernelArgument:
    if isinstance(pointer, Records):
        return Table(b"".join(_pack(contract, pointer.struct, value) for value in pointer.values))
    if isinstance(pointer, Value):
        return _pack(contract, pointer.struct, pointer.value)
    return pointer.pointer if isinstance(pointer, Operand) else pointer


def _pack(contract: Contract, struct: str, value: Struct) -> bytes:
    return contract.pack(struct, {name: _encoded(contract, item) for name, item in value.items()})


def _encoded(contract: Contract, value: object) -> object:
    if type(value) is int:
        return value
    if isinstance(value, dict):
        return {name: _encoded(contract, item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_encoded(contract, item) for item in value]
    if isinstance(value, Divisor):
        return _divisor(contract, value)
    return _enumerators(contract)[value.upper()] if isinstance(value, str) else value


def _divisor(contract: Contract, number: int) -> object:
    """Exact for dividends below 2**56 if indices are wide, and else below 2**31."""
    shift = (number - 1).bit_length()
    multiplier = ceil_div(1 << (shift + (63 if contract.wide else 31)), number)
    if not contract.wide:
        return {"multiplier": multiplier, "shift": shift}
    return round_up(multiplier - shift, 1 << int(contract.limits["DIVISOR_SHIFT_BITS"])) + shift
