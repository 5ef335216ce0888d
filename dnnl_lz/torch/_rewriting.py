"""Rewriting a method so that a `Fuser` sees its calls and additions.

The result is still the user's Python, run on the real objects, so nothing is recorded that could
go stale. A batch norm's result may be a stand-in until it is used, and three rules keep that
from showing:

- A stand-in lies only in a *carrier*: a local variable that nothing but this function can read.
- Only a carrier's last use may take the stand-in. Any other gets the tensor, from `force`.
- The fuser judges each attribute, call and `+` that it is given. Names, `is None`, and an `if` or
  `for` made of all those are harmless. Anything else runs with nothing pending.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from types import CodeType
from typing import Any, TypeVar

_Node = TypeVar("_Node", ast.expr, ast.keyword)

# The keyword-only parameter that a rewritten method gains.
FUSER = "_dnnl_lz_fuser"

# Expressions that do no more than evaluate their operands and then combine them.
_OPERATIONS = (
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Call, ast.Attribute),
    *(ast.Subscript, ast.Slice, ast.Starred, ast.Tuple, ast.List, ast.Dict, ast.Set),
    *(ast.Name, ast.Constant),
)
# With these a method could see a stand-in.
_INTROSPECTION = {"locals", "vars", "dir", "eval", "exec", "breakpoint"}
_INTROSPECTIVE_ATTRIBUTES = {"_getframe", "currentframe"}
_OPERATORS = ("relu", "relu_", "add", "add_")


class UnsupportedError(Exception):
    """A method cannot be rewritten."""


def rewrite(definition: ast.FunctionDef, code: CodeType) -> None:
    """Change `definition` in place. `code` is what it compiles to."""
    variables = frozenset((*code.co_varnames, *code.co_cellvars))
    eligible = set(code.co_varnames) - set(code.co_cellvars)
    for node in ast.walk(definition):
        match node:
            case ast.Name(id=name) if name in _INTROSPECTION:
                raise UnsupportedError(f"it uses {name}")
            case ast.Attribute(attr=name) if name in _INTROSPECTIVE_ATTRIBUTES:
                raise UnsupportedError(f"it uses {name}")
            case ast.Yield() | ast.YieldFrom():
                raise UnsupportedError("it yields")
            case ast.Name(id=name, ctx=ast.Del()) | ast.ExceptHandler(name=str(name)):
                eligible.discard(name)
    parameters = definition.args
    bound = {arg.arg for arg in (*parameters.posonlyargs, *parameters.args)} & eligible
    rewriter = _Rewriter(variables, frozenset(eligible), frozenset(bound), frozenset())
    definition.body = rewriter.block(definition.body, [])
    parameters.kwonlyargs.append(ast.arg(FUSER))
    parameters.kw_defaults.append(None)
    ast.fix_missing_locations(definition)


def _ask(method: str, *args: ast.expr, keywords: Sequence[ast.keyword] = ()) -> ast.expr:
    target = ast.Attribute(ast.Name(FUSER, ast.Load()), method, ast.Load())
    return ast.Call(target, list(args), list(keywords))


def _names(*nodes: ast.AST) -> list[str]:
    return [inner.id for node in nodes for inner in ast.walk(node) if isinstance(inner, ast.Name)]


def _contains(node: ast.AST, *kinds: type) -> bool:
    return any(isinstance(inner, kinds) for inner in ast.walk(node))


def _is_understood(expression: ast.expr) -> bool:
    """Whether `expression` has no scope of its own, binds nothing, and leaves `super()` alone."""
    nodes = [node for node in ast.walk(expression) if isinstance(node, ast.expr)]
    return all(isinstance(node, _OPERATIONS) for node in nodes) and "super" not in _names(
        expression
    )


def _is_dead(name: str, later: Sequence[ast.stmt]) -> bool:
    """Whether the statements that run next surely never read the value that `name` has now."""
    for statement in later:
        if name in _names(statement):
            match statement:
                case ast.Assign(targets=[ast.Name(id=target)], value=value):
                    return target == name and name not in _names(value)
            return False
        if _contains(statement, ast.Break, ast.Continue):
            return name not in _names(*later)
    return True


@dataclass
class _Rewriter:
    """The state on one path: variables that surely have a value, and the carriers among them."""

    variables: frozenset[str]
    eligible: frozenset[str]
    bound: frozenset[str]
    carriers: frozenset[str]

    def block(self, statements: list[ast.stmt], later: list[ast.stmt]) -> list[ast.stmt]:
        return [
            ast.copy_location(new, statement)
            for index, statement in enumerate(statements)
            for new in self._statement(statement, [*statements[index + 1 :], *later])
        ]

    def _statement(self, node: ast.stmt, later: list[ast.stmt]) -> Iterator[ast.stmt]:
        match node:
            case ast.Expr(ast.Constant()) | ast.Pass():
                yield node
            case ast.Assign([ast.Name(name)], value) if self._can_carry(name, value):
                yield self._assign(name, value, later)
            case ast.AugAssign(ast.Name(name), ast.Add(), value) if self._can_carry(name, value):
                total = ast.BinOp(ast.Name(name, ast.Load()), ast.Add(), value)
                yield self._assign(name, total, later, in_place=True)
            case ast.Return(ast.expr() as value) if _is_understood(value):
                yield ast.Return(self._open(value, self._last_uses(value, [])))
            case ast.If(test) if _is_understood(test):
                yield self._branch(node, later)
            case ast.For(ast.Name(), items, orelse=[]) if _is_understood(items):
                yield from self._loop(node, later)
            case _:
                yield from self._settle()
                if isinstance(node, ast.Assign | ast.AnnAssign | ast.Expr) and (
                    node.value is not None and _is_understood(node.value)
                ):
                    node.value = self._closed(node.value, frozenset())
                yield node

    def _can_carry(self, name: str, value: ast.expr) -> bool:
        return name in self.eligible and _is_understood(value)

    def _last_uses(
        self, value: ast.expr, later: list[ast.stmt], target: str = ""
    ) -> frozenset[str]:
        names = _names(value)
        once = [name for name in self.carriers if names.count(name) == 1]
        return frozenset(name for name in once if name == target or _is_dead(name, later))

    def _assign(
        self, name: str, value: ast.expr, later: list[ast.stmt], in_place: bool = False
    ) -> ast.stmt:
        last = self._last_uses(value, later, name)
        result = self._open(value, last, in_place)
        self.bound |= {name}
        self.carriers = (
            self.carriers | {name} if self._may_defer(value, last) else self.carriers - {name}
        )
        return ast.Assign([ast.Name(name, ast.Store())], result)

    def _keep_only(self, carriers: frozenset[str]) -> list[ast.stmt]:
        """Statements that put tensors into all other carriers."""
        names, self.carriers = sorted(self.carriers - carriers), carriers
        return [
            ast.Assign([ast.Name(name, ast.Store())], _ask("force", ast.Name(name, ast.Load())))
            for name in names
        ]

    def _settle(self) -> list[ast.stmt]:
        return [ast.Expr(_ask("flush")), *self._keep_only(frozenset())]

    def _fork(self) -> _Rewriter:
        return replace(self)

    def _branch(self, node: ast.If, later: list[ast.stmt]) -> ast.stmt:
        test = _ask("test", self._open(node.test, frozenset()))
        first, second = self._fork(), self._fork()
        body, orelse = first.block(node.body, later), second.block(node.orelse, later)
        self.bound = first.bound & second.bound
        self.carriers = (first.carriers | second.carriers) & self.bound
        body += first._keep_only(self.carriers)
        orelse += second._keep_only(self.carriers)
        return ast.If(test, body, orelse)

    def _loop(self, node: ast.For, later: list[ast.stmt]) -> Iterator[ast.stmt]:
        # A stand-in goes from one turn to the next only in a loop such as ``for f in self.layers``.
        carries = isinstance(node.iter, ast.Name | ast.Attribute)
        if carries:
            items = _ask("iterate", self._open(node.iter, frozenset()))
            stores = [n for n in ast.walk(node) if isinstance(getattr(n, "ctx", None), ast.Store)]
            self.carriers |= self.bound & set(_names(*stores))
        else:
            yield from self._settle()
            items = self._closed(node.iter, frozenset())
        inner = self._fork()
        body = inner.block(node.body, [node, *later])
        body += inner._keep_only(self.carriers) if carries else inner._settle()
        yield ast.For(node.target, items, body, [])

    def _open(self, node: ast.expr, last: frozenset[str], in_place: bool = False) -> ast.expr:
        """`node`, whose value may be a stand-in."""
        return self._seen(node, last, in_place) or self._closed(node, last)

    def _forced(self, node: ast.expr) -> ast.expr:
        result = self._open(node, frozenset())
        return _ask("force", result) if self._may_defer(node, frozenset()) else result

    def _may_defer(self, node: ast.expr, last: frozenset[str]) -> bool:
        match node:
            case ast.Name(name):
                return name in last
            case ast.BinOp(op=ast.Add()):
                return True
        return self._is_followed(node)

    def _is_followed(self, node: ast.AST) -> bool:
        """Whether `node` is a call that may be one of a layer, a method, an add or a ReLU.

        Other functions stay out of the fuser, as the compiler cannot tell the type of them all.
        """
        if not isinstance(node, ast.Call) or _unpacks(node):
            return False
        name = getattr(node.func, "attr", None) or getattr(node.func, "id", None)
        return name in _OPERATORS or self._is_local(node.func)

    def _is_local(self, node: ast.expr) -> bool:
        while isinstance(node, ast.Attribute | ast.Subscript):
            node = node.value
        return isinstance(node, ast.Name) and node.id in self.variables

    def _path(self, node: ast.expr) -> ast.expr:
        """`node`, with its attributes read through the fuser."""
        if isinstance(node, ast.Attribute) and not node.attr.startswith("__"):
            return _ask("read", self._path(node.value), ast.Constant(node.attr))
        return self._forced(node)

    def _seen(
        self, node: ast.expr, last: frozenset[str], in_place: bool = False
    ) -> ast.expr | None:
        """`node` as requests to the fuser, or None if it is of another kind."""
        result: ast.expr
        match node:
            case ast.Constant():
                return node
            case ast.Name(name):
                result = _ask("force", node) if name in self.carriers - last else node
            case ast.Attribute(attr=name) if self._is_local(node) and not name.startswith("__"):
                result = self._path(node)
            case ast.BinOp(left, ast.Add(), right):
                operands = self._open(left, last), self._open(right, last)
                result = _ask("add", *operands, ast.Constant(in_place))
            case ast.Compare(left, [ast.Is() | ast.IsNot()], [ast.Constant(None)]):
                result = ast.Compare(self._forced(left), node.ops, node.comparators)
            case ast.Call(callee, args, keywords) if self._is_followed(node):
                values = [self._callee(callee, last), *[self._open(arg, last) for arg in args]]
                options = [ast.keyword(item.arg, self._forced(item.value)) for item in keywords]
                # The call itself stays in this frame, for warnings, tracebacks and the compiler.
                result = ast.Call(_ask("bind", *values, keywords=options), [], [])
            case _:
                return None
        return ast.copy_location(result, node)

    def _callee(self, node: ast.expr, last: frozenset[str]) -> ast.expr:
        if not isinstance(node, ast.Attribute) or node.attr.startswith("__"):
            return self._forced(node)
        may_defer = node.attr in _OPERATORS and self._may_defer(node.value, last)
        owner = self._open(node.value, last) if may_defer else self._path(node.value)
        return _ask("method", owner, ast.Constant(node.attr))

    def _closed(self, node: ast.expr, last: frozenset[str]) -> ast.expr:
        """`node`, which leaves nothing pending and gives no stand-in."""
        if isinstance(node, ast.Constant):
            return node
        if isinstance(node, ast.Starred | ast.Slice | ast.Tuple):
            return self._combined(node, last)
        if self.carriers.isdisjoint(_names(node)) and not any(
            map(self._is_followed, ast.walk(node))
        ):
            return ast.BoolOp(ast.Or(), [_ask("flush"), node])
        seen = None if isinstance(node, ast.Attribute) else self._seen(node, last)
        return _ask("close", seen) if seen else self._combined(node, last)

    def _combined(self, node: _Node, last: frozenset[str]) -> _Node:
        """A copy of `node` with closed operands, so that it runs with nothing pending."""

        def visit(value: Any) -> Any:
            if isinstance(value, list):
                return [visit(item) for item in value]
            if isinstance(value, ast.keyword):
                return self._combined(value, last)
            return self._closed(value, last) if isinstance(value, ast.expr) else value

        fields = {name: visit(value) for name, value in ast.iter_fields(node)}
        return ast.copy_location(type(node)(**fields), node)


def _unpacks(call: ast.Call) -> bool:
    starred = any(isinstance(arg, ast.Starred) for arg in call.args)
    return starred or any(keyword.arg is None for keyword in call.keywords)
