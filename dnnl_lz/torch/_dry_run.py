"""Foreseeing what a `forward` will fuse, without running any of it.

The answer chooses the modules to rewrite, and fills the report. No result depends on it.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from torch import Tensor, nn

from ._batch_norm_modules import BatchNormLayer
from ._fuser import Deferred, Fuser, is_plain_sequence, is_stored
from ._program import Program
from ._rewriting import FUSER

WITH_RELU = "batch norm + ReLU"
WITH_ADD_RELU = "batch norm + add + ReLU"

# Any value that only a real call would give.
_UNKNOWN: Any = object()

Call = tuple[nn.Module, Program]
Finder = Callable[[nn.Module, Any], Program | None]


class DryRun(Fuser):
    """A dry run of a module's `forward`, in which `find` gives the twins of methods.

    `fused` says what each batch norm becomes, and `needed` has the calls that this takes.
    """

    def __init__(self, module: nn.Module, find: Finder) -> None:
        super().__init__()
        self.fused: dict[nn.Module, str] = {}
        self.needed: set[Call] = set()
        self._find = find
        self._stack: list[Call] = []
        # The stacks at which the pending batch norm began, and at which it let a layer pass.
        self._trail: list[list[Call]] = []
        if program := find(module, getattr(type(module), "forward", None)):
            self._enter(program, module, [], {})()

    def read(self, owner: Any, name: str) -> Any:
        if is_stored(owner, name):
            return getattr(owner, name, _UNKNOWN)
        return self.close(_UNKNOWN)

    def iterate(self, items: Any) -> Iterable[Any]:
        return items if is_plain_sequence(type(items)) else [self.close(_UNKNOWN)]

    def _is_tensor(self, value: Any) -> bool:
        return value is _UNKNOWN or isinstance(value, Tensor)

    def _is_statistic(self, value: Tensor) -> bool:
        return False

    def _can_add(self, deferred: Deferred, addend: Any, is_first: bool) -> bool:
        return self._is_tensor(addend)

    def _defer(self, layer: BatchNormLayer, input: Tensor) -> Deferred:
        self._trail = [list(self._stack)]
        return super()._defer(layer, input)

    def _take(self, deferred: Deferred, relu: bool) -> Callable[[], Any]:
        self.pending = None
        if relu:
            self.fused[deferred.layer] = WITH_RELU if deferred.addend is None else WITH_ADD_RELU
            stacks = [*self._trail, self._stack]
            shared = [set(calls) for calls in zip(*stacks, strict=False)]
            depth = next((n for n, calls in enumerate(shared) if len(calls) > 1), len(shared))
            # A module's other methods are reached only from its own rewritten ones.
            owner = self._stack[depth - 1][0]
            self.needed.update(call for call in self._stack[:depth] if call[0] is owner)
            self.needed.update(call for stack in stacks for call in stack[depth:])
        return lambda: _UNKNOWN

    def _pure(self, module: nn.Module, input: Tensor) -> Callable[[], Any]:
        self._trail.append(list(self._stack))
        return lambda: _UNKNOWN

    def _opaque(self, callee: Any, args: Any, kwargs: dict[str, Any]) -> Callable[[], Any]:
        return partial(self.close, _UNKNOWN)

    def _program(self, module: nn.Module, function: Any) -> Program | None:
        if self.pending is None and not has_batch_norm(module):
            return None
        program = self._find(module, function)
        return None if (module, program) in self._stack else program

    def _enter(self, program: Program, module: Any, args: Any, kwargs: Any) -> Callable[[], Any]:
        values = [module, *map(self.force, args)]
        if self.pending is not None:
            self._trail.append([*self._stack, (module, program)])
        self._stack.append((module, program))
        result = _Interpreter(self, program, values).run()
        self._stack.pop()
        return lambda: result


def has_batch_norm(module: nn.Module) -> bool:
    """Whether a batch norm that can be fused lies somewhere below `module`."""
    return any(
        isinstance(inner, BatchNormLayer) for inner in module.modules() if inner is not module
    )


class _Interpreter:
    """Makes a program's requests to the fuser, and takes all else as unknown."""

    def __init__(self, dry_run: DryRun, program: Program, values: list[Any]) -> None:
        self._dry_run, self._program = dry_run, program
        code = program.code
        self._variables = dict.fromkeys((*code.co_varnames, *code.co_cellvars), _UNKNOWN)
        self._variables.update(zip(code.co_varnames[: code.co_argcount], values, strict=False))
        self._result: Any = None

    def run(self) -> Any:
        self._block(self._program.definition.body)
        return self._result

    def _block(self, statements: list[ast.stmt]) -> bool:
        """Whether it surely returns."""
        return any(self._statement(statement) for statement in statements)

    def _statement(self, node: ast.stmt) -> bool:
        match node:
            case ast.Assign([ast.Name(name)], value):
                self._variables[name] = self._value(value)
            case ast.Return(value):
                self._result = self._value(value)
                return True
            case ast.If(test, body, orelse):
                if (condition := self._value(test)) is None or type(condition) is bool:
                    return self._block(body if condition else orelse)
                return all([self._block(body), self._block(orelse)])
            case ast.For(ast.Name(name), items, body):
                found = self._value(items)
                for item in self._dry_run.iterate(found):
                    self._variables[name] = item
                    self._block(body)
            case ast.Assign(value=value) | ast.AnnAssign(value=value) | ast.Expr(value):
                self._value(value)
        return False

    def _value(self, node: ast.AST | None) -> Any:
        match node:
            case None:
                return None
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self._variables.get(name, self._program.run.__globals__.get(name, _UNKNOWN))
            case ast.Compare(left, [ast.Is() | ast.IsNot() as test], [ast.Constant(None)]):
                # An unknown value is taken for a tensor.
                return (self._value(left) is None) == isinstance(test, ast.Is)
            case ast.Call(ast.Attribute(ast.Name(owner), request), args, keywords) if (
                owner == FUSER
            ):
                values = [self._value(arg) for arg in args]
                options = {str(item.arg): self._value(item.value) for item in keywords}
                result = getattr(self._dry_run, request)(*values, **options)
                return result() if request == "bind" else result
            case ast.Call(ast.Call(ast.Attribute(ast.Name(owner), "bind"))) if owner == FUSER:
                return self._value(node.func)
        for child in ast.iter_child_nodes(node):
            self._value(child)
        return _UNKNOWN
