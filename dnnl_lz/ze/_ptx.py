"""Reads the interface of a PTX module from its `.entry` declarations."""

from __future__ import annotations

import re
from types import MappingProxyType

from .interface import Constant, Interface, Parameter

_HEADER = re.compile(rb"^[ \t]*\.version[ \t]+\d", re.MULTILINE)
_COMMENT = re.compile(r"//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_ENTRY = re.compile(r"\.entry\s+([\w$]+)\s*(?:\(([^()]*)\))?[^{};()]*\{")
_TYPE = re.compile(r"\.([bfsu])(8|16|32|64)\b")
_ALIGNMENT = re.compile(r"\.align\s+(\d{1,9})")
_LENGTH = re.compile(r"\[(\d{1,9})\]")
_CONSTANT = re.compile(r"__spec_(\d{1,9})")


def is_ptx(code: bytes) -> bool:
    """Whether `code` is PTX text, whole or not."""
    return b"\0" not in code.rstrip(b"\0") and _HEADER.search(code) is not None


def read(code: bytes) -> Interface:
    """The interface of the module `code`. Raises ValueError if it is not a whole one."""
    text = _COMMENT.sub("", code.decode(errors="replace"))
    kernels = {
        name: tuple(_parameter(item) for item in parameters.split(",") if item.strip())
        for name, parameters in _ENTRY.findall(text)
    }
    if not kernels or text.count("{") != text.count("}"):
        raise ValueError("code is not a usable PTX module: it has no kernel, or is cut short")
    constants = {int(identifier): Constant("int", 4) for identifier in _CONSTANT.findall(text)}
    return Interface(MappingProxyType(kernels), MappingProxyType(constants))


def _parameter(declaration: str) -> Parameter:
    element = _TYPE.search(declaration)
    if element is None:
        return Parameter("unsupported", 0)
    size = int(element[2]) // 8
    if ".ptr" in declaration:
        if ".shared" in declaration:
            return Parameter("local", size)
        alignment = _ALIGNMENT.search(declaration)
        return Parameter("pointer", size, max(int(alignment[1]), 1) if alignment else 1)
    if length := _LENGTH.search(declaration):
        return Parameter("bytes", size * int(length[1]))
    if element[1] == "b":
        return Parameter("bytes", size)
    return Parameter("float" if element[1] == "f" else "int", size)
