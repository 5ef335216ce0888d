"""Derives declarations for Cython and the tracer from the headers beside this file, for setup.py.

It reads only the few forms that those headers use. What it misses is reported as undeclared.
"""

import keyword
import re
from collections.abc import Iterator
from pathlib import Path


def read(name: str) -> str:
    """A header on one line, without comments."""
    text = re.sub(r"/\*.*?\*/", "", Path(__file__).with_name(name).read_text(), flags=re.DOTALL)
    return " ".join(text.replace("\\\n", " ").split())


def block(head: str, members: list[str]) -> list[str]:
    return [f"{head}:", *(f"    {member}" for member in members)]


def constants(text: str) -> Iterator[str]:
    yield from block("enum", re.findall(r"#define (\w+) \d", text))
    for base, name in re.findall(r"typedef (\w+) (\w+);", text):
        yield f"ctypedef {base} {name}"
    for body, name in re.findall(r"enum \{(.*?)\} ?(\w*);", text):
        yield from block(f"ctypedef enum {name}" if name else "enum", re.findall(r"(\w+) =", body))


def field(declaration: str) -> str:
    name = declaration.split()[-1]
    return f'{declaration}_ "{name}"' if keyword.iskeyword(name) else declaration


def structs(text: str) -> Iterator[str]:
    # The binding keeps every kind of handle in one `void *`.
    for name in re.findall(r"typedef struct \w+ \*(\w+);", text):
        yield f"ctypedef void *{name}"
    for body, name in re.findall(r"typedef struct \{(.*?)\} (\w+);", text):
        yield from block(f"ctypedef struct {name}", list(map(field, re.findall(r" (.*?);", body))))


def signatures(text: str) -> list[tuple[str, str]]:
    """The name and the parameters of each function."""
    return re.findall(r"X\( ?(ze\w+), (?:\w+, \d+, )?\((.*?)\)", text)


def functions(text: str) -> Iterator[str]:
    """The wrappers that binding.h makes of the functions."""
    for name, parameters in signatures(text):
        yield f"lz_status {name}(const lz_api *api, {parameters})"


def callback_arguments(text: str) -> Iterator[str]:
    """For each function, what the tracing layer gives a callback: a pointer to each argument."""
    yield '#include "level_zero/tracing.h"'
    for name, parameters in signatures(text):
        members = re.sub(r"(\w+)(?:,|$)", r"*\1;", parameters)
        yield f"typedef struct {{ {members} }} {name}_arguments;"


def result_names(text: str) -> list[str]:
    entries = [f'{code}: "{name}",' for name, code in re.findall(r"(ZE_RESULT_\w+) = (\w+)", text)]
    return ["RESULT_NAMES = {", *entries, "}"]


def write_declarations(folder: Path) -> None:
    """Write the files that _api.pxd and _core.pyx of dnnl_lz.ze, and the tracer, include."""
    extern, enums = 'cdef extern from "binding.h" nogil', read("constants.h")
    parts = {
        "level_zero_types.pxi": block(extern, [*constants(enums), *structs(read("structs.h"))]),
        "level_zero_functions.pxi": block(extern, [*functions(read("functions.h"))]),
        "level_zero_result_names.pxi": result_names(enums),
        "level_zero_arguments.h": [*callback_arguments(read("functions.h") + read("tracing.h"))],
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, lines in parts.items():
        path, text = folder / name, "\n".join(lines) + "\n"
        # Writing the same text again would make every extension stale.
        if not path.exists() or path.read_text() != text:
            path.write_text(text)
