"""The declarations in csrc/, read from the headers themselves."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
CSRC = ROOT / "csrc"


def read(name):
    """A header on one line, without comments."""
    text = re.sub(r"/\*.*?\*/", "", (CSRC / name).read_text(), flags=re.DOTALL)
    return " ".join(text.replace("\\\n", " ").split())


def _value(expression):
    left, _, shift = expression.partition("<<")
    return int(left, 0) << int(shift or 0)


def _constants():
    text = read("level_zero/constants.h")
    found = re.findall(r"(ZE_\w+) = ([^,]+),", text) + re.findall(r"#define (ZE_\w+) (\d+)", text)
    return {name: _value(expression) for name, expression in found}


def structs(header):
    """For each struct, its fields as (type, name, array length or "")."""
    found = {}
    for body, name in re.findall(r"typedef struct \{([^}(]*)\} (\w+);", read(header)):
        found[name] = []
        for declaration in body.split(";")[:-1]:
            base, names = re.fullmatch(r" (.*? )(\**[\w\[\]]+(?:, .*)?)", declaration).groups()
            for stars, field, length in re.findall(r"(\**)(\w+)(?:\[(\w+)\])?", names):
                found[name].append(((base + stars).strip(), field, length))
    return found


def _functions():
    pattern = r"X\( ?(ze\w+), (\w+), (\d+), \(([^)]*)\)"
    return {
        name: (table, int(slot), [re.sub(r" ?\w+$", "", p) for p in parameters.split(", ")])
        for name, table, slot, parameters in re.findall(pattern, read("level_zero/functions.h"))
    }


CONSTANTS = _constants()
STRUCTS = structs("level_zero/structs.h")
FUNCTIONS = _functions()  # name: (table, slot, parameter types)
