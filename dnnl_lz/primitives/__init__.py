"""The primitives. Each validates and plans once, then records launches into command lists.

__init__.pyi is the one list of exports. A family's module loads on first use, which keeps the
import of the package quick.
"""

import ast as _ast
import importlib as _importlib
import pathlib as _pathlib

_MODULES = {
    alias.name: statement.module
    for statement in _ast.parse(_pathlib.Path(__file__).with_suffix(".pyi").read_bytes()).body
    for alias in statement.names
}
__all__ = sorted(_MODULES)


def __getattr__(name):
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(_importlib.import_module(f".{_MODULES[name]}", __name__), name)
    return globals()[name]


def __dir__():
    return sorted({*globals(), *__all__})
