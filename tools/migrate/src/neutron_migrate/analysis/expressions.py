"""What can be told about an expression without running it."""

import ast
from collections.abc import Collection
from enum import IntEnum

from neutron_migrate.analysis.references import last_name


class Effect(IntEnum):
    NONE = 0
    READS = 1
    WRITES = 2


_RUNS_CODE = ast.Call | ast.NamedExpr | ast.Await | ast.Yield | ast.YieldFrom
_ITERATES = ast.comprehension | ast.Starred
_INERT = ast.Constant | ast.Tuple | ast.List | ast.expr_context | ast.arguments | ast.arg


def effect_of(expression: ast.expr, rebindable: Collection[str]) -> Effect:
    effect = Effect.NONE
    pending: list[ast.AST] = [expression]
    while pending:
        node = pending.pop()
        if isinstance(node, _RUNS_CODE | _ITERATES):
            return Effect.WRITES
        if isinstance(node, ast.Lambda):
            pending.append(node.args)
            continue
        if node.id in rebindable if isinstance(node, ast.Name) else not isinstance(node, _INERT):
            effect = Effect.READS
        pending += ast.iter_child_nodes(node)
    return effect


def can_swap(first: Effect, second: Effect) -> bool:
    return Effect.NONE in (first, second) or Effect.WRITES not in (first, second)


def is_path_or_none(expression: ast.expr) -> bool:
    """Whether the value is evidently never the empty string or some other falsy value."""
    match expression:
        case ast.Constant(value=None):
            return True
        case ast.BoolOp(op=ast.Or(), values=[*_, last]):
            return is_path_or_none(last)
        case ast.IfExp(body=body, orelse=orelse):
            return is_path_or_none(body) and is_path_or_none(orelse)
    return is_path(expression)


def is_path(expression: ast.expr) -> bool:
    """Whether the value is evidently a path, and so not None."""
    match expression:
        case ast.BoolOp(op=ast.Or(), values=[*_, last]):
            return is_path(last)
        case ast.IfExp(body=body, orelse=orelse):
            return is_path(body) and is_path(orelse)
        case ast.Constant(value=str(text)):
            return bool(text)
        case ast.JoinedStr(values=parts):
            return any(map(is_path, parts))
        case ast.BinOp(op=ast.Div()):
            return True
        case ast.Call(func=ast.Name(id="str"), args=[argument]):
            return is_path(argument)
        case ast.Call(func=ast.Attribute(value=owner, attr="join"), args=parts):
            return last_name(owner) == "path" and any(map(is_path, parts))
        case ast.Call(func=function):
            return last_name(function) == "Path"
    return False
