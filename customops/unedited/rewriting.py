"""A function's code, compiled again so that a runtime sees its calls, operators and attributes.

`f(x)` becomes `runtime.resolve(f)(x)`. The whole source file is compiled twice, as it is and
rewritten, and the two sets of code objects are paired. So the new code has the old one's lines and
cells, and is used only if the file still says what the function was compiled from.
"""

from __future__ import annotations
import __future__

import ast
import copy
import functools
import linecache
import warnings
from collections.abc import Iterator
from types import CodeType, ModuleType
from typing import Any

_TOKEN = "customops runtime 5f0c3a"  # the constant that the runtime takes the place of
_ARRAY_ATTRIBUTES = frozenset({"shape", "ndim", "dtype"})
OPERATORS = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv",
    ast.Mod: "mod", ast.Pow: "pow", ast.MatMult: "matmul",
}  # fmt: skip


class _Rewriter(ast.NodeTransformer):
    def _through(self, name: str, place: ast.AST, *args: ast.expr) -> ast.expr:
        function = ast.Attribute(ast.Constant(_TOKEN), name, ast.Load())
        call = ast.Call(function, list(args), [])
        for node in function.value, function, call:
            ast.copy_location(node, place)
        return call

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        node.func = self._through("resolve", node.func, node.func)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        name = OPERATORS.get(type(node.op))
        return self._through(name, node, node.left, node.right) if name else node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        negates = isinstance(node.op, ast.USub) and not isinstance(node.operand, ast.Constant)
        return self._through("neg", node, node.operand) if negates else node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        node.value = self._through("indexed", node.value, node.value)
        return node

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.value, ast.Subscript):
            node.value = self._through("own", node.value, node.value)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        if (
            not isinstance(node.ctx, ast.Load)
            or node.attr in _ARRAY_ATTRIBUTES
            or node.attr[:2] == "__"
        ):
            return node
        name = ast.copy_location(ast.Constant(node.attr), node)
        return self._through("attribute", node, node.value, name)

    def generic_visit(self, node: ast.AST) -> ast.AST:
        """Annotations and the patterns of `match` are not code that runs, and stay as they are."""
        kept: dict[str, Any] = {
            name: vars(node).pop(name)
            for name in ("annotation", "returns", "pattern")
            if name in vars(node)
        }
        super().generic_visit(node)
        vars(node).update(kept)
        return node


def _walk(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _walk(constant)


def _bound(code: CodeType, runtime: ModuleType) -> CodeType:
    def replaced(constant: Any) -> Any:
        if isinstance(constant, CodeType):
            return _bound(constant, runtime)
        return runtime if type(constant) is str and constant == _TOKEN else constant

    return code.replace(co_consts=tuple(map(replaced, code.co_consts)))


@functools.lru_cache(maxsize=256)
def _pairs(
    source: str, file: str, flags: int, apart: bool, runtime: ModuleType
) -> dict[CodeType, CodeType]:
    """The rewritten form of each code object of a file. A notebook compiles statements `apart`."""
    flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    pairs: dict[CodeType, CodeType] = {}
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(source, file)
        for part in [ast.Module([s], []) for s in tree.body] if apart else [tree]:
            forms = part, _Rewriter().visit(copy.deepcopy(part))
            old, new = (compile(form, file, "exec", flags, dont_inherit=True) for form in forms)
            pairs.update(zip(_walk(old), _walk(_bound(new, runtime)), strict=True))
    return pairs


def is_rewritten(code: CodeType, runtime: ModuleType) -> bool:
    return any(c is runtime for inner in (code, *_walk(code)) for c in inner.co_consts)


def rewritten(code: CodeType, namespace: dict[str, Any], runtime: ModuleType) -> CodeType | None:
    """`code` rewritten, or None if the source that it came from cannot be had."""
    source = "".join(linecache.getlines(code.co_filename, namespace))
    flags = code.co_flags & __future__.annotations.compiler_flag
    try:
        for apart in False, True:
            if new := _pairs(source, code.co_filename, flags, apart, runtime).get(code):
                return new
    except (SyntaxError, ValueError):
        return None
    if "@pytest_ar" in namespace:  # pytest has rewritten the asserts, so no bytecode is equal
        for old, new in _pairs(source, code.co_filename, flags, False, runtime).items():
            if _place(old) == _place(code):
                return new
    return None


def _place(code: CodeType) -> tuple[Any, ...]:
    return code.co_qualname, code.co_firstlineno, code.co_freevars
