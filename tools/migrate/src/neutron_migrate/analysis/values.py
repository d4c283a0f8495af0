"""Follows names back to the expressions that gave them their values."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, replace

from neutron_migrate.analysis.references import last_name
from neutron_migrate.analysis.scopes import Scopes

_FLOAT_TENSORS = ("empty", "ones", "rand", "randn", "zeros")
_DTYPE_ALIASES = {"double": "float64", "float": "float32", "int": "int32", "long": "int64"}


def binders(name: ast.expr, scopes: Scopes) -> list[ast.AST]:
    if not isinstance(name, ast.Name) or name not in scopes.uses:
        return []
    return [binding.node for binding in scopes.resolve(name.id, None, scopes.uses[name])]


def _value(binder: ast.AST, scopes: Scopes) -> ast.expr | None:
    statement = scopes.parents[binder]
    is_plain = isinstance(binder, ast.Name) and isinstance(statement, ast.Assign | ast.AnnAssign)
    return getattr(statement, "value", None) if is_plain else None


def certain_value(expression: ast.expr, scopes: Scopes) -> ast.expr:
    """Follows only names that are bound once."""
    seen = set()
    while expression not in seen and len(found := binders(expression, scopes)) == 1:
        seen.add(expression)
        expression = _value(found[0], scopes) or expression
    return expression


def likely_value(expression: ast.expr, scopes: Scopes) -> ast.expr:
    """Follows each name to its last assignment, preferring those that lie on the way here."""
    seen = set()
    while expression not in seen:
        seen.add(expression)
        values = [v for binder in binders(expression, scopes) if (v := _value(binder, scopes))]
        earlier = [value for value in values if (value.end_lineno or 0) < expression.lineno]
        around = set(scopes.ancestors(expression))
        on_the_way = [
            v for v in earlier if around.intersection(block_of(scopes.parents[v], scopes))
        ]
        expression = (on_the_way or earlier or values or [expression])[-1]
    return expression


def block_of(statement: ast.AST, scopes: Scopes) -> list[ast.stmt]:
    blocks = (
        getattr(scopes.parents[statement], name, []) for name in ("body", "orelse", "finalbody")
    )
    return next((block for block in blocks if statement in block), [])


def local_function(name: ast.expr, scopes: Scopes) -> ast.FunctionDef | None:
    found = binders(name, scopes)
    return found[0] if len(found) == 1 and isinstance(found[0], ast.FunctionDef) else None


def callee(node: ast.AST, scopes: Scopes) -> str:
    """The name that a called function has in its own module, whatever it was imported as."""
    if not isinstance(node, ast.Call):
        return ""
    for binder in binders(node.func, scopes)[:1]:
        if isinstance(binder, ast.alias) and binder.asname:
            return binder.name
    return last_name(node.func)


def argument(call: ast.AST | None, position: int | None, keyword: str) -> ast.expr | None:
    if not isinstance(call, ast.Call):
        return None
    if position is not None and position < len(call.args):
        is_hidden = any(isinstance(value, ast.Starred) for value in call.args[: position + 1])
        return None if is_hidden else call.args[position]
    return next((given.value for given in call.keywords if given.arg == keyword), None)


def items(expression: ast.expr | None, scopes: Scopes) -> list[ast.expr] | None:
    """Of a tuple or a list that is written out."""
    value = expression and certain_value(expression, scopes)
    return value.elts if isinstance(value, ast.Tuple | ast.List) else None


@dataclass(frozen=True)
class Tensor:
    shape: tuple[int, ...]
    dtype: str = "float32"
    dim_order: str = "contiguous_format"

    def __str__(self) -> str:
        is_plain = self == Tensor(self.shape)
        return (
            str(self.shape)
            if is_plain
            else f"ModelInputSpec({self.shape}, torch.{self.dtype}, torch.{self.dim_order})"
        )


def evident_tensors(inputs: ast.expr | None, scopes: Scopes) -> list[Tensor] | None:
    """What a tuple such as `(torch.randn(1, 8),)` holds."""
    return _all(
        _tensor(certain_value(item, scopes), scopes) for item in items(inputs, scopes) or ()
    )


def evident_specs(spec: ast.expr, scopes: Scopes) -> list[Tensor] | None:
    """What an `input_spec` describes."""
    if shape := _shape(items(spec, scopes), scopes):
        return [Tensor(shape)]
    return _all(_spec(certain_value(item, scopes), scopes) for item in items(spec, scopes) or ())


def _all(tensors: Iterator[Tensor | None]) -> list[Tensor] | None:
    found = list(tensors)
    return list(filter(None, found)) if found and None not in found else None


def _shape(sizes: list[ast.expr] | None, scopes: Scopes) -> tuple[int, ...]:
    values = [getattr(certain_value(size, scopes), "value", None) for size in sizes or ()]
    numbers = tuple(value for value in values if isinstance(value, int))
    return numbers if len(numbers) == len(values) else ()


def _spec(value: ast.expr, scopes: Scopes) -> Tensor | None:
    is_spec = callee(value, scopes) == "ModelInputSpec"
    shape = _shape(items(argument(value, 0, "shape") if is_spec else value, scopes), scopes)
    return _with(Tensor(shape), argument(value, 1, "dtype"), argument(value, 2, "dim_order"))


def _tensor(value: ast.expr, scopes: Scopes) -> Tensor | None:
    match value:
        case ast.Call(func=ast.Attribute(value=inner, attr="to" | "contiguous"), args=[]):
            tensor = _tensor(certain_value(inner, scopes), scopes)
        case ast.Call(func=ast.Attribute(value=ast.Name(id="torch"), attr=name), args=[*_, last]):
            sizes = items(last, scopes)
            if name == "randint":
                tensor = Tensor(_shape(sizes, scopes), "int64")
            elif name in _FLOAT_TENSORS:
                tensor = Tensor(_shape(sizes or value.args, scopes))
            else:
                return None
        case _:
            return None
    dtype, dim_order = argument(value, None, "dtype"), argument(value, None, "memory_format")
    return tensor and _with(tensor, dtype, dim_order)


def _with(tensor: Tensor, dtype: ast.expr | None, dim_order: ast.expr | None) -> Tensor | None:
    given = [value for value in (dtype, dim_order) if value]
    if not tensor.shape or not all(ast.unparse(value).startswith("torch.") for value in given):
        return None
    if dtype:
        tensor = replace(tensor, dtype=_DTYPE_ALIASES.get(last_name(dtype), last_name(dtype)))
    return replace(tensor, dim_order=last_name(dim_order)) if dim_order else tensor
