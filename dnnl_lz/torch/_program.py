"""A method's rewritten twin, made from source that provably is the method's own."""

from __future__ import annotations
import __future__

import ast
import linecache
import warnings
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

from ._rewriting import UnsupportedError, rewrite


class Program:
    """`run` does what `function` does, and takes a fuser too. `definition` is its syntax."""

    def __init__(self, function: Any) -> None:
        if type(function) is not FunctionType:
            raise UnsupportedError("it is no Python function")
        self.function, self.code = function, function.__code__
        self.defaults, self.keyword_defaults = function.__defaults__, function.__kwdefaults__
        unit, self.definition = _source(function)
        rewrite(self.definition, self.code)
        (code,) = _namesakes(unit, self.code)
        self.run = FunctionType(
            code, function.__globals__, None, self.defaults, function.__closure__
        )
        self.run.__kwdefaults__ = self.keyword_defaults

    def stands_for(self, function: Any) -> bool:
        """Whether `function` is the one that was rewritten, and is unchanged."""
        return (
            function is self.function
            and function.__code__ is self.code
            and function.__defaults__ is self.defaults
            and function.__kwdefaults__ is self.keyword_defaults
        )


def _source(function: FunctionType) -> tuple[ast.Module, ast.FunctionDef]:
    """Statements that compile to the very code of `function`, and its definition among them."""
    code = function.__code__
    lines = linecache.getlines(code.co_filename, function.__globals__)
    try:
        with warnings.catch_warnings(action="ignore"):
            file = ast.parse("".join(lines))
        for statement in file.body:
            for node in ast.walk(statement):
                if isinstance(node, ast.FunctionDef) and _defines(node, code):
                    # Imports change the code of calls, and a notebook compiles statements singly.
                    for unit in (file, ast.Module([statement], [])):
                        if _namesakes(unit, code) == [code]:
                            return unit, node
    except SyntaxError:
        pass
    raise UnsupportedError("its source is missing, or has changed since it was imported")


def _defines(node: ast.FunctionDef, code: CodeType) -> bool:
    first_line = node.decorator_list[0].lineno if node.decorator_list else node.lineno
    return (node.name, first_line) == (code.co_name, code.co_firstlineno)


def _namesakes(unit: ast.Module, code: CodeType) -> list[CodeType]:
    """What compiling `unit` gives for the function at the place of `code`."""
    flags = code.co_flags & __future__.annotations.compiler_flag
    with warnings.catch_warnings(action="ignore"):
        compiled = compile(unit, code.co_filename, "exec", flags, dont_inherit=True)
    place = code.co_name, code.co_firstlineno
    return [own for own in nested_code(compiled) if (own.co_name, own.co_firstlineno) == place]


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """The code of the functions, classes and comprehensions within `code`."""
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from nested_code(constant)
