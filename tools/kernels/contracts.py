"""What the host must agree on with a kernel, as clang sees it: layouts, enums and limits."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from dnnl_lz._kernels import compiler

from .variants import BuildError

_MARKER = re.compile(r'# \d+ "(.*)"')
_DEFINITION = re.compile(r"#define (\w+) (.*)")
_CONSTANT = re.compile(r"SPEC\((\d+)\)")
_NUMBER = re.compile(r"\b\d(?:[eEpP][-+]|[\w.])*")
_NAME = re.compile(r"[A-Za-z_]\w*")
_ARITHMETIC = re.compile(r"[\w\s()*/%<>|&^~+-]+")
_ENUM = re.compile(r"\benum \w+ \{(.*?)\}", re.DOTALL)
_NODE = re.compile(r"^(!\d+) = (?:distinct )?!(\w*)[({](.*)[)}]$", re.MULTILINE)
_FIELD = re.compile(r'(\w+): "?([^,"]*)')
_PROBE = re.compile(r"^@limit_(\w+) = .*\{ i64 (-?\d+), i32 (-?\d+), i32 (\d) \}", re.MULTILINE)
_DEBUG = ("-O0", "-g", "-fno-eliminate-unused-debug-types", "-S", "-emit-llvm")
_SCALARS = {
    "signed": {8: "b", 16: "h", 32: "i", 64: "q"},
    "unsigned": {8: "B", 16: "H", 32: "I", 64: "Q"},
    "float": {16: "e", 32: "f", 64: "d"},
}


def macros(preprocessed: str) -> dict[str, str]:
    """The kernel's own object-like macros, from the output of ``clang -E -dD``."""
    found: dict[str, str] = {}
    is_own = False
    for line in preprocessed.splitlines():
        if marker := _MARKER.match(line):
            is_own = is_source(marker[1]) and not is_public_header(marker[1])
        elif is_own and (definition := _DEFINITION.match(line)):
            found[definition[1]] = definition[2].strip()
        elif line.startswith("#undef "):
            found.pop(line.split()[1], None)
    return found


def is_source(file: str) -> bool:
    """Whether a file that the preprocessor names is ours, and not clang's."""
    return not file.startswith("<") and not Path(file).name.startswith("opencl-c")


def is_public_header(file: str) -> bool:
    """Whether a file is one of those that users' kernels get too."""
    return Path(file).resolve().is_relative_to(compiler.INCLUDE_DIRECTORY.resolve())


def constants(defined: Mapping[str, str]) -> dict[str, int]:
    """The id of each specialization constant."""
    ids = {name: int(m[1]) for name, text in defined.items() if (m := _CONSTANT.fullmatch(text))}
    names: dict[int, str] = {}
    for name, number in ids.items():
        if names.setdefault(number, name) != name:
            raise BuildError(f"the constants {names[number]} and {name} share the id {number}")
    return ids


def extract(source: Path, options: Sequence[str], preprocessed: str) -> dict[str, Any]:
    """The contract of `source` when it is built with `options`."""
    defined = macros(preprocessed)
    enumerators = {name for body in _ENUM.findall(preprocessed) for name in _NAME.findall(body)}
    probes = "".join(_probe(name) for name in defined if _is_number(name, defined, enumerators))
    text = f'#include "{source.absolute()}"\n{probes}'
    module = compiler.run_clang(source, [*options, *_DEBUG], text).decode()
    info = _DebugInfo(module)
    parameters = info.parameters(source.stem)
    for node in (*parameters.values(), *info.tagged_structs()):
        info.layout(node)
    return {
        "arguments": list(parameters),
        "constants": constants(defined),
        "enums": info.enums(),
        "limits": {
            name: struct.unpack("f", struct.pack("i", int(bits)))[0] if kind == "2" else int(whole)
            for name, whole, bits, kind in _PROBE.findall(module)
        },
        "types": info.named,
    }


