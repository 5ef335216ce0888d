"""Reads the interface of a SPIR-V module, and refuses one that is cut short or not for OpenCL.

Drivers may abort the process on such modules, so this runs before any driver sees one. It checks
structure only: a checksum vouches for the rest, or else the module is built in another process.
"""

from __future__ import annotations

import array
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import ClassVar, NamedTuple

from .interface import Constant, Interface, Parameter

MAGIC = b"\x03\x02\x23\x07"

_HEADER_WORDS = 5
_POINTER_SIZE = 8
_PHYSICAL64_OPENCL = (2, 2)
_KERNEL_MODEL = 6
_BY_VALUE = 2
# Storage classes.
_CONSTANT, _WORKGROUP, _GLOBAL = 0, 4, 5
# Decorations.
_SPEC_ID, _PACKED, _PARAMETER_ATTRIBUTE, _LINKAGE, _ALIGNMENT = 1, 10, 38, 41, 44
# The opcodes that come before debug strings: extensions, imports, the memory model, entry points,
# execution modes and capabilities.
_PREAMBLE = frozenset([10, 11, 14, 15, 16, 17, 331])
_OP_STRING, _OP_NULL, _OP_SPEC_TRUE, _OP_SPEC_FALSE = 7, 46, 48, 49
_OP_ENTRY_POINT, _OP_EXECUTION_MODE, _OP_CAPABILITY = 15, 16, 17
_SUB_GROUP_SIZE, _SUB_GROUP_DISPATCH = 35, 58
_BOUND = 3

Words = Sequence[int]
# The id of each specialization constant, and the word at which it is declared.
Slots = tuple[tuple[int, int], ...]


class _Type(NamedTuple):
    kind: str
    size: int = 0
    alignment: int = 1
    storage: int | None = None
    pointee: int | None = None


_OPAQUE = _Type("opaque")


def version(code: bytes) -> tuple[int, int]:
    """The major and minor version of a module that `read` has accepted."""
    return code[6], code[5]


def read(code: bytes) -> tuple[Interface, Slots]:
    """The interface of the module `code`, and where its constants are.

    Raises ValueError if it is not a whole, usable module.
    """
    if not code.startswith(MAGIC):
        raise _invalid("it does not start with SPIR-V's magic number")
    if len(code) % 4 or len(code) < 4 * _HEADER_WORDS:
        raise _invalid(f"it is cut short, at {len(code)} bytes")
    reader = _Reader(array.array("I", code))
    return reader.interface(), tuple(reader.slots)


def with_constants(code: bytes, slots: Slots, packed: Mapping[int, bytes]) -> bytes:
    """The module `code` with the values of `pack_constants` as its constants' defaults."""
    words = array.array("I", code)
    for identifier, position in slots:
        if (value := packed.get(identifier)) is None:
            continue
        count, opcode = divmod(words[position], 1 << 16)
        if opcode in (_OP_SPEC_TRUE, _OP_SPEC_FALSE):
            words[position] = count << 16 | (_OP_SPEC_TRUE if value[0] else _OP_SPEC_FALSE)
        else:
            literal = array.array("I", value)[: count - 3]
            words[position + 3 : position + 3 + len(literal)] = literal
    return words.tobytes()


def with_sub_group_size(code: bytes, size: int) -> bytes:
    """The whole module `code`, whose kernels have sub-groups of `size` unless they name another."""
    words, position = array.array("I", code), _HEADER_WORDS
    kernels = []
    while position < len(words) and (opcode := words[position] & 0xFFFF) in _PREAMBLE:
        if opcode == _OP_ENTRY_POINT:
            kernels.append(words[position + 2])
        elif opcode == _OP_EXECUTION_MODE and words[position + 2] == _SUB_GROUP_SIZE:
            kernels.remove(words[position + 1])
        position += words[position] >> 16
    modes = ((4 << 16 | _OP_EXECUTION_MODE, kernel, _SUB_GROUP_SIZE, size) for kernel in kernels)
    words[position:position] = array.array("I", [word for mode in modes for word in mode])
    capability = array.array("I", [2 << 16 | _OP_CAPABILITY, _SUB_GROUP_DISPATCH])
    words[_HEADER_WORDS:_HEADER_WORDS] = capability
    return words.tobytes()


