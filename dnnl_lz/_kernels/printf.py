"""Turns OpenCL C's printf into CUDA's vprintf, which knows no vectors and takes 32 values."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from .compiler import CompileError

_MOST_VALUES = 32
_CALL = re.compile(r"call i32 \(ptr addrspace\(4\), \.\.\.\) @printf\((.*)\)")
_TYPE = re.compile(r"<(\d+) x (\w+)>|ptr addrspace\(\d+\)|\w+")
_CONVERSION = re.compile(
    r"%%|%(?P<style>[-+ #0]*\d*(?:\.\d*)?)(?:v(?P<lanes>\d+))?(?P<size>hh|hl|h|ll|l|z)?(?P<kind>.?)"
)
_ESCAPE = re.compile(r"\\(\\|[0-9A-F]{2})")
_BITS = {"hh": 8, "h": 16, "l": 64, "ll": 64, "z": 64}
_REALS = ("half", "float", "double")


class _Value(NamedTuple):
    """The `text` that ends with a value's conversion, and the `steps` from an argument to it."""

    text: str
    steps: list[str]
    type: str


def lower(module: str) -> str:
    """The IR `module`, in which each call of printf goes to a function of its own."""
    added: list[str] = []

    def redirect(call: re.Match[str]) -> str:
        arguments = _split(call[1])
        name = f"@lz.printf.{len(added)}"
        types = [match[0] for argument in arguments if (match := _TYPE.match(argument))]
        added.append(_function(name, _literal(module, arguments[0].split()[-1]), types))
        return f"call i32 {name}({call[1]})"

    lowered = _CALL.sub(redirect, module)
    return "\n".join([lowered, *added, "declare i32 @vprintf(ptr, ptr)\n"]) if added else module


def _split(arguments: str) -> list[str]:
    items, depth = [""], 0
    for character in arguments:
        depth += (character in "(<[{") - (character in ")>]}")
        if character == "," and not depth:
            items.append("")
        else:
            items[-1] += character
    return [item.strip() for item in items]


def _literal(module: str, name: str) -> str:
    """The text of a constant string, with a character for each byte."""
    pattern = rf'^{re.escape(name)} = [^"\n]* constant \[\d+ x i8\] (?:c"([^"]*)"|zeroinitializer)'
    found = re.search(pattern, module, re.MULTILINE)
    if found is None:
        raise CompileError("on NVIDIA GPUs, the format of printf must be a string literal")
    text = _ESCAPE.sub(lambda code: code[1] if code[1] == "\\" else _byte(code[1]), found[1] or "")
    return text.partition("\0")[0]


def _byte(digits: str) -> str:
    return chr(int(digits, 16))


def _function(name: str, template: str, types: list[str]) -> str:
    values, tail = _values(template, types)
    strings, body = [], ["%status0 = add i32 0, 0"]
    starts = range(0, max(len(values), 1), _MOST_VALUES)
    for n, start in enumerate(starts):
        group = values[start : start + _MOST_VALUES]
        text = "".join(value.text for value in group) + (tail if start == starts[-1] else "") + "\0"
        escaped = "".join(f"\\{ord(character):02X}" for character in text)
        strings.append(
            f'{name}.{n} = private addrspace(1) constant [{len(text)} x i8] c"{escaped}"'
        )
        # vprintf reads each value at its own alignment, as in a struct.
        record = f"{{{', '.join(value.type for value in group)}}}"
        body.append(f"%values{n} = alloca {record}, align 8")
        for i, value in enumerate(group):
            body += _stored(value, f"%v{n}.{i}", f"{record}, ptr %values{n}, i32 0, i32 {i}")
        generic = f"ptr addrspacecast (ptr addrspace(1) {name}.{n} to ptr)"
        body.append(f"%count{n} = call i32 @vprintf({generic}, ptr %values{n})")
        body.append(f"%status{n + 1} = or i32 %status{n}, %count{n}")
    body += [f"%result = ashr i32 %status{len(starts)}, 31", "ret i32 %result"]
    parameters = ", ".join(f"{kind} %argument{i}" for i, kind in enumerate(types))
    return "\n".join([*strings, f"define internal i32 {name}({parameters}) {{", *body, "}"])


def _stored(value: _Value, name: str, field: str) -> Iterator[str]:
    """Each step has {} for the result of the one before."""
    for i, step in enumerate(value.steps):
        yield f"{name}.{i} = {step.format(f'{name}.{i - 1}')}"
    yield f"{name} = getelementptr {field}"
    yield f"store {value.type} {name}.{len(value.steps) - 1}, ptr {name}"


def _values(template: str, types: list[str]) -> tuple[list[_Value], str]:
    """The scalars that `template` prints, and the text after the last."""
    values, end = [], 0
    conversions = [found for found in _CONVERSION.finditer(template) if found[0] != "%%"]
    for number, conversion in enumerate(conversions, 1):
        given = types[number] if number < len(types) else "nothing"
        vector = _TYPE.fullmatch(given)
        lanes, element = (vector[1], vector[2]) if vector and vector[1] else (None, given)
        converted = _convert(conversion, element)
        if converted is None or lanes != conversion["lanes"]:
            raise CompileError(
                f"printf({template!r}) has {conversion[0]}, which does not suit argument {number}"
            )
        for lane in range(int(lanes or 1)):
            argument = f"{given} %argument{number}"
            read = f"extractelement {argument}, i32 {lane}" if lanes else f"freeze {argument}"
            before = "," if lane else template[end : conversion.start()]
            text = f"{before}%{conversion['style']}{converted.text}"
            values.append(_Value(text, [read, *converted.steps], converted.type))
        end = conversion.end()
    return values, template[end:]


def _convert(conversion: re.Match[str], element: str) -> _Value | None:
    """How a scalar of the type `element` is printed, if `conversion` can print it."""
    kind = conversion["kind"]
    if kind in tuple("aAeEfFgG") and element in _REALS:
        steps = [] if element == "double" else [f"fpext {element} {{}} to double"]
        return _Value(kind.replace("F", "f"), steps, "double")
    if kind in tuple("sp") and element.startswith("ptr"):
        return _Value(kind, [f"addrspacecast {element} {{}} to ptr"] * (element != "ptr"), "ptr")
    if kind in tuple("cdiouxX") and re.fullmatch(r"i\d+", element):
        bits = _BITS.get(conversion["size"], 32)
        widths = int(element[1:]), bits, max(bits, 32)
        extend = "sext" if kind in "di" else "zext"
        steps = [
            f"{extend if old < new else 'trunc'} i{old} {{}} to i{new}"
            for old, new in itertools.pairwise(widths)
            if old != new
        ]
        return _Value("ll" * (bits == 64) + kind, steps, f"i{widths[-1]}")
    return None