def _is_number(name: str, defined: Mapping[str, str], enumerators: set[str]) -> bool:
    if name not in defined:
        return name in enumerators
    text = _NUMBER.sub("0", defined[name])
    others = {other: body for other, body in defined.items() if other != name}
    return bool(_ARITHMETIC.fullmatch(text)) and all(
        _is_number(part, others, enumerators) for part in _NAME.findall(text)
    )


def _probe(name: str) -> str:
    """Has clang work the macro out: as an integer, as a float's bits, and which of them it is."""
    whole = f"_Generic(({name}), float: 0, default: ({name}))"
    bits = f"__builtin_bit_cast(int, (float)({name}))"
    kind = f"_Generic(({name}), float: 2, default: 1)"
    return f"constant struct {{ long a; int b, c; }} limit_{name} = {{{whole}, {bits}, {kind}}};\n"


class _DebugInfo:
    """The debug metadata of an LLVM module. `named` collects the typedefs that layouts use."""

    def __init__(self, module: str) -> None:
        self.named: dict[str, object] = {}
        self._lists: dict[str, list[str]] = {}
        self._nodes: dict[str, dict[str, str]] = {}
        for number, kind, body in _NODE.findall(module):
            if kind:
                self._nodes[number] = {"kind": kind, **dict(_FIELD.findall(body))}
            else:
                self._lists[number] = body.split(", ") if body else []

    def parameters(self, kernel: str) -> dict[str, dict[str, str]]:
        """The type of each parameter, in order."""
        for number, node in self._nodes.items():
            if node["kind"] == "DISubprogram" and node.get("name") == kernel:
                found = [n for n in self._nodes.values() if n.get("scope") == number and "arg" in n]
                found.sort(key=lambda variable: int(variable["arg"]))
                return {variable["name"]: self._nodes[variable["type"]] for variable in found}
        raise BuildError(f"there is no kernel named {kernel}, as the file is")

    def tagged_structs(self) -> Iterator[dict[str, str]]:
        """The typedefs of structs with a tag, which marks those that the host puts into tables."""
        for node in self._nodes.values():
            base = self._nodes.get(node.get("baseType", ""), {})
            is_tagged = base.get("tag") == "DW_TAG_structure_type" and "name" in base
            if is_tagged and node["tag"] == "DW_TAG_typedef":
                yield node

    def enums(self) -> dict[str, dict[str, int]]:
        """The members of each enum, by its tag."""
        found = {}
        for node in self._nodes.values():
            if node.get("tag") == "DW_TAG_enumeration_type":
                file = self._nodes[node["file"]]["filename"]
                if is_source(file):
                    if "name" not in node:
                        raise BuildError(f"the enum at {file}:{node['line']} needs a tag")
                    found[node["name"]] = {m["name"]: int(m["value"]) for m in self._elements(node)}
        return found

    def layout(self, node: Mapping[str, str]) -> object:
        """A type as `packing.Layout` has it, or None if the host cannot fill it in."""
        tag = node.get("tag")
        if node["kind"] == "DIBasicType":
            encoding = node["encoding"].split("_")[2]
            return _SCALARS.get(encoding, {}).get(int(node["size"]))
        if tag == "DW_TAG_structure_type":
            members = []
            for member in self._elements(node):
                layout = self.layout(self._nodes[member["baseType"]])
                if layout is None or "name" not in member or "extraData" in member:
                    raise BuildError(f"the host cannot write the member {member.get('name')}")
                members.append([member["name"], int(member.get("offset", 0)) // 8, layout])
            return {"size": int(node.get("size", 0)) // 8, "members": members}
        if node.get("baseType", "null") == "null" or "DIFlagVector" in node.get("flags", ""):
            return None
        layout = self.layout(self._nodes[node["baseType"]])
        if layout is None or tag == "DW_TAG_pointer_type":
            return None
        if tag == "DW_TAG_array_type":
            for extent in reversed(self._elements(node)):
                layout = [layout, int(extent["count"])]
        elif tag == "DW_TAG_typedef" and is_source(self._nodes[node["file"]]["filename"]):
            self.named[node["name"]] = layout
        return layout

    def _elements(self, node: Mapping[str, str]) -> list[dict[str, str]]:
        return [self._nodes[number] for number in self._lists[node["elements"]]]