def with_strings(code: bytes, texts: Iterable[bytes]) -> bytes:
    """The whole module `code` with an OpString for each text, which compilers pass over."""
    words, position = array.array("I", code), _HEADER_WORDS
    while position < len(words) and words[position] & 0xFFFF in _PREAMBLE:
        position += words[position] >> 16
    strings = array.array("I")
    for text in texts:
        literal = array.array("I", text.ljust(_round_up(len(text) + 1, 4), b"\0"))
        strings.extend([(2 + len(literal)) << 16 | _OP_STRING, words[_BOUND], *literal])
        words[_BOUND] += 1
    words[position:position] = strings
    return words.tobytes()


def with_plain_nulls(code: bytes) -> bytes:
    """The whole module `code`, without the operand too many that clang gives a null event."""
    words, position = array.array("I", code), _HEADER_WORDS
    while position < len(words):
        if words[position] == 4 << 16 | _OP_NULL:
            words[position] = 3 << 16 | _OP_NULL
            del words[position + 3]
        position += words[position] >> 16
    return words.tobytes()


def _invalid(reason: str) -> ValueError:
    return ValueError(f"code is not a usable SPIR-V module: {reason}")


def _round_up(size: int, alignment: int) -> int:
    return -(-size // alignment) * alignment


def _text(words: Words) -> str:
    return array.array("I", words).tobytes().partition(b"\0")[0].decode(errors="replace")


class _Reader:
    def __init__(self, words: Words) -> None:
        self.words = words
        self.model: tuple[int, int] | None = None
        self.entry_points: dict[str, int] = {}
        self.decorations: dict[int, list[Words]] = {}
        self.types: dict[int, _Type] = {}
        self.integers: dict[int, int] = {}
        self.constants: dict[int, Constant] = {}
        self.slots: list[tuple[int, int]] = []
        self.position = 0
        self.variables: set[int] = set()
        # Each function's parameters, as (type, id).
        self.functions: dict[int, list[tuple[int, int]]] = {}
        self.open_function: list[tuple[int, int]] | None = None
        self.called: set[int] = set()

    def interface(self) -> Interface:
        self._scan()
        linked = {target for target in self.decorations if self._decorated(target, _LINKAGE)}
        needed = self.called | set(self.entry_points.values()) | (linked - self.variables)
        if self.open_function is not None or needed - self.functions.keys():
            raise _invalid("it is cut short: a function is missing or unfinished")
        if not self.entry_points:
            raise _invalid("it has no kernel, or is cut short")
        if self.model != _PHYSICAL64_OPENCL:
            raise _invalid("it must use 64-bit addresses and OpenCL's memory model")
        kernels = {
            name: tuple(self._parameter(*parameter) for parameter in self.functions[function])
            for name, function in self.entry_points.items()
        }
        return Interface(MappingProxyType(kernels), MappingProxyType(self.constants))

    def _scan(self) -> None:
        words, position = self.words, _HEADER_WORDS
        while position < len(words):
            count, opcode = divmod(words[position], 1 << 16)
            if count == 0 or position + count > len(words):
                raise _invalid(f"it is cut short or damaged at byte {4 * position}")
            if opcode in self._HANDLERS:
                least, handler = self._HANDLERS[opcode]
                if count <= least:
                    raise _invalid(f"the instruction at byte {4 * position} lacks operands")
                self.position = position
                handler(self, words[position + 1 : position + count])
            position += count

    def _decorated(self, target: int, decoration: int) -> list[int]:
        """The first operand, or else 0, of each such decoration of `target`."""
        found = [words for words in self.decorations.get(target, ()) if words[0] == decoration]
        return [words[1] if len(words) > 1 else 0 for words in found]

    def _type(self, identifier: int | None) -> _Type:
        return _OPAQUE if identifier is None else self.types.get(identifier, _OPAQUE)

    def _parameter(self, type_id: int, identifier: int) -> Parameter:
        found = self._type(type_id)
        if _BY_VALUE in self._decorated(identifier, _PARAMETER_ATTRIBUTE):
            size = self._type(found.pointee).size
            return Parameter("bytes" if size else "unsupported", size)
        if found.storage in (_GLOBAL, _CONSTANT):
            alignment = max([1, *self._decorated(identifier, _ALIGNMENT)])
            return Parameter("pointer", _POINTER_SIZE, alignment)
        if found.storage == _WORKGROUP:
            return Parameter("local", _POINTER_SIZE)
        if found.kind == "int":
            return Parameter("int", found.size)
        if found.kind == "float":
            return Parameter("float", found.size)
        usable = found.kind == "composite" and found.size
        return Parameter("bytes" if usable else "unsupported", found.size)

    def _memory_model(self, operands: Words) -> None:
        self.model = operands[0], operands[1]

    def _entry_point(self, operands: Words) -> None:
        if operands[0] != _KERNEL_MODEL:
            raise _invalid("it is a graphics or Vulkan shader, not an OpenCL kernel")
        self.entry_points[_text(operands[2:])] = operands[1]

    def _decorate(self, operands: Words) -> None:
        self.decorations.setdefault(operands[0], []).append(operands[1:])

    def _group_decorate(self, operands: Words) -> None:
        group = self.decorations.get(operands[0], [])[:64]
        for target in operands[1:]:
            self.decorations.setdefault(target, []).extend(group)

    def _decoration_group(self, operands: Words) -> None:
        self.variables.add(operands[0])

    def _scalar_type(self, operands: Words, kind: str) -> None:
        size, spare_bits = divmod(operands[1], 8)
        if not spare_bits and size in ((1, 2, 4, 8) if kind == "int" else (2, 4, 8)):
            self.types[operands[0]] = _Type(kind, size, size)

    def _vector_type(self, operands: Words) -> None:
        lanes = 4 if operands[2] == 3 else operands[2]
        size = self._type(operands[1]).size * lanes
        self._composite_type(operands[0], size, size)

    def _array_type(self, operands: Words) -> None:
        element = self._type(operands[1])
        size = element.size * self.integers.get(operands[2], 0)
        self._composite_type(operands[0], size, element.alignment)

    def _struct_type(self, operands: Words) -> None:
        packed = self._decorated(operands[0], _PACKED)
        size, alignment = 0, 1
        for member in map(self._type, operands[1:]):
            boundary = 1 if packed else member.alignment
            size = _round_up(size, boundary) + member.size
            alignment = max(alignment, boundary)
        self._composite_type(operands[0], _round_up(size, alignment), alignment)

    def _composite_type(self, identifier: int, size: int, alignment: int) -> None:
        if 0 < size < 2**31:
            self.types[identifier] = _Type("composite", size, alignment)

    def _pointer_type(self, operands: Words) -> None:
        pointee = operands[2] if len(operands) > 2 else None
        self.types[operands[0]] = _Type(
            "pointer", _POINTER_SIZE, _POINTER_SIZE, operands[1], pointee
        )

    def _constant(self, operands: Words) -> None:
        self.integers[operands[1]] = operands[2]

    def _spec_flag(self, operands: Words) -> None:
        self._declare(operands[1], Constant("bool", 1))

    def _spec_number(self, operands: Words) -> None:
        found = self._type(operands[0])
        if found.kind not in ("int", "float"):
            raise _invalid("a specialization constant has no numeric type")
        self._declare(operands[1], Constant("int" if found.kind == "int" else "float", found.size))

    def _declare(self, target: int, constant: Constant) -> None:
        for identifier in self._decorated(target, _SPEC_ID):
            self.constants[identifier] = constant
            self.slots.append((identifier, self.position))

    def _variable(self, operands: Words) -> None:
        self.variables.add(operands[1])

    def _function(self, operands: Words) -> None:
        if self.open_function is not None:
            raise _invalid("a function starts inside another")
        self.open_function = self.functions[operands[1]] = []

    def _function_parameter(self, operands: Words) -> None:
        if self.open_function is None:
            raise _invalid("a parameter lies outside any function")
        self.open_function.append((operands[0], operands[1]))

    def _function_end(self, operands: Words) -> None:
        self.open_function = None

    def _function_call(self, operands: Words) -> None:
        self.called.add(operands[2])

    # By opcode: the least number of operands, and the method that reads them.
    _HANDLERS: ClassVar[dict[int, tuple[int, Callable[[_Reader, Words], None]]]] = {
        14: (2, _memory_model),
        15: (3, _entry_point),
        21: (2, functools.partial(_scalar_type, kind="int")),
        22: (2, functools.partial(_scalar_type, kind="float")),
        23: (3, _vector_type),
        28: (3, _array_type),
        30: (1, _struct_type),
        32: (3, _pointer_type),
        39: (2, _pointer_type),
        43: (3, _constant),
        _OP_SPEC_TRUE: (2, _spec_flag),
        _OP_SPEC_FALSE: (2, _spec_flag),
        50: (3, _spec_number),
        54: (4, _function),
        55: (2, _function_parameter),
        56: (0, _function_end),
        57: (3, _function_call),
        59: (3, _variable),
        71: (2, _decorate),
        73: (1, _decoration_group),
        74: (1, _group_decorate),
    }
