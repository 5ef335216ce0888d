"""SPIR-V of users' kernels, mended where clang's back end makes invalid code of a built-in."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from ..ze import _spirv
from . import compiler

_OPTIONS = (*compiler.target_options("spirv", None), *compiler.PRELUDE)
_FLOAT_ATOMICS = (
    "-mllvm",
    "--spirv-ext=+SPV_EXT_shader_atomic_float_add,+SPV_EXT_shader_atomic_float_min_max",
)
_CONVERSION = re.compile(
    r"^declare [^@]*@(?P<symbol>_Z\d+convert_(?P<to>[a-z]+)(?P<lanes>\d*)(?P<sat>_sat)?(?:_rt.)?"
    r"(?:Dv\d+_)?(?P<from>Dh|\w))\(.*",
    re.MULTILINE,
)
_SIGN_TEST = re.compile(
    r"^declare [^@]*@(?P<symbol>_Z3(?P<name>any|all)(?:Dv(?P<lanes>\d+)_)?(?P<of>[csil]))\(.*",
    re.MULTILINE,
)
# One of C11's atomic operations that names no scope.
_ATOMIC = re.compile(
    r"(?P<start>declare|call)(?P<result> [^@\n]*)@_Z\d+"
    r"(?P<name>atomic_(?!init)[a-z_]+?)(?:_explicit)?(?P<types>PU3AS\dVU7_Atomic\w+)"
    r"(?<!memory_scope)\((?P<arguments>.*)\)(?P<end>.*)"
)
_SEQUENTIAL_ORDER, _DEVICE_SCOPE = "i32 5", "i32 2"
# Types by their letters in a mangled name.
_REALS = {"Dh": "half", "f": "float", "d": "double"}
_BITS = {"char": 8, "short": 16, "int": 32, "long": 64}
_INTEGERS = dict(zip("chstijlm", [u + name for name in _BITS for u in ("", "u")], strict=True))
# The back end would load from a pointer to the whole array.
_LOAD_FROM_ARRAY = re.compile(
    r"%(\w+)( = call .*@_Z\d+vload.*, ptr addrspace\(2\) noundef )(@[\w.$]+)"
)
_LOAD_FROM_ELEMENT = r"%lz.\1 = getelementptr i8, ptr addrspace(2) \3, i64 0\n%\1\2%lz.\1"
# A block holds the address of its function, which SPIR-V cannot take, but calls name the function.
# One that captures nothing is a global, which the back end crashes on and nothing reads.
_BLOCK_ADDRESS = re.compile(
    r"addrspacecast \(ptr (?:addrspace\(\d\) )?"
    r"@(?:[\w$]+_block_invoke|__block_literal_global)[_.\d]* to [^)]*\)\)"
)


def to_ir(source: Path, options: Sequence[str]) -> str:
    """The unoptimized IR of `source`."""
    module = compiler.to_ir(source, [*_OPTIONS, *options]).decode()
    module = _LOAD_FROM_ARRAY.sub(_LOAD_FROM_ELEMENT, module)
    module = _BLOCK_ADDRESS.sub("null", module)
    for pattern, define in ((_CONVERSION, _conversion), (_SIGN_TEST, _sign_test)):
        for declared in pattern.finditer(module):
            if definition := define(declared):
                module = module.replace(declared[0], definition)
                module = module.replace(f"@{declared['symbol']}(", f"@lz{declared['symbol']}(")
    return _with_explicit_atomics(module)


def to_spirv(source: Path, module: str) -> bytes:
    """The SPIR-V of the IR that `to_ir` gave."""
    return _spirv.with_plain_nulls(compiler.to_spirv(source, module.encode(), _FLOAT_ATOMICS))


def _with_explicit_atomics(module: str) -> str:
    """The back end makes an order or a scope that is left out relaxed, or the work-group's."""
    declared = set()

    def explicit(found: re.Match[str]) -> str:
        name = f"{found['name']}_explicit"
        orders = 0 if "memory_order" in found["types"] else 1 + ("compare" in name)
        symbol = f"@_Z{len(name)}{name}{found['types']}{'12memory_order' * orders}12memory_scope"
        added = [_SEQUENTIAL_ORDER] * orders + [_DEVICE_SCOPE]
        if found["start"] == "declare":
            if symbol in declared or f"{symbol}(" in module:
                return ""
            declared.add(symbol)
            added = ["i32"] * len(added)
        arguments = ", ".join([found["arguments"], *added])
        return f"{found['start']}{found['result']}{symbol}({arguments}){found['end']}"

    return _ATOMIC.sub(explicit, module)


def _sign_test(declared: re.Match[str]) -> str:
    """A definition of any or all. The back end crashes on a scalar, and tests a vector for 0."""
    lanes, scalar = int(declared["lanes"] or 0), f"i{_BITS[_INTEGERS[declared['of']]]}"
    operation, start = ("or", 0) if declared["name"] == "any" else ("and", -1)
    lines = [f"%bits0 = or {scalar} {start if lanes else '%x'}, 0"]
    given = f"<{lanes} x {scalar}>" if lanes else scalar
    for i in range(lanes):
        lines.append(f"%lane{i} = extractelement {given} %x, i32 {i}")
        lines.append(f"%bits{i + 1} = {operation} {scalar} %bits{i}, %lane{i}")
    lines += [f"%sign = icmp slt {scalar} %bits{lanes}, 0", "%result = zext i1 %sign to i32"]
    return _function(declared["symbol"], given, lines, "i32", "%result")


def _conversion(declared: re.Match[str]) -> str | None:
    """A definition for a conversion between integers, or of a type to itself.

    The back end saturates by the wrong sign, and has no instruction that keeps the type.
    """

    def shaped(scalar: str) -> str:
        return f"<{declared['lanes']} x {scalar}>" if declared["lanes"] else scalar

    source, target, value, lines = _INTEGERS.get(declared["from"]), declared["to"], "%x", []
    if _REALS.get(declared["from"]) == target:
        given = result = shaped(target)
    elif source and target in _INTEGERS.values():
        (old, *have), (new, *allowed) = _range(source), _range(target)
        given, result = shaped(f"i{old}"), shaped(f"i{new}")
        sign = "s" if have[0] else "u"
        for test, bound, is_needed in (
            ("lt", allowed[0], have[0] < allowed[0]),
            ("gt", allowed[1], have[1] > allowed[1]),
        ):
            if declared["sat"] and is_needed:
                limit = f"splat (i{old} {bound})" if declared["lanes"] else bound
                lines += [
                    f"%is_{test} = icmp {sign}{test} {given} {value}, {limit}",
                    f"%{test} = select {shaped('i1')} %is_{test}, {given} {limit}, {given} {value}",
                ]
                value = f"%{test}"
        if old != new:
            step = "trunc" if new < old else "sext" if have[0] else "zext"
            lines.append(f"%resized = {step} {given} {value} to {result}")
            value = "%resized"
    else:
        return None
    return _function(declared["symbol"], given, lines, result, value)


def _function(symbol: str, given: str, lines: list[str], result: str, value: str) -> str:
    """A function of %x, whose type is `given`, that returns `value` of the type `result`."""
    heading = f"define internal spir_func {result} @{symbol}({given} %x) alwaysinline {{"
    return "\n".join([heading, *lines, f"ret {result} {value}", "}"])


def _range(integer: str) -> tuple[int, int, int]:
    """The bits, the least value and the greatest."""
    bits = _BITS[integer.removeprefix("u")]
    least = 0 if integer.startswith("u") else -(2 ** (bits - 1))
    return bits, least, least + 2**bits - 1
